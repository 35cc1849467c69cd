"""The one pass from Arrow batches to filtered rows in Zarr."""
