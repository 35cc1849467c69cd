"""Arrow columns as NumPy arrays, and back.

Buffers are read directly, because Arrow's own conversions import pandas, which takes a quarter second.
"""

from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from hashlib import blake2b
from math import isfinite, prod

import numpy as np
import pyarrow as pa

from flagfall.kernels.arrays import EXACT_IN_A_FLOAT, Array, Doubles

NUMPY_KINDS = ((pa.types.is_floating, "f"), (pa.types.is_signed_integer, "i"), (pa.types.is_integer, "u"))
NAT = np.datetime64("NaT", "us")
MAX_LEVEL_LENGTH = 1000  # characters
LEVEL_PREFIX_LENGTH = 100  # what is kept of longer text
MAX_EXACT_POWER_OF_TEN = 22  # that a float holds
VALIDITY_BUFFER = 0  # the indices of an Arrow array's buffers
DATA_BUFFER = 1


@cache
def is_number(type_: pa.DataType) -> bool:
    """Whether values of `type_` are numbers. Booleans and durations count, as does a dictionary of numbers."""
    checks = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_decimal,
        pa.types.is_boolean,
        pa.types.is_duration,
    )
    return any(check(value_type(type_)) for check in checks)


def is_time(type_: pa.DataType) -> bool:
    """Whether values of `type_` are dates or timestamps."""
    return pa.types.is_timestamp(value_type(type_)) or pa.types.is_date(value_type(type_))


def is_text(type_: pa.DataType) -> bool:
    """Whether values of `type_` are strings, in any of Arrow's layouts."""
    checks = (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
    return any(check(value_type(type_)) for check in checks)


def is_image(type_: pa.DataType) -> bool:
    """Whether each value of `type_` is a tensor of one shape."""
    return isinstance(type_, pa.FixedShapeTensorType)


def valid(column: pa.Array) -> Array:
    """Which rows of `column` are not null."""
    if column.null_count in (0, len(column)):  # then there may be no bitmap
        return np.full(len(column), not column.null_count)
    return _bits(column, VALIDITY_BUFFER)


def value_type(type_: pa.DataType) -> pa.DataType:
    """The type of a dictionary's values, or `type_` itself if it is not a dictionary."""
    return type_.value_type if pa.types.is_dictionary(type_) else type_


def to_numbers(column: pa.Array) -> Doubles:
    """`column` as float64. Null becomes NaN, a duration seconds, and a time seconds since 1970."""
    if is_time(column.type):
        return (to_times(column) - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    if pa.types.is_null(column.type):
        return np.full(len(column), np.nan)
    if pa.types.is_dictionary(column.type):
        return to_numbers(column.dictionary_decode())
    if pa.types.is_duration(column.type):
        values = _buffer(column, f"m8[{column.type.unit}]") / np.timedelta64(1, "s")
    elif pa.types.is_decimal(column.type):
        values = _decimal_values(column)
    elif any(check(column.type) for check, _ in NUMPY_KINDS):
        values = to_values(column).astype(np.float64, copy=False)
    else:
        return to_numbers(column.cast(pa.float64()))
    return _fill_nulls(column, values, np.nan)


def to_floats(column: pa.Array) -> Array:
    """A `column` of floats in its own precision. Null becomes NaN."""
    return _fill_nulls(column, to_values(column), np.nan)


def _fill_nulls(column: pa.Array, values: Array, missing: float | np.datetime64) -> Array:
    return np.where(valid(column), values, missing) if column.null_count else values


def _decimal_values(column: pa.Array) -> Doubles:
    """The floats that the same digits give as text. Arrow's own cast can miss them by one bit."""
    if pa.types.is_decimal128(column.type) and 0 <= column.type.scale <= MAX_EXACT_POWER_OF_TEN:
        low, high = _buffer(column, "2i8").reshape(-1, 2).T
        fits_in_64_bits = high == low >> 63  # the upper word only extends the sign
        if (fits_in_64_bits & (np.abs(low) < EXACT_IN_A_FLOAT)).all():
            return low / 10.0**column.type.scale  # both are exact, so the quotient is rounded once
    return to_numbers(column.cast(pa.string()))


def to_flags(column: pa.Array) -> Array:
    """A `column` of booleans as a NumPy array. Null becomes false."""
    if not len(column):
        return np.empty(0, bool)
    flags = _bits(column, DATA_BUFFER)
    return flags & valid(column) if column.null_count else flags


def to_texts(column: pa.Array) -> pa.Array:
    """`column` as one of the two string types that every Arrow function takes."""
    if pa.types.is_dictionary(column.type):
        return to_texts(column.dictionary).take(column.indices)
    return column if pa.types.is_string(column.type) else column.cast(pa.large_string())


def to_values(column: pa.Array) -> Array:
    """A view of a `column` of integers or floats as stored, with anything in place of a null."""
    kind = next(kind for check, kind in NUMPY_KINDS if check(column.type))
    return _buffer(column, f"{kind}{column.type.byte_width}")


def to_times(column: pa.Array) -> Array:
    """`column` as local clock times in microseconds, which reach any year. Null becomes NaT."""
    if not pa.types.is_timestamp(column.type):
        column = column.cast(value_type(column.type)).cast(pa.timestamp("us"))
    if column.type.tz:
        import pyarrow.compute as pc

        column = pc.local_timestamp(column)
    values = _buffer(column, f"M8[{column.type.unit}]").astype("M8[us]", copy=False)
    return _fill_nulls(column, values, NAT)


def weekdays(days_since_1970: Array) -> Array:
    """The weekday of each of `days_since_1970`. Monday is 0, and 1970 began on a Thursday."""
    return (days_since_1970 + 3) % 7


def to_levels(column: pa.Array) -> tuple[Array, list[str | None]]:
    """Dictionary-encode `column`.

    Returns:
        Each row's index among the levels, and the levels: the distinct values as text, followed by None
        for null. Blank text and numbers that are not finite are None too.
    """
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int32), [None]
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    levels = _levels(encoded.dictionary)
    indices = _buffer(encoded.indices.cast(pa.int32()), "i4")
    if encoded.null_count:
        indices = np.where(valid(encoded.indices), indices, len(levels))
    return indices, [*levels, None]


def _levels(distinct: pa.Array) -> list[str | None]:
    if pa.types.is_decimal(distinct.type):
        return [_decimal_level(value) for value in distinct.to_pylist()]
    if pa.types.is_floating(distinct.type) or pa.types.is_duration(distinct.type):
        return [number_level(value) for value in to_numbers(distinct).tolist()]
    return [text_level(text) for text in distinct.cast(pa.large_string()).to_pylist()]


def number_level(value: float) -> str | None:
    """`value` as a level, or None if it is not finite.

    The level is the same whether a file stored 1, 1.0 or "1".
    """
    if not isfinite(value):
        return None
    return str(int(value)) if value == int(value) else repr(value)


def _decimal_level(value: Decimal | None) -> str | None:
    if value is None:
        return None
    return str(int(value)) if value == int(value) else repr(float(value))


def text_level(text: str | None) -> str | None:
    """`text` as a level, or None if it is blank.

    A digest stands in for the end of long text, so that counting it takes little memory.
    """
    if not text or text.isspace():
        return None
    if len(text) <= MAX_LEVEL_LENGTH:
        return text
    digest = blake2b(text.encode(), digest_size=12).hexdigest()
    return f"{text[:LEVEL_PREFIX_LENGTH]}… ({digest})"


def has_text(column: pa.Array) -> Array:
    """Which rows of `column` are neither null nor blank text."""
    if not is_text(column.type):
        return valid(column)
    import pyarrow.compute as pc

    return to_flags(pc.match_substring_regex(to_texts(column), r"[^\s\pZ]"))


def to_pixels(column: pa.Array) -> Array:
    """A view of a `column` of images as one array, whose first dimension is the row."""
    return to_values(column.storage.flatten()).reshape(len(column), *column.type.shape)


def from_pixels(pixels: Array) -> pa.Array:
    """A column of images from `pixels`, whose first dimension is the row."""
    flat = pixels.ravel()
    if flat.dtype == bool:
        flat = flat.view(np.uint8)
    values = from_numpy(flat)
    rows = pa.FixedSizeListArray.from_arrays(values, prod(pixels.shape[1:]))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(values.type, pixels.shape[1:]), rows)


