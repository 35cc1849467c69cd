"""Zarr blocks and the run folder."""
