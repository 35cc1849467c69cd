"""Tables as CSV, Parquet or Zarr files. `tables` chooses the writer."""
