"""Arrays as pictures that a page can hold inline."""

from base64 import b64encode
from io import BytesIO
from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, channels_first


class LabelledImage(NamedTuple):
    """An image from the user's data, in its own type and layout, with the text to show under it."""

    pixels: Array
    label: str


def displayable(pixels: Array) -> Array:
    """`pixels` of any type and layout as bytes: (height, width) for grey, or (height, width, 3)."""
    if channels_first(pixels.shape):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.shape[2:] in ((3,), (4,)):
        pixels = pixels[..., :3]
    elif pixels.ndim > 2:
        pixels = pixels.reshape(*pixels.shape[:2], -1).mean(2)
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(float))
        pixels = (pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1)
    return pixels.astype(np.uint8)


def picture_uri(pixels: Array) -> str:
    """`pixels` of any type and layout as a `data:` URI."""
    return png_uri(displayable(pixels))


def png_uri(pixels: Array) -> str:
    """Grey, RGB or RGBA `pixels` from 0 to 255 as the `data:` URI of a PNG file."""
    from PIL import Image

    file = BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG", compress_level=3)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
