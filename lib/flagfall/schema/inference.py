"""The schema of an input.

Each column's kind comes from the cheapest source that settles it: hints and stored types, then the first
rows, and only then a profile of all rows.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.inputs.config import DataSettings, Kind, listed
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.io import arrays
from flagfall.io.names import lookalikes
from flagfall.schema.column_kinds import certain_kind, infer_feature, infer_target, is_certainly_regression
from flagfall.schema.encoded_kinds import encoded_feature
from flagfall.schema.features import DATE_PARTS, Feature, Schema
from flagfall.schema.identifiers import identifiers_to_carry
from flagfall.schema.profile import ColumnProfile, profile_columns, profile_first_rows
from flagfall.schema.text_widths import with_text_widths

MAX_REASONS_LISTED = 8


class TypeInference:
    """Type inference for the columns of `source`, under the job's settings `data`.

    Free text and categories with too many levels are features only for a model `with_encoders`.
    """

    def __init__(self, source: Input, data: DataSettings, with_encoders: bool = False) -> None:
        self._source = source
        self._with_encoders = with_encoders
        self._drops_missing = data.missing == "drop"
        self._has_images = any(map(arrays.is_image, source.tables[0].columns.values()))
        self._requested = set(data.features)
        self._targets = listed(data.target)
        self._task = "regression" if len(self._targets) > 1 else data.task

        # These are under the input's own spelling of each name.
        self._code_columns = set(source.code_columns)
        self._hints = {self._input_name(name): kind for name, kind in data.hints.items()}
        self._split_by = self._input_name(data.split_by) if data.split_by else None
        self._roles = {
            self._input_name(name): role
            for name, role in ((data.weight, "weights the rows"), (data.group_by, "groups the split"))
            if name
        }
        self._reasons = source.leaking_columns([self._input_name(name) for name in self._targets])
        for table in source.tables:
            self._reasons |= {self._input_name(name): reason for name, reason in table.not_features.items()}

    def left_out(self, name: str) -> str:
        """Why the column `name` is ignored whatever its values are, or "" if it is not."""
        input_name = self._input_name(name)
        if self._hint(name) == "ignored":
            return "hinted"
        if name in self._requested or input_name in self._hints:
            return ""
        if input_name == self._split_by and self._source.holds(name) != "times":
            return "orders the split"
        return self._roles.get(input_name) or self._reasons.get(input_name, "")

    def settled(self, name: str) -> Feature | None:
        """The feature for the column `name`, if the job and the column's type are enough to know it."""
        if reason := self.left_out(name):
            return Feature(name, "ignored", reason=reason)
        hint = self._hint(name)
        holds = self._source.holds(name)
        if hint in ("continuous", "date") and holds != "other":
            return Feature(name, hint)
        if name in self._requested and not hint and holds in ("numbers", "times"):
            return Feature(name, "date" if holds == "times" else "continuous")
        return None

    def settled_target(self, name: str) -> Feature | None:
        """The target for the column `name`, if the job and the column's type are enough to know it."""
        if self._task == "regression" and self._source.holds(name) == "numbers":
            return Feature(name, "continuous")
        return None

    def suits_sampling(self, name: str) -> bool:
        """Whether the first rows of the column `name` might settle it: no file can hold other kinds of value."""
        if self._hint(name) or (name in self._targets and self._task):
            return False
        holds = self._source.holds(name)
        if holds not in ("numbers", "times"):
            return False
        return self._source.column_types.fits_floats(self._input_name(name), holds)

    def settled_by_sample(self, name: str, sample: ColumnProfile) -> Feature | None:
        """The feature or target for the column `name`, if no row beyond `sample` could change it.

        The column must be one that `suits_sampling`.
        """
        if name in self._targets:
            return Feature(name, "continuous") if is_certainly_regression(sample) else None
        kind = certain_kind(name, sample, self._is_first(name))
        return Feature(name, kind) if kind else None

    def guess(self, name: str, profile: ColumnProfile) -> Feature:
        """The feature for the column `name`, from the `profile` of all its rows."""
        is_requested = name in self._requested
        hint = self._hint(name) if profile.present or is_requested else None
        column = (name, profile, hint, is_requested, self._is_first(name), self._source.label)
        encoded = encoded_feature(*column) if hint or is_requested or self._can_add(profile) else None
        if encoded and self._with_encoders:
            return encoded
        return replace(infer_feature(*column), encodable=encoded is not None)

    def guess_target(self, name: str, profile: ColumnProfile) -> Feature:
        """The target for the column `name`, from the `profile` of all its rows."""
        return infer_target(name, profile, self._task, self._hint(name), self._source.label)

    def with_units(self, features: Iterable[Feature]) -> list[Feature]:
        """Copies of `features` with the units that the input's layout knows."""
        units = self._source.units
        return [replace(feature, unit=units.get(feature.name, "")) for feature in features]

    def _can_add(self, profile: ColumnProfile) -> bool:
        """Whether an encoded column that nobody asked for would cost neither rows nor a network's convolutions."""
        costs_rows = self._drops_missing and profile.present < profile.rows
        return not (costs_rows or self._has_images)

    def _input_name(self, name: str) -> str:
        return self._source.find(name) or name

    def _hint(self, name: str) -> Kind | None:
        input_name = self._input_name(name)
        if input_name in self._hints:
            return self._hints[input_name]
        return "categorical" if input_name in self._code_columns else None

    def _is_first(self, name: str) -> bool:
        """With only two columns, a count in the first is more likely a variable than a row index."""
        names = self._source.names
        return name == names[0] and len(names) > 2


