"""A run's stored rows as a Dask frame."""

from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from flagfall.features.dataset import Dataset
from flagfall.store.run_folder import DATA


def run_frame(run: Path, result: dict[str, Any]) -> Any:
    dataset = Dataset(run / DATA)
    read = partial(_chunk_frame, dataset, len(result["model"]["sizes"]))
    return dd.from_map(read, range(len(dataset.rows)), meta=read(0).iloc[:0], label="flagfall-rows")


def _chunk_frame(dataset: Dataset, clusters: int, chunk: int) -> pd.DataFrame:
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
    return pd.DataFrame(
        columns | {"prediction": dataset.labels(clusters).read(chunk)[:size].astype(np.int32)}
    )
