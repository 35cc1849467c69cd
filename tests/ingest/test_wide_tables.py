"""A wide table is read and packed by other routes than a narrow one, and must come out the same."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from flagfall.engine.passes import Threads
from flagfall.events import ignore
from flagfall.ingest.stage import ingest
from flagfall.inputs.config import DataSettings
from flagfall.io.formats import parquet
from flagfall.io.table import InputFile
from flagfall.pipeline.opening.job_input import open_input

ROWS = 1500


def wide_table():
    """Runs of float32 and float64 round a column of text, with nulls and infinities."""
    rng = np.random.default_rng(0)
    values = rng.normal(1000, 1, (70, ROWS))
    values[rng.random(values.shape) < 0.01] = np.nan
    values[3, ::100] = np.inf
    columns = {
        f"x.{index}": column.astype("f4" if index < 50 else "f8") for index, column in enumerate(values)
    }
    frame = pd.DataFrame(columns)
    frame.insert(20, "side", rng.choice(["left", "right"], ROWS, p=[0.7, 0.3]))
    frame["row"] = np.arange(ROWS) + 0.5
    return frame


@pytest.mark.parametrize("first_kept", [0, 300])
def test_stored_values_and_statistics_match_numpy(first_kept, small_blocks):
    frame = wide_table()
    frame.to_parquet("wide.parquet", row_group_size=900)
    data = DataSettings(input="wide.parquet", keep=[f"row > {first_kept}"])
    with Threads(1) as engine:
        ingest(
            open_input(data),
            data,
            [],
            fingerprint="",
            path=Path("data.zarr"),
            work_for=lambda purpose, fingerprint: Path(purpose),
            engine=engine,
            listener=ignore,
        )

    kept = frame[first_kept:]
    expected = kept.assign(side=kept.side == "right").to_numpy(float).T.copy()
    expected[np.isinf(expected)] = np.nan
    group = zarr.open_group("data.zarr", mode="r")
    blocks = group["features"][:] + group["offset"][:][:, :, None]
    stored = np.hstack([block[:, :rows] for block, rows in zip(blocks, group["rows"][:], strict=True)])
    np.testing.assert_allclose(stored, expected, rtol=0, atol=1e-6)  # float32 alone would be off by 3e-5

    present = np.isfinite(expected).sum(axis=1)
    squares = present * np.nanvar(expected, axis=1)
    moments = [present, np.nanmean(expected, 1), squares, np.nanmin(expected, 1), np.nanmax(expected, 1)]
    np.testing.assert_allclose(group["moments"][:], moments, rtol=1e-10)


@pytest.mark.parametrize(("max_values", "is_streamed"), [(72 * ROWS, False), (72 * ROWS - 1, True)])
def test_a_row_group_is_decoded_whole_only_within_the_limit(max_values, is_streamed, monkeypatch):
    table = pa.Table.from_pandas(wide_table())
    pq.write_table(table, "wide.parquet")
    monkeypatch.setattr(parquet, "LARGE_DICTIONARY_BYTES", 1000)
    monkeypatch.setattr(parquet, "PARTITION_VALUES", max_values)
    monkeypatch.setattr("flagfall.io.table.BATCH_ROWS", 400)
    if is_streamed:
        monkeypatch.delattr(parquet, "_read_by_column")
    else:
        monkeypatch.setattr(parquet.ParquetTable, "_rows_that_fit", lambda *_: ROWS)  # its probe streams
        monkeypatch.delattr(pq.ParquetFile, "iter_batches")

    file = parquet.ParquetTable(InputFile.at("wide.parquet"))
    names = table.column_names[::-1]
    batches = list(file.read(file.spans()[0], names))
    assert [len(batch) for batch in batches] == [400, 400, 400, 300]
    assert pa.Table.from_batches(batches).equals(table.select(names))
