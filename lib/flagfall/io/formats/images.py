"""A folder of images, with one subfolder for each class."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import lru_cache
from math import prod
from pathlib import PurePosixPath
from typing import Any, NamedTuple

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
DEFAULT_SIZE = (64, 64)  # for images whose sizes differ
MAX_SIDE = 1024  # an image of any proportions can have as many pixels as this square
RGB_CHANNELS = 3
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width
PILLOW_FORMATS = ["PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM"]  # none of them starts another program
PARTITION_IMAGES = 2048
SECONDS_PER_HEADER = 1e-4

ImageShape = tuple[int, ...]  # (height, width) for grey, and (height, width, 3) for colour


class _ImageHeader(NamedTuple):
    shape: ImageShape  # when it is upright
    is_animated: bool


class _FolderSurvey(NamedTuple):
    shapes: set[ImageShape]
    animated: list[str]  # the names of the files that have several frames


class ImageFolder(Table):
    """The `images` under `folder`, resized to one shape, which `options` may set.

    The columns are each image's relative path, its pixels and, if there are subfolders, its subfolder's name
    as its label. Spans count images, in the order of their paths.
    """

    resizes = True

    def __init__(self, folder: str, images: list[InputFile], options: ReadOptions) -> None:
        if options.image_size:
            _check_size(options.image_size, "data.image_size asks for")
        self.file = _as_one_file(folder, images)
        self._images = images
        self._names = [image.path.removeprefix(folder).lstrip("/") for image in images]
        self._first_row = 0  # the row of the first of those, once `only` has dropped some

        survey = _survey(tuple(images))
        self._shape = options.image_shape or _common_shape(survey.shapes, options.image_size, folder)
        self.notes = _notes(survey, self._shape, options)
        self.not_features = {FILE: "identifier", LABEL: "label"}
        self.columns = {FILE: pa.string(), IMAGE: pa.fixed_shape_tensor(pa.uint8(), self._shape)}
        if any("/" in name for name in self._names):
            self.columns[LABEL] = pa.string()

    @property
    def partition_rows(self) -> int:
        """See `Table.partition_rows`. Decoding is the work, whatever shape the images are given."""
        return PARTITION_IMAGES

    def spans(self) -> list[Span]:
        """See `Table.spans`."""
        return even_spans(len(self._names), self.partition_rows)

    def for_span(self, span: Span) -> Table:
        """See `Table.for_span`. The result lists only the span's images."""
        part = copy(self)
        part._first_row = span.start
        part._names = self._names[span.start : span.stop]
        part._images = self._images[span.start : span.stop]
        return part

    def check_unchanged(self) -> None:
        """See `Table.check_unchanged`. Each image is checked."""
        for image in self._images:
            image.check_unchanged()

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """See `Table.read`. Images are decoded only if their column is asked for."""
        first = span.start - self._first_row
        for start, stop, rows in even_spans(span.rows, batch_rows(prod(self._shape))):
            names = self._names[first + start : first + stop]
            labels = [PurePosixPath(name).parent.name for name in names]
            values = {FILE: arrays.from_texts(names), LABEL: arrays.from_texts(labels)}
            if IMAGE in columns:
                values[IMAGE] = arrays.from_pixels(np.stack([self._pixels(name) for name in names]))
            yield record_batch(rows, {name: values[name] for name in columns})

    def _pixels(self, name: str) -> Array:
        height, width = self._shape[:2]
        mode = "RGB" if _has_colour(self._shape) else "L"
        with _open(str(as_path(self.file.path) / name)) as image:
            image.draft(mode, (width, height))  # lets a JPEG be decoded at a smaller scale
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I"):  # sixteen bits, which converting would clip
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert(mode).resize((width, height)))


def _as_one_file(folder: str, images: list[InputFile]) -> InputFile:
    """A digest stands in for the time of modification, so that a change to any image changes it."""
    digest = hashlib.sha256(repr(images).encode()).hexdigest()
    modified = int(digest[:15], 16)  # 60 bits, to fit a signed integer of 64
    return InputFile(folder, sum(image.size for image in images), modified)


@lru_cache(2)  # a job opens its input more than once
def _survey(images: tuple[InputFile, ...]) -> _FolderSurvey:
    survey = _FolderSurvey(shapes=set(), animated=[])
    with Threads() as threads:
        headers = threads.map("survey", _read_header, images, len(images) * SECONDS_PER_HEADER)
        for image, header in zip(images, headers, strict=True):
            survey.shapes.add(header.shape)
            if header.is_animated:
                survey.animated.append(PurePosixPath(image.path).name)
    return survey


def _read_header(file: InputFile) -> _ImageHeader:
    with _open(file.path) as image:
        shape: ImageShape = (image.height, image.width)
        # Without that entry, asking a PNG for its EXIF data would decode it.
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
            shape = (image.width, image.height)
        if Image.getmodebase(image.mode) != "L":
            shape = (*shape, RGB_CHANNELS)
        return _ImageHeader(shape, getattr(image, "is_animated", False))


@contextmanager
def _open(path: str) -> Iterator[Any]:
    try:
        with as_path(path).open("rb") as file, Image.open(file, formats=PILLOW_FORMATS) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"Cannot read the image {path}: {first_line(error)}. Replace or remove it."
        ) from error


def _has_colour(shape: ImageShape) -> bool:
    return len(shape) > 2


def _sizes(shapes: set[ImageShape]) -> set[tuple[int, ...]]:
    return {shape[:2] for shape in shapes}


def _common_shape(shapes: set[ImageShape], asked_size: tuple[int, ...], folder: str) -> ImageShape:
    sizes = _sizes(shapes)
    if asked_size:
        size = asked_size
    elif len(sizes) == 1:
        size = sizes.pop()
    else:
        size = DEFAULT_SIZE
    _check_size(size, f"The images in {folder} have")
    return (*size, RGB_CHANNELS) if any(map(_has_colour, shapes)) else size


def _check_size(size: tuple[int, ...], subject: str) -> None:
    if prod(size) > MAX_SIDE**2:
        raise UserError(
            f"{subject} {size[0]} × {size[1]} pixels; the limit is as many as in {MAX_SIDE} × {MAX_SIDE}. "
            "Set data.image_size to a smaller size, like 224."
        )


def _notes(survey: _FolderSurvey, shape: ImageShape, options: ReadOptions) -> list[str]:
    notes = []
    if survey.shapes != {shape}:
        resized = f"The images are resized to {' × '.join(map(str, shape))}"
        is_size_given = options.image_shape or options.image_size
        if len(_sizes(survey.shapes)) > 1 and not is_size_given:
            notes.append(f"{resized}, because their sizes differ. Set data.image_size for another size.")
        else:
            notes.append(f"{resized}.")
    if survey.animated:
        notes.append(f"Only the first frame is read of {some_of(survey.animated)}.")
    return notes
