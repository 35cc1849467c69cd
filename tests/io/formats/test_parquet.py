import gc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flagfall.io.formats.parquet import ParquetTable
from flagfall.io.table import InputFile


def footers_in_memory():
    return sum(type(each) is pq.FileMetaData for each in gc.get_objects())


def test_no_footer_outlives_its_read():
    """A wide file's footer takes megabytes that Python's collector does not count."""
    columns = {f"x{index}": np.arange(400.0) for index in range(70)} | {"word": ["a", "b"] * 200}
    pq.write_table(pa.table(columns), "wide.parquet", row_group_size=100)
    gc.disable()
    try:
        before = footers_in_memory()
        table = ParquetTable(InputFile.at("wide.parquet"))
        assert sum(len(batch) for span in table.spans() for batch in table.read(span, list(columns))) == 400
        assert footers_in_memory() == before
    finally:
        gc.enable()
