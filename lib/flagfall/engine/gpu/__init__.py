"""Tasks that each drive a GPU."""
