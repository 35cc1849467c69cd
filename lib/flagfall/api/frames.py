"""A run's stored rows as a Dask frame."""

from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from flagfall.dataset.stored import Dataset
from flagfall.pipeline.applying.export import chunk_columns
from flagfall.pipeline.applying.predictor import Predictor
from flagfall.pipeline.applying.table_output import SOURCE_FILE, SOURCE_ROW


def run_frame(dataset: Dataset, predictor: Predictor) -> Any:
    """A lazy Dask frame of the rows in `dataset` and their outputs under `predictor`, a chunk to a partition."""
    read = partial(_chunk_frame, dataset, predictor)
    return dd.from_map(read, range(len(dataset.rows)), meta=read(0).iloc[:0], label="flagfall-rows")


def _chunk_frame(dataset: Dataset, predictor: Predictor, chunk: int) -> pd.DataFrame:
    columns = _source_columns(dataset, chunk) | _stored_columns(dataset, chunk)
    for name, column in chunk_columns(predictor, dataset, chunk).items():
        columns[name] = column.to_pandas()
    return pd.DataFrame(columns)


def _source_columns(dataset: Dataset, chunk: int) -> dict[str, Any]:
    manifest = dataset.manifest
    input_rows = dataset.source_rows[:chunk].sum() + np.flatnonzero(dataset.kept(chunk))
    file_starts = np.cumsum([0, *manifest.file_rows])
    file_indices = np.searchsorted(file_starts, input_rows, side="right") - 1
    return {
        SOURCE_FILE: pd.Categorical.from_codes(file_indices, [file.path for file in manifest.files]),
        SOURCE_ROW: input_rows - file_starts[file_indices],
    }


def _stored_columns(dataset: Dataset, chunk: int) -> dict[str, Any]:
    """In their own units, and with categories by name."""
    stored = dataset.arrays.features.read(chunk)[:, : dataset.rows[chunk]]
    values = stored + dataset.offsets.of_block(chunk)[:, None]
    columns = {}
    for feature, slot in dataset.manifest.schema.slots():
        if feature.needs_encoder:  # only its hashes are stored
            continue
        if feature.kind == "categorical":
            codes = np.nan_to_num(values[slot.start], nan=-1).astype(int)
            columns[feature.name] = pd.Categorical.from_codes(codes, feature.categories)
        else:
            columns.update(zip(feature.stored_names, values[slot], strict=True))
    return columns
