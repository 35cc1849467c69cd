"""Find, start and check Dask clusters, and run passes on them."""
