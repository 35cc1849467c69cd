"""Open input for a saved model, so that each value means what it meant in training."""

import msgspec

from flagfall.dataset.stored import Manifest
from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.inputs.config import DataSettings
from flagfall.inputs.conversion.column_type import ColumnType, Expectation, Role
from flagfall.inputs.source import Input, Reading
from flagfall.io.names import Names
from flagfall.io.table import NA_WORDS
from flagfall.pipeline.opening.job_input import open_input, with_absolute_paths
from flagfall.pipeline.opening.locate import open_table
from flagfall.schema.features import Feature, Schema

CATEGORY_ROLES: dict[str, Role] = {"text": "text", "numbers": "number codes", "booleans": "booleans"}


def open_for(schema: Schema, data: DataSettings, inputs: list[str], listener: Listener = ignore) -> Input:
    """New input, which must have the schema's stored columns."""
    data = with_absolute_paths(msgspec.structs.replace(data, input=inputs, test_input=None), "the command")
    source = open_input(data, listener, _reading(schema, data))
    source.require([feature.name for feature in schema.stored])
    return source


def open_again(manifest: Manifest, data: DataSettings) -> Input:
    """A run's own input, in the partitions that the run read."""
    reading = _reading(manifest.schema, data)
    options = reading.options._replace(was_checked=True, known_words=())
    tables = [
        open_table(file.path, options._replace(labels=None) if number else options)
        for number, file in enumerate(manifest.files)
    ]
    for table, file in zip(tables, manifest.files, strict=True):
        if table.file != file:
            raise UserError(
                f"{file.path} has changed since the run read it, so its rows may no longer match. "
                "Run the job again with --overwrite."
            )
    source = Input(tables, reading)
    source.plan = manifest.plan
    return source


def _reading(schema: Schema, data: DataSettings) -> Reading:
    saved = schema.column_types
    names = Names([list(saved)], schema.lookalikes)
    # Keep rules read columns that are no features.
    expected = [(name, Expectation(_role_of(type_), type_)) for name, type_ in saved.items()]
    for feature in schema.inputs + schema.targets:
        type_ = saved.get(names.find(feature.name) or feature.name)
        expected.append((feature.name, Expectation(_feature_role(feature, type_), type_)))
    known_words = [
        (feature.name, word) for feature in schema.stored for word in NA_WORDS if word in feature.categories
    ]
    reading = data.reading()
    options = reading.options._replace(
        image_shape=schema.image_shape, known_words=tuple(known_words), is_fitted=True
    )
    return Reading(options, reading.layout, expected, schema.lookalikes)


def _role_of(type_: ColumnType) -> Role:
    return "infer" if type_.holds in ("nothing", "other") else type_.holds


def _feature_role(feature: Feature, saved: ColumnType | None) -> Role:
    if feature.kind == "categorical":
        return CATEGORY_ROLES[feature.holds]
    return "times" if feature.kind == "date" or (saved and saved.holds == "times") else "numbers"
