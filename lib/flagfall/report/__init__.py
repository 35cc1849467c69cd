"""Results and summaries as HTML."""
