"""The `[report]` table of a job."""

from msgspec import Struct


class ReportSettings(Struct, kw_only=True):
    map: tuple[str, str] | None = None  # longitude and latitude; by default, the features named so
    mean: str | None = None  # a column whose mean is mapped too

    def position(self, features: list[str]) -> tuple[str, ...]:
        if self.map:
            return self.map
        pairs = (
            (name, name.replace("ongitude", "atitude").replace("ONGITUDE", "ATITUDE")) for name in features
        )
        return next((pair for pair in pairs if pair[0] != pair[1] and pair[1] in features), ())
