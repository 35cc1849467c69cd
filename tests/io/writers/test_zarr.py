from pathlib import Path

import pyarrow as pa
import zarr

from flagfall.io.writers.zarr import write_zarr


def test_columns_whose_names_make_one_folder_name_each_get_an_array():
    batch = pa.record_batch({"a_b_1": [1], "a/b": [2], "a_b": [3]})
    assert write_zarr(Path("out.zarr"), [batch]) == 1
    written = {name: array[:].tolist() for name, array in zarr.open_group("out.zarr", mode="r").arrays()}
    assert written == {"a_b_1": [1], "a_b_1_1": [2], "a_b": [3]}
