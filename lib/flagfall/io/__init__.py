"""One file as raw Arrow batches, and Arrow batches as a file."""
