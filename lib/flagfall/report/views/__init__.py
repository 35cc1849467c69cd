"""What each task shows of a run: in the terminal, in a notebook, in `compare` and in the report."""
