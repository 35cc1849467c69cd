"""The status, logs and history of a cluster's jobs, and their page on Dask's dashboard."""
