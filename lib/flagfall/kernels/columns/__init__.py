"""Kernels that filter, measure, encode and split columns."""
