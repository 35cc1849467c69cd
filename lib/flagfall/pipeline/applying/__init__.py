"""Apply a saved model to raw files."""
