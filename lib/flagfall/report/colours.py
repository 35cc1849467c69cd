"""The colours of charts and maps."""

from collections.abc import Sequence

import numpy as np

from flagfall.kernels.arrays import Array

# Each reads on the dark maps and on the white page.
PALETTE = (
    "#f5b312", "#2f9bf0", "#f0507a", "#2fc493", "#a37cf5", "#f57a35",
    "#35c8de", "#a3c93a", "#e879d8", "#6f83f7", "#c79a6b", "#e5484d",
)  # fmt: skip
LINE_COLOURS = (*PALETTE[1:], PALETTE[0])  # a thin yellow line is faint on white, so yellow comes last
GREY = "#8b93a1"
HEAT = ("#3b3a8f", "#2a7fb8", "#2fc493", "#d9e021", "#fff6d0")


def colour(index: int) -> str:
    """The colour of the cluster or class with this `index`. Colours repeat once the palette is used up."""
    return PALETTE[index % len(PALETTE)]


def rgb(colours: Sequence[str]) -> Array:
    """`colours` like "#f5b312" as a (colour, channel) array of bytes."""
    return np.array([list(bytes.fromhex(text.removeprefix("#"))) for text in colours], np.uint8)


def heat(shares: Array) -> Array:
    """`shares` from 0 to 1 as colours along `HEAT`: bytes, with a new last axis for the channels."""
    stops = np.linspace(0, 1, len(HEAT))
    channels = [np.interp(shares, stops, channel) for channel in rgb(HEAT).T]
    return np.stack(channels, -1).astype(np.uint8)
