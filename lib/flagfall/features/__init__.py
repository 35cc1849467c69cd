"""Arrow batches to numeric blocks: rules, statistics and encoding."""