def from_numbers(values: Doubles) -> pa.Array:
    """A column of `values`, in which NaN and infinity are null."""
    return from_numpy(values, np.isfinite(values))


def from_numpy(values: Array, present: Array | None = None) -> pa.Array:
    """A column that shares the memory of `values`, and is null wherever `present` is false."""
    data = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [_bitmap(present), data])


def from_times(times: Array) -> pa.Array:
    """A column of timestamps from `times`, in which NaT is null."""
    return from_numpy(times, ~np.isnat(times))


def from_flags(flags: Array, present: Array | None = None) -> pa.Array:
    """A column of booleans from `flags`, which is null wherever `present` is false."""
    return pa.Array.from_buffers(pa.bool_(), len(flags), [_bitmap(present), _bitmap(flags)])


def null_unless(column: pa.Array, kept: Array) -> pa.Array:
    """`column`, with null in each row where `kept` is false."""
    if kept.all():
        return column
    return column.take(from_numpy(np.arange(len(column)), kept))


def from_texts(texts: Sequence[str]) -> pa.Array:
    """A column of strings from `texts`."""
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def from_levels(indices: Array, levels: Sequence[str], present: Array | None = None) -> pa.Array:
    """A dictionary column of `levels` at `indices`, which is null wherever `present` is false."""
    return pa.DictionaryArray.from_arrays(
        from_numpy(indices.astype(np.int32), present), from_texts(levels), safe=False
    )


def _buffer(column: pa.Array, dtype: str) -> Array:
    if not len(column):
        return np.empty(0, dtype)
    values = np.frombuffer(column.buffers()[DATA_BUFFER], dtype, column.offset + len(column))
    return values[column.offset :]


def _bits(column: pa.Array, buffer: int) -> Array:
    packed = np.frombuffer(column.buffers()[buffer], np.uint8)
    bits = np.unpackbits(packed, count=column.offset + len(column), bitorder="little")
    return bits[column.offset :].view(bool)


def _bitmap(flags: Array | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))
