"""Tasks that each use a GPU."""
