"""The commands that look at an input without fitting anything."""

from argparse import Namespace

import numpy as np

import flagfall
from flagfall.cli.options import reading_arguments
from flagfall.cli.progress import progress_display
from flagfall.cli.terminal import printable, show_json, show_tables, show_written
from flagfall.report.pictures import LabelledImage, displayable

# Images are drawn as characters, so that they also show in a log.
IMAGES_SHOWN = 3
IMAGE_LINES = 12
IMAGE_COLUMNS = 24
SHADES = " .:-=+*#%@"  # from the darkest pixel to the brightest


def describe(options: Namespace) -> None:
    """Show the columns of the inputs in `options`."""
    with progress_display() as listener:
        described = flagfall.describe(
            *options.inputs,
            out=options.out,
            overwrite=options.overwrite,
            listener=listener,
            **reading_arguments(options),
        )
    if options.json:
        show_json(described.as_json())
        return
    show_tables(described.tables(), described.notes, heading=[described.headline])
    _show_side_by_side(described.examples[:IMAGES_SHOWN])
    if options.out:
        print(f"Report: {options.out}")


def prepare(options: Namespace) -> None:
    """Write the inputs in `options` as one cleaned table, and say which rows were dropped."""
    with progress_display() as listener:
        written = flagfall.prepare(
            *options.inputs,
            out=options.out,
            features=options.features,
            overwrite=options.overwrite,
            listener=listener,
            **reading_arguments(options),
        )
    show_written(written, "Rows dropped")


def fetch(options: Namespace) -> None:
    """Download the data sets named in `options`, and print the paths of their files."""
    with progress_display() as listener:
        paths = flagfall.fetch(*options.names, listener=listener)
    print(*paths, sep="\n")


def _show_side_by_side(images: list[LabelledImage]) -> None:
    for parts in zip(*map(_as_characters, images), strict=True):
        print("  ".join(parts).rstrip())


def _as_characters(image: LabelledImage) -> list[str]:
    """The image's lines, and then one for its label."""
    pixels = displayable(image.pixels)
    height, width = pixels.shape[:2]
    grey = pixels.reshape(height, width, -1).mean(2)
    rows = np.linspace(0, height - 1, IMAGE_LINES).astype(int)
    columns = np.linspace(0, width - 1, IMAGE_COLUMNS).astype(int)
    shades = (grey[np.ix_(rows, columns)] * len(SHADES) / 256).astype(int)
    lines = ["".join(SHADES[shade] for shade in line) for line in shades]
    return [*lines, printable(image.label)[:IMAGE_COLUMNS].center(IMAGE_COLUMNS)]
