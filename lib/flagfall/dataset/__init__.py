"""What a model reads: stored blocks, splits and encoding."""
