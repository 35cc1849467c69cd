"""The schema of an input: hints and types where they settle it, and a profile of the rows elsewhere."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.features.guessing import guess_feature, guess_target
from flagfall.features.profile import Profile, holding, profile_columns
from flagfall.features.schema import DATE_PARTS, Feature, Schema
from flagfall.features.settings import DataSettings, Kind, listed
from flagfall.sources import tlc
from flagfall.sources.layout import folded
from flagfall.sources.plan import Input

if TYPE_CHECKING:
    from flagfall.features.screen import Screen


def infer_schema(
    source: Input,
    data: DataSettings,
    screen: "Screen",
    carried: Sequence[str],
    engine: Engine,
    listener: Listener,
) -> Schema:
    """Statistics are left to be filled in from the training rows."""
    targets = listed(data.target)
    source.require([*data.features, *targets, *screen.columns, *carried])
    source.require(list(data.hints), in_every_file=False)
    if both := [name for name in data.features if folded(name) in map(folded, targets)]:
        raise UserError(f"{both[0]!r} is both a feature and the target. Take it out of the features.")
    names = list(dict.fromkeys(data.features)) or [
        name for name in source.names if folded(name) not in map(folded, targets)
    ]
    guesser = Guesser(source, data)
    settled = {name: feature for name in names if (feature := guesser.settled(name))}
    is_regression = data.task == "regression" or len(targets) > 1
    plain_targets = {name for name in targets if is_regression and guesser.holds(name) == {"numbers"}}
    unsettled = [name for name in [*names, *targets] if name not in settled and name not in plain_targets]
    profiles = profile_columns(source, unsettled, screen, engine, listener) if unsettled else {}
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
        guesser.with_units(features), guesser.with_units(found), guesser.with_units(extra), data.scale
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
        codes: dict[str, Kind] = dict.fromkeys(tlc.CODES if source.is_tlc else [], "categorical")
        self._codes = {folded(name): kind for name, kind in codes.items()}
        self._hints = {folded(name): kind for name, kind in data.hints.items()}
        self._left_out = (
            tlc.giveaways(tlc.NAMES.get(folded(name), name) for name in listed(data.target))
            if source.is_tlc
            else {}
        )
        for table in source.tables:
            self._left_out |= table.not_features
        if data.split_by and self.holds(data.split_by) != {"times"}:
            self._left_out[data.split_by] = "orders the split"

    def hint(self, name: str) -> Kind | None:
        return self._hints.get(folded(name)) or self._codes.get(folded(name))

    def holds(self, name: str) -> set[str]:
        return set(map(holding, self.source.types(name)))

    def settled(self, name: str) -> Feature | None:
        """The feature, if no row need be read to know it."""
        hint, holds = self.hint(name), self.holds(name)
        if hint == "ignored":
            return Feature(name, "ignored", reason="hinted")
        if name in self._left_out and name not in self.wanted and folded(name) not in self._hints:
            return Feature(name, "ignored", reason=self._left_out[name])
        if hint in ("continuous", "date") and holds != {"images"}:
            return Feature(name, hint)
        if name in self.wanted and not hint and holds in ({"numbers"}, {"times"}):
            return Feature(name, "date" if holds == {"times"} else "continuous")
        return None

    def guess(self, name: str, profile: Profile) -> Feature:
        wanted, names = name in self.wanted, self.source.names
        hint = self.hint(name) if profile.present or wanted else None
        return guess_feature(
            name, profile, hint, wanted, name == names[0] and len(names) > 2, self.source.label
        )

    def with_units(self, features: Iterable[Feature]) -> list[Feature]:
        units = tlc.UNITS if self.source.is_tlc else {}
        return [replace(feature, unit=units.get(feature.name, "")) for feature in features]
