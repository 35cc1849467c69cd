"""Model kinds behind one contract."""
