"""Open input for a saved model, so that each value means what it meant in training."""

import msgspec

from flagfall.dataset.stored import Manifest
from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.inputs.config import DataSettings, Reading
from flagfall.inputs.conversion.column_type import ColumnType, Expectation, Role
from flagfall.inputs.source import Input
from flagfall.io.names import ColumnNames
from flagfall.io.table import NA_WORDS
from flagfall.pipeline.opening.job_input import open_input, with_absolute_paths
from flagfall.pipeline.opening.layouts import choose_layout
from flagfall.pipeline.opening.locate import open_tables
from flagfall.schema.features import Feature, Schema

_CATEGORY_ROLES: dict[str, Role] = {"text": "text", "numbers": "number codes", "booleans": "booleans"}


def open_for(schema: Schema, data: DataSettings, inputs: list[str], listener: Listener = ignore) -> Input:
    """Open new data for a saved model.

    Args:
        schema: The model's schema. The input must have its stored columns, or their sources if they are derived.
        data: The `[data]` table that was saved with the model.
        inputs: The locations of the new data.
        listener: Hears of any download.

    Returns:
        The input, which converts each column to the type that it had in training.
    """
    data = msgspec.structs.replace(data, input=inputs, test_input=None)
    data = with_absolute_paths(data, "the command")
    source = open_input(data, listener, _reading(schema, data))
    source.require([feature.name for feature in schema.stored])
    return source


def open_again(manifest: Manifest, data: DataSettings, listener: Listener = ignore) -> Input:
    """The input that the run with this `manifest` and `data` read, in the same partitions.

    `listener` hears of the progress with many files.

    Raises:
        UserError: If one of its files has changed since.
    """
    reading = _reading(manifest.schema, data)
    options = reading.options._replace(was_checked=True, known_words=())
    tables = open_tables([file.path for file in manifest.files], options, listener)
    for table, file in zip(tables, manifest.files, strict=True):
        if table.file != file:
            raise UserError(
                f"{file.path} has changed since the run read it, so its rows may no longer match. "
                "Run the job again with --overwrite."
            )
    source = Input(tables, reading, choose_layout(reading.layout, tables))
    source.plan = manifest.plan
    return source


def _reading(schema: Schema, data: DataSettings) -> Reading:
    known_words = [
        (feature.name, word) for feature in schema.stored for word in NA_WORDS if word in feature.categories
    ]
    reading = data.reading()
    options = reading.options._replace(
        image_shape=schema.image_shape, known_words=tuple(known_words), is_fitted=True
    )
    return reading._replace(options=options, expected=_expectations(schema), exact_names=schema.lookalikes)


def _expectations(schema: Schema) -> list[tuple[str, Expectation]]:
    saved_types = schema.column_types
    saved_names = ColumnNames([list(saved_types)], schema.lookalikes)
    # Keep rules and derived columns read columns that are no features.
    expected = [(name, Expectation(_saved_role(saved), saved)) for name, saved in saved_types.items()]
    for feature in schema.inputs + schema.targets:
        saved = saved_types.get(saved_names.find(feature.name) or feature.name)
        expected.append((feature.name, Expectation(_feature_role(feature, saved), saved)))
    return expected


def _saved_role(saved: ColumnType) -> Role:
    return "infer" if saved.holds in ("nothing", "other") else saved.holds


def _feature_role(feature: Feature, saved: ColumnType | None) -> Role:
    if feature.kind == "text":
        return "text"
    if feature.kind == "categorical":
        return _CATEGORY_ROLES[feature.holds]
    if feature.kind == "date" or (saved and saved.holds == "times"):
        return "times"
    return "numbers"
