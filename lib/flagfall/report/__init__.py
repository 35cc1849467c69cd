"""Typed results as tables, charts, maps and pages. Nothing here starts a pass over the rows."""
