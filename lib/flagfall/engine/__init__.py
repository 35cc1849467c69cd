"""Where passes run: a Dask cluster or plain threads."""
