"""The run folder, its Zarr arrays, and access to files on disks, in object stores and on web servers."""
