"""The status of a cluster's jobs, and its page on Dask's dashboard."""
