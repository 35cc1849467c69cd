"""Arrays in, arrays out: no Dask and no I/O.

Three habits recur in the compiled loops:

- An index is cast to an unsigned type, which spares Numba's test for a negative index.
- A comparison is added or multiplied as 0 or 1 where a branch would be mispredicted or stop vectorisation.
- An empty array stands for an optional argument that is absent, so that one compiled version serves both.
"""
