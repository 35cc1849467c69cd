"""Kernels for k-means and the other clusterings."""
