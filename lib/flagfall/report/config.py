"""The `[report]` table of a job."""

from msgspec import Struct


class ReportSettings(Struct, kw_only=True):
    """What the map in a clustering's report shows."""

    map: tuple[str, str] | None = None  # longitude and latitude; by default, the features named so
    mean: str | None = None  # a column whose mean is mapped too

    def position(self, features: list[str]) -> tuple[str, ...]:
        """The longitude and latitude columns: `map`, or else the first such pair in `features`, or `()`."""
        if self.map:
            return self.map
        for longitude in features:
            # Without the first letter, which may be a capital.
            latitude = longitude.replace("ongitude", "atitude").replace("ONGITUDE", "ATITUDE")
            if latitude != longitude and latitude in features:
                return longitude, latitude
        return ()
