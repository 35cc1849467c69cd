"""Count rows into the pixels of a map."""

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def add_to_raster(
    x: Doubles, y: Doubles, layers: Array, values: Doubles, counts: Array, sums: Doubles
) -> int:
    """`x` and `y` are in pixels. `sums` takes the total and count of finite `values`, if any are given.

    Returns the number of rows that are off the map or have no position.
    """
    _, height, width = counts.shape
    outside = 0
    for i in range(len(x)):
        if not (0 <= x[i] < width and 0 <= y[i] < height):
            outside += 1
            continue
        column, line = int(x[i]), int(y[i])
        counts[layers[i], line, column] += 1
        if len(values) and values[i] == values[i]:
            sums[0, line, column] += values[i]
            sums[1, line, column] += 1
    return outside
