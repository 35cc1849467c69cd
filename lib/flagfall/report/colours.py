"""Colours, and pictures as text that a page can hold."""

from base64 import b64encode
from io import BytesIO

import numpy as np
from PIL import Image, ImageColor

from flagfall.kernels.arrays import Array, channels_first

# Each reads on the dark maps and on the white page.
PALETTE = (
    "#f5b312", "#2f9bf0", "#f0507a", "#2fc493", "#a37cf5", "#f57a35",
    "#35c8de", "#a3c93a", "#e879d8", "#6f83f7", "#c79a6b", "#e5484d",
)  # fmt: skip
GREY = "#8b93a1"
HEAT = ("#3b3a8f", "#2a7fb8", "#2fc493", "#d9e021", "#fff6d0")


def colour(cluster: int) -> str:
    return PALETTE[cluster % len(PALETTE)]


def rgb(colours: tuple[str, ...] | list[str]) -> Array:
    return np.array([ImageColor.getrgb(each) for each in colours], np.uint8)


def heat(shares: Array) -> Array:
    """Values from 0 to 1 as colours."""
    stops = np.linspace(0, 1, len(HEAT))
    return np.stack([np.interp(shares, stops, channel) for channel in rgb(HEAT).T], -1).astype(np.uint8)


def displayable(pixels: Array) -> Array:
    """An image of any type and layout as grey or colour bytes."""
    if channels_first(pixels.shape):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim > 2:
        pixels = (
            pixels[..., :3]
            if pixels.shape[2:] in ((3,), (4,))
            else pixels.reshape(*pixels.shape[:2], -1).mean(2)
        )
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(float))
        pixels = (pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1)
    return pixels.astype(np.uint8)


def picture_uri(pixels: Array) -> str:
    return png_uri(displayable(pixels))


def png_uri(pixels: Array) -> str:
    Image.fromarray(pixels.astype(np.uint8)).save(file := BytesIO(), "PNG", compress_level=3)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
