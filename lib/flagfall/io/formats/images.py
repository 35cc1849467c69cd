"""A folder of images, with one subfolder for each class."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import lru_cache
from math import prod
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image, ImageOps

from flagfall.engine.passes import Threads
from flagfall.errors import UserError, first_line, some_of
from flagfall.io import arrays
from flagfall.io.formats.array import IMAGE, LABEL
from flagfall.io.table import InputFile, ReadOptions, Span, Table, batch_rows, even_spans, record_batch
from flagfall.kernels.arrays import Array
from flagfall.store.files import as_path

FILE = "file"
MIXED_SIZE = (64, 64)
LIMIT_SIDE = 1024  # an image of any proportions can have as many pixels as this square
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width
FORMATS = ["PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM"]  # none of them starts another program
PARTITION_IMAGES = 2048
SECONDS_PER_HEADER = 1e-4


class ImageFolder(Table):
    """Spans count images, in the order of their paths."""

    resizes = True

    def __init__(self, folder: str, images: list[InputFile], options: ReadOptions) -> None:
        if options.image_size:
            _check_size(options.image_size, "data.image_size asks for")
        digest = int(hashlib.sha256(repr(images).encode()).hexdigest()[:15], 16)
        self.file = InputFile(folder, sum(image.size for image in images), digest)
        self._first, self._names = 0, [image.path.removeprefix(folder).lstrip("/") for image in images]
        self._images = images
        seen, with_frames = _survey(tuple(images))
        self._shape = options.image_shape or _common_shape(seen, options.image_size, folder)
        self.notes = []
        if seen != {self._shape}:
            self.notes.append(_resizing_note(seen, self._shape, options))
        if with_frames:
            self.notes.append(f"Only the first frame is read of {some_of(with_frames)}.")
        pixels = pa.fixed_shape_tensor(pa.uint8(), self._shape)
        self.not_features = {FILE: "identifier", LABEL: "label"}
        labelled = any("/" in name for name in self._names)
        self.columns = {FILE: pa.string(), IMAGE: pixels} | ({LABEL: pa.string()} if labelled else {})

    @property
    def partition_rows(self) -> int:
        return PARTITION_IMAGES

    def spans(self) -> list[Span]:
        return even_spans(len(self._names), self.partition_rows)

    def only(self, span: Span) -> Table:
        part = copy(self)
        part._first, part._names = span.start, self._names[span.start : span.stop]
        part._images = self._images[span.start : span.stop]
        return part

    def check_unchanged(self) -> None:
        for image in self._images:
            image.check_unchanged()

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for start, stop, rows in even_spans(span.rows, batch_rows(prod(self._shape))):
            names = self._names[span.start - self._first :][start:stop]
            classes = [PurePosixPath(name).parent.name for name in names]
            found = {FILE: arrays.from_texts(names), LABEL: arrays.from_texts(classes)}
            if IMAGE in columns:
                found[IMAGE] = arrays.from_pixels(np.stack([self._pixels(name) for name in names]))
            yield record_batch(rows, {name: found[name] for name in columns})

    def _pixels(self, name: str) -> Array:
        (height, width), mode = self._shape[:2], "RGB" if len(self._shape) == 3 else "L"
        with _open(str(as_path(self.file.path) / name)) as image:
            image.draft(mode, (width, height))
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I"):  # sixteen bits, which converting would clip
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert(mode).resize((width, height)))


@lru_cache(2)  # a job opens its input more than once
def _survey(images: tuple[InputFile, ...]) -> tuple[set[tuple[int, ...]], list[str]]:
    """The shapes of all images, from their headers, and the names of those that have several frames."""
    with Threads() as threads:
        headers = list(threads.map("survey", _read_header, images, len(images) * SECONDS_PER_HEADER))
    with_frames = [
        PurePosixPath(image.path).name for image, (_, several) in zip(images, headers, strict=True) if several
    ]
    return {shape for shape, _ in headers}, with_frames


def _read_header(file: InputFile) -> tuple[tuple[int, ...], bool]:
    with _open(file.path) as image:
        colours = () if Image.getmodebase(image.mode) == "L" else (3,)
        size = (image.height, image.width)
        # Without that entry, asking a PNG for its EXIF data would decode it.
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
            size = size[::-1]
        return (*size, *colours), getattr(image, "is_animated", False)


@contextmanager
def _open(path: str) -> Iterator[Any]:
    try:
        with as_path(path).open("rb") as file, Image.open(file, formats=FORMATS) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"Cannot read the image {path}: {first_line(error)}. Replace or remove it."
        ) from error


def _common_shape(shapes: set[tuple[int, ...]], asked: tuple[int, ...], folder: str) -> tuple[int, ...]:
    sizes = {shape[:2] for shape in shapes}
    size = asked or (sizes.pop() if len(sizes) == 1 else MIXED_SIZE)
    _check_size(size, f"The images in {folder} have")
    has_colour = any(len(shape) == 3 for shape in shapes)
    return (*size, 3) if has_colour else size


def _check_size(size: tuple[int, ...], subject: str) -> None:
    if prod(size) > LIMIT_SIDE**2:
        raise UserError(
            f"{subject} {size[0]} × {size[1]} pixels; the limit is as many as in {LIMIT_SIDE} × {LIMIT_SIDE}. "
            "Set data.image_size to a smaller size, like 224."
        )


def _resizing_note(shapes: set[tuple[int, ...]], shape: tuple[int, ...], options: ReadOptions) -> str:
    note = f"The images are resized to {' × '.join(map(str, shape))}"
    sizes_differ = len({each[:2] for each in shapes}) > 1
    if sizes_differ and not (options.image_shape or options.image_size):
        return f"{note}, because their sizes differ. Set data.image_size for another size."
    return f"{note}."
