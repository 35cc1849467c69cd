"""Kernels for decision trees."""
