"""Count rows into the pixels of a map."""

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def add_to_raster(
    x: Doubles, y: Doubles, layers: Array, values: Doubles, counts: Array, sums: Doubles
) -> int:
    """Add each row to the pixel that it falls in.

    Args:
        x: Each row's horizontal position, in pixels.
        y: Its vertical position.
        layers: The layer of `counts` that each row is counted in.
        values: A number for each row, to be averaged in each pixel. May be empty.
        counts: A (layer, y, x) array, added to in place.
        sums: A (2, y, x) array, added to in place: the total and the count of `values` that are not NaN.

    Returns:
        The number of rows that are off the map or have no position.
    """
    _, height, width = counts.shape
    outside = 0
    for i in range(len(x)):
        if not (0 <= x[i] < width and 0 <= y[i] < height):
            outside += 1
            continue
        pixel_x = int(x[i])
        pixel_y = int(y[i])
        counts[layers[i], pixel_y, pixel_x] += 1
        if len(values) and values[i] == values[i]:  # only NaN differs from itself
            sums[0, pixel_y, pixel_x] += values[i]
            sums[1, pixel_y, pixel_x] += 1
    return outside
