"""Sums of trees in one form, whichever library grew them, so that compiled kernels can predict with them."""
