"""The schema of an input: hints and types where they settle it, and a profile of the rows elsewhere."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.inputs.config import DataSettings, Kind, listed
from flagfall.inputs.source import Input
from flagfall.io.names import lookalikes
from flagfall.schema.features import DATE_PARTS, Feature, Schema
from flagfall.schema.guessing import guess_feature, guess_target
from flagfall.schema.profile import ColumnProfile, profile_columns

if TYPE_CHECKING:
    from flagfall.inputs.row_filter import RowFilter


def infer_schema(
    source: Input,
    data: DataSettings,
    row_filter: "RowFilter",
    carried: Sequence[str],
    engine: Engine,
    listener: Listener,
) -> Schema:
    """Statistics are left to be filled in from the training rows."""
    targets = listed(data.target)
    source.require([*data.features, *targets, *row_filter.columns, *carried])
    source.require(list(data.hints), in_every_file=False)
    guesser = Guesser(source, data)
    own_targets = {source.find(name) for name in targets}
    if both := [name for name in data.features if source.find(name) in own_targets]:
        raise UserError(f"{both[0]!r} is both a feature and the target. Take it out of the features.")
    names = list(dict.fromkeys(data.features)) or [name for name in source.names if name not in own_targets]
    source.resolve(
        [*(name for name in names if not guesser.left_out(name)), *targets, *row_filter.columns, *carried]
    )
    settled = {name: feature for name in names if (feature := guesser.settled(name))}
    is_regression = data.task == "regression" or len(targets) > 1
    plain_targets = {name for name in targets if is_regression and source.holds(name) == "numbers"}
    unsettled = [name for name in [*names, *targets] if name not in settled and name not in plain_targets]
    profiles = profile_columns(source, unsettled, row_filter, engine, listener) if unsettled else {}
    if profiles and not next(iter(profiles.values())).rows:
        return Schema([Feature(name, "categorical") for name in unsettled])  # ingest will say where they went
    features = [settled.get(name) or guesser.guess(name, profiles[name]) for name in names]
    features = [replace(each, date_parts=DATE_PARTS) if each.kind == "date" else each for each in features]
    task = "regression" if is_regression else data.task
    if len(targets) > 1 and data.task == "classification":
        raise UserError(f"Classification takes one target, but there are {len(targets)}. Choose one.")
    found = [
        Feature(name, "continuous")
        if name in plain_targets
        else guess_target(name, profiles[name], task, guesser.hint(name), source.label)
        for name in targets
    ]
    stored = {feature.name for feature in [*features, *found] if feature.kind == "continuous"}
    extra = [Feature(name, "continuous") for name in dict.fromkeys(carried) if name not in stored]
    schema = Schema(
        guesser.with_units(features),
        guesser.with_units(found),
        guesser.with_units(extra),
        data.scale,
        column_types=source.column_types.in_use,
        lookalikes=lookalikes(source.names),
    )
    if not schema.inputs:
        reasons = "; ".join(f"{feature.name}: {feature.reason}" for feature in features[:8])
        raise UserError(
            f"{source.label} has no column to learn from ({reasons}). Name some in data.features."
        )
    return schema


class Guesser:
    def __init__(self, source: Input, data: DataSettings) -> None:
        self.source, self.wanted = source, set(data.features)
        self._codes: dict[str, Kind] = dict.fromkeys(source.code_columns, "categorical")
        self._hints = {self._own(name): kind for name, kind in data.hints.items()}
        self._reasons = source.leaking_columns([self._own(name) for name in listed(data.target)])
        for table in source.tables:
            self._reasons |= {self._own(name): reason for name, reason in table.not_features.items()}
        self._split_by = data.split_by and self._own(data.split_by)

    def _own(self, name: str) -> str:
        return self.source.find(name) or name

    def hint(self, name: str) -> Kind | None:
        return self._hints.get(self._own(name)) or self._codes.get(self._own(name))

    def left_out(self, name: str) -> str:
        """Why the column is ignored whatever its values are, if it is."""
        own = self._own(name)
        if self.hint(name) == "ignored":
            return "hinted"
        if name in self.wanted or own in self._hints:
            return ""
        if own == self._split_by and self.source.holds(name) != "times":
            return "orders the split"
        return self._reasons.get(own, "")

    def settled(self, name: str) -> Feature | None:
        """The feature, if its values need not be counted to know it."""
        if reason := self.left_out(name):
            return Feature(name, "ignored", reason=reason)
        hint, holds = self.hint(name), self.source.holds(name)
        if hint in ("continuous", "date") and holds != "other":
            return Feature(name, hint)
        if name in self.wanted and not hint and holds in ("numbers", "times"):
            return Feature(name, "date" if holds == "times" else "continuous")
        return None

    def guess(self, name: str, profile: ColumnProfile) -> Feature:
        wanted, names = name in self.wanted, self.source.names
        hint = self.hint(name) if profile.present or wanted else None
        return guess_feature(
            name, profile, hint, wanted, name == names[0] and len(names) > 2, self.source.label
        )

    def with_units(self, features: Iterable[Feature]) -> list[Feature]:
        units = self.source.units
        return [replace(feature, unit=units.get(feature.name, "")) for feature in features]