def infer_schema(
    source: Input,
    data: DataSettings,
    row_filter: RowFilter,
    carried: Sequence[str],
    engine: Engine,
    listener: Listener,
    with_encoders: bool = False,
) -> Schema:
    """Decide the kind of each of a job's columns.

    The caller must go on to read the stored columns, in the same `Input.with_settled_types`. That read is
    what confirms the types of the columns that were not profiled.

    Args:
        source: The input.
        data: The job's `[data]` table.
        row_filter: Only the training rows that it keeps count.
        carried: Columns to store for the report or the split, though no model reads them.
        engine: Runs the profile pass, if one is needed.
        listener: Is told of its progress.
        with_encoders: Whether the model can use free text, and categories with too many levels to list.

    Returns:
        The schema, whose statistics are left to be filled in from the training rows.

    Raises:
        UserError: A column is absent or does not suit its use, or no column is left to learn from.
    """
    target_names = listed(data.target)
    numbers_carried = [*carried, *listed(data.weight)]
    carried = [*numbers_carried, *listed(data.group_by)]
    source.require([*data.features, *target_names, *row_filter.columns, *carried])
    source.require(list(data.hints), in_every_file=False)
    inference = TypeInference(source, data, with_encoders)
    feature_names = _feature_names(source, data)
    candidates = [name for name in feature_names if not inference.left_out(name)]
    source.resolve([*candidates, *target_names, *row_filter.columns, *carried])
    if data.weight and source.holds(data.weight) == "times":
        raise UserError(
            f"The weight {data.weight!r} of {source.label} holds times. Name a column of numbers."
        )

    settled = {name: inference.settled(name) for name in feature_names}
    settled |= {name: inference.settled_target(name) for name in target_names}
    sampled = [name for name, feature in settled.items() if not feature and inference.suits_sampling(name)]
    if sampled:
        for name, sample in profile_first_rows(source, sampled, row_filter, engine).items():
            settled[name] = inference.settled_by_sample(name, sample)

    unsettled = [name for name, feature in settled.items() if not feature]
    profiles = {}
    if unsettled:
        profiles = profile_columns(source, unsettled, row_filter, engine, listener, with_quantiles=False)
        if not profiles[unsettled[0]].rows:
            # No row is kept. Ingest will say where they went, and needs some columns to do so.
            return Schema([Feature(name, "categorical") for name in unsettled])

    features = [settled[name] or inference.guess(name, profiles[name]) for name in feature_names]
    features = with_text_widths(features, source, row_filter, engine, listener)
    if len(target_names) > 1 and data.task == "classification":
        raise UserError(f"Classification takes one target, but there are {len(target_names)}. Choose one.")
    targets = [settled[name] or inference.guess_target(name, profiles[name]) for name in target_names]
    groups = [Feature(name, "categorical", hashed=True) for name in listed(data.group_by)]
    if target_names and not groups and (data.test_fraction or data.test_input):
        target_columns = {source.find(name) for name in target_names}
        others = [
            name for name in source.names if name not in target_columns and not inference.left_out(name)
        ]
        groups = identifiers_to_carry(source, others, features, profiles, engine)
    schema = Schema(
        inference.with_units(map(_with_all_date_parts, features)),
        inference.with_units(targets),
        inference.with_units(_carried_features(numbers_carried, features + targets)) + groups,
        weight=data.weight or "",
        group_by=data.group_by or "",
        scale=data.scale,
        column_types=source.column_types.in_use,
        lookalikes=lookalikes(source.names),
    )
    _require_inputs(schema, source.label)
    return schema


def _feature_names(source: Input, data: DataSettings) -> list[str]:
    """The columns that the job names as features, or else all but the targets."""
    targets = {source.find(name) for name in listed(data.target)}
    for name in data.features:
        if source.find(name) in targets:
            raise UserError(f"{name!r} is both a feature and the target. Take it out of the features.")
    if data.features:
        return list(dict.fromkeys(data.features))
    return [name for name in source.names if name not in targets]


def _with_all_date_parts(feature: Feature) -> Feature:
    """A feature's default is the fewer parts that format 1 stored."""
    return replace(feature, date_parts=DATE_PARTS) if feature.kind == "date" else feature


def _carried_features(carried: Sequence[str], modelled: list[Feature]) -> list[Feature]:
    """The carried columns that are not stored as numbers already."""
    stored = {feature.name for feature in modelled if feature.kind == "continuous"}
    return [Feature(name, "continuous") for name in dict.fromkeys(carried) if name not in stored]


def _require_inputs(schema: Schema, label: str) -> None:
    if not schema.inputs:
        ignored = schema.features[:MAX_REASONS_LISTED]
        reasons = "; ".join(f"{feature.name}: {feature.reason}" for feature in ignored)
        remedy = "Name some in data.features"
        if any(feature.encodable for feature in schema.features):
            remedy += ", or give a target and use the model kind auto, which reads text and codes"
        raise UserError(f"{label} has no column to learn from ({reasons}). {remedy}.")
