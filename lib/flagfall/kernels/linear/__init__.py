"""Kernels for linear models."""
