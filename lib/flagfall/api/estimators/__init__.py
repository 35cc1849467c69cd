"""scikit-learn estimators over NumPy and Dask arrays."""
