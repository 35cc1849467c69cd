"""A run's stored rows as a Dask frame."""

from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from flagfall.dataset.stored import Dataset
from flagfall.models.clustering.prototypes import Clustering
from flagfall.pipeline.applying.predictor import SPLITS, Predictor, prediction_columns


def run_frame(dataset: Dataset, predictor: Predictor) -> Any:
    read = partial(_chunk_frame, dataset, predictor)
    return dd.from_map(read, range(len(dataset.rows)), meta=read(0).iloc[:0], label="flagfall-rows")


def _chunk_frame(dataset: Dataset, predictor: Predictor, chunk: int) -> pd.DataFrame:
    model, schema = predictor.model, predictor.card.schema
    manifest, size = dataset.manifest, dataset.rows[chunk]
    rows = dataset.source_rows[:chunk].sum() + np.flatnonzero(dataset.kept(chunk))
    starts = np.cumsum([0, *manifest.file_rows])
    files = np.searchsorted(starts, rows, side="right") - 1
    columns = {
        "source_file": pd.Categorical.from_codes(files, [file.path for file in manifest.files]),
        "source_row": rows - starts[files],
    }
    values = dataset.arrays.features.read(chunk)[:, :size] + dataset.offsets.of_block(chunk)[:, None]
    for feature, slot in manifest.schema.slots():
        if feature.kind == "categorical":
            codes = np.nan_to_num(values[slot.start], nan=-1).astype(int)
            columns[feature.name] = pd.Categorical.from_codes(codes, feature.categories)
        else:
            columns |= dict(zip(feature.stored_names, values[slot], strict=True))
    if isinstance(model, Clustering):
        return pd.DataFrame(
            columns | {"prediction": dataset.labels(model.count).read(chunk)[:size].astype(np.int32)}
        )
    outputs = [predictor.no_outputs, *predictor.stored_outputs(dataset, [chunk])]
    predicted = prediction_columns(schema, np.concatenate(outputs), np.ones(size, bool))
    columns |= {name: column.to_pandas() for name, column in predicted.items()}
    return pd.DataFrame(
        columns | {"split": pd.Categorical.from_codes(dataset.split.read(chunk)[:size], SPLITS)}
    )
