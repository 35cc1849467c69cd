"""Fit and load a model behind the encoders that its columns need.

The encoders are fitted first. One more pass writes the training rows with their out-of-fold encodings as a
temporary dataset, and the kind is fitted to that. It sees only numbers, and needs to know nothing of all this.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import msgspec

from flagfall.dataset.derived import derived_dataset
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.problem import Problem
from flagfall.dataset.stored_blocks import StoredBlocks
from flagfall.dataset.subsets import Subset
from flagfall.models.calibration.fitting import fit_calibrated, load_calibrated
from flagfall.models.contract import Fitted, Model, Settings
from flagfall.models.encoders.folds import Folds
from flagfall.models.encoders.levels import fit_levels
from flagfall.models.encoders.model import SCHEMA_FILE, EncodedModel, Encoder, Encoders
from flagfall.models.encoders.text import fit_text
from flagfall.schema.features import Feature, Schema

# With one of these settings, the user has decided what the model's input columns are.
SETTINGS_THAT_FIX_COLUMNS = ("formula", "module")


def uses_encoders(settings: Settings) -> bool:
    """Whether a model with these `settings` gets free text, and categories with too many levels to list."""
    fixes_columns = any(getattr(settings, name, None) is not None for name in SETTINGS_THAT_FIX_COLUMNS)
    return settings.takes_encoders and not fixes_columns


def fit_encoded(settings: Settings, problem: Problem) -> Fitted:
    """Fit the kind of `settings` to `problem`, behind encoders if any column needs one."""
    columns = _encoded_columns(settings, problem.schema)
    if not columns:
        return fit_calibrated(settings, problem)

    engine = problem.matrix.engine
    listener = problem.matrix.listener
    scratch = cast(StoredBlocks, problem.matrix.blocks).scratch
    # No indicators are filled in here, so each block can be a whole chunk.
    matrix = problem.rows.matrix(
        replace(problem.matrix.encoding, by_codes=True), engine.host, listener, scratch
    )
    folds = Folds.of(problem, matrix)
    by_slot: list[tuple[slice, Encoder]] = []
    notes = []
    for feature, slot in columns:
        fit = fit_levels if feature.hashed else fit_text
        encoder, encoder_notes = fit(feature, slot, problem.schema, matrix, folds)
        by_slot.append((slot, encoder))
        notes += encoder_notes
    encoders = Encoders(by_slot)

    schema = encoders.derived_schema(problem.schema)
    encode = partial(encoders.apply, _encoding(settings, schema), folds)
    cost = encoders.nanoseconds_per_row()
    with derived_dataset(problem.rows.dataset, matrix, schema, encode, cost) as dataset:
        rows = Subset.whole(dataset)
        derived = Problem.of(rows, problem.data, settings, problem.seed, engine.host, listener, scratch)
        fitted = fit_calibrated(settings, replace(derived, work=problem.work).on(engine))
    encoding = _encoding(settings, derived.schema)
    model = EncodedModel(fitted.model, encoders.for_new_rows(), derived.schema, encoding)
    return Fitted(model, fitted.summary, notes + fitted.notes)


def load_encoded(settings: Settings, folder: Path, schema: Schema) -> Model:
    """Read back from `folder` what `fit_encoded` gave for `settings` and `schema`."""
    columns = _encoded_columns(settings, schema)
    if not columns:
        return load_calibrated(settings, folder, schema)
    derived = msgspec.json.decode((folder / SCHEMA_FILE).read_bytes(), type=Schema)
    inner = load_calibrated(settings, folder, derived)
    return EncodedModel(inner, Encoders.load(folder, columns), derived, _encoding(settings, derived))


def _encoded_columns(settings: Settings, schema: Schema) -> list[tuple[Feature, slice]]:
    """The inputs that the kind cannot read as they are stored, with their slots."""
    inputs = list(schema.slots())[: len(schema.inputs)]
    return [
        (feature, slot)
        for feature, slot in inputs
        if feature.kind == "text" or (feature.hashed and not settings.reads_hashes)
    ]


def _encoding(settings: Settings, schema: Schema) -> Encoding:
    return replace(Encoding.of(schema), by_codes=settings.by_codes).without_names()
