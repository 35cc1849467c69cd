"""Tables as CSV, Parquet or Zarr files."""
