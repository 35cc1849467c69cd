"""A run's stored rows as a Dask frame."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from flagfall.features.dataset import Dataset
from flagfall.features.encoding import Encoding
from flagfall.features.subsets import StoredBlock, Subset
from flagfall.models.clustering.prototypes import Clustering
from flagfall.pipeline.applying import SPLITS, Applier, prediction_columns


def run_frame(dataset: Dataset, applier: Applier) -> Any:
    chunks = Subset.whole(dataset).windows(Encoding.of(applier.card.schema))
    read = partial(_chunk_frame, dataset, applier)
    work = [_Chunk(number, windows) for number, windows in enumerate(chunks)]
    return dd.from_map(read, work, meta=read(work[0]).iloc[:0], label="flagfall-rows")


@dataclass
class _Chunk:
    number: int
    windows: list[StoredBlock]


def _chunk_frame(dataset: Dataset, applier: Applier, work: _Chunk) -> pd.DataFrame:
    chunk, model, schema = work.number, applier.model, applier.card.schema
    manifest, size = dataset.manifest, dataset.rows[chunk]
    rows = dataset.source_rows[:chunk].sum() + np.flatnonzero(dataset.kept(chunk))
    starts = np.cumsum([0, *manifest.file_rows])
    files = np.searchsorted(starts, rows, side="right") - 1
    columns = {
        "source_file": pd.Categorical.from_codes(files, [file.path for file in manifest.files]),
        "source_row": rows - starts[files],
    }
    values = dataset.arrays.features.read(chunk)[:, :size] + dataset.offsets[chunk, :, None]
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
    outputs = [
        np.empty((0, len(schema.classes or schema.targets))),
        *(model.predict(each.load()) for each in work.windows),
    ]
    predicted = prediction_columns(schema, np.concatenate(outputs), np.ones(size, bool))
    columns |= {name: column.to_pandas() for name, column in predicted.items()}
    return pd.DataFrame(
        columns | {"split": pd.Categorical.from_codes(dataset.split.read(chunk)[:size], SPLITS)}
    )
