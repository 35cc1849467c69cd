"""Arrays in, arrays out: no Dask and no I/O."""
