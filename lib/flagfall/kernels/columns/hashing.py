"""Hash the strings of an Arrow column, whole or word by word. String `i` is `data[offsets[i]:offsets[i + 1]]`.

The hash is 64-bit FNV-1a, with a last round of mixing. Saved models hold these hashes, so it must never change.
"""

import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.kernels.jit import inlined, kernel

# What a character does to a word.
SEPARATOR = 0  # ends it
LETTER = 1  # continues a word of letters, or else begins one
SINGLE = 2  # is a word by itself
MARK = 3  # continues any word, as an accent does
SILENT = 4  # nothing, as an apostrophe

WORD_BITS = 24  # float32 holds such a whole number exactly

_OFFSET_BASIS = 0xCBF29CE484222325
_PRIME = 0x100000001B3
_MIXER = 0x9E3779B97F4A7C15


@inlined
def _add_byte(state: np.uint64, byte: int) -> np.uint64:
    return (state ^ np.uint64(byte)) * np.uint64(_PRIME)


@inlined
def _finish(state: np.uint64) -> np.uint64:
    """FNV alone leaves the last byte out of most of the high bits."""
    state = (state ^ (state >> np.uint64(32))) * np.uint64(_MIXER)
    state = (state ^ (state >> np.uint64(29))) * np.uint64(_MIXER)
    return state ^ (state >> np.uint64(32))


@kernel
def hash_strings(offsets: Array, data: Array) -> Array:
    """Return a uint64 hash of each string that `offsets` marks in `data`."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        state = np.uint64(_OFFSET_BASIS)
        for position in range(offsets[row], offsets[row + 1]):
            state = _add_byte(state, data[position])
        hashes[row] = _finish(state)
    return hashes


@inlined
def _decode(data: Array, start: int, stop: int) -> tuple[int, int]:
    """The UTF-8 character at `start`, and where the next begins. Nothing is read from `stop` on."""
    first = np.int64(data[start])
    if first < 0xC0:
        return first, start + 1
    length = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    end = min(start + length, stop)
    code_point = first & (0x7F >> length)
    for position in range(start + 1, end):
        code_point = (code_point << 6) | (np.int64(data[position]) & 0x3F)
    return code_point, end


@kernel
def hash_words(offsets: Array, data: Array, roles: Array, hashes: Floats) -> Array:
    """Cut each string into words, and hash them.

    Args:
        offsets: Where each string starts, and where the last one ends.
        data: The strings, in UTF-8.
        roles: For each code point, `SEPARATOR`, `LETTER` and so on. The last also holds for all later ones.
        hashes: A (word, row) array that gets the first words' hashes, of `WORD_BITS`. The rest of it is left alone.

    Returns:
        The number of words in each string, including those for which there was no room.
    """
    counts = np.zeros(len(offsets) - 1, np.int64)
    for row in range(len(counts)):
        position = offsets[row]
        stop = offsets[row + 1]
        words = 0
        word_role = SEPARATOR  # that of the current word's first character
        state = np.uint64(_OFFSET_BASIS)
        while position < stop or word_role != SEPARATOR:
            role = SEPARATOR  # the end of the string ends its last word
            end = stop
            if position < stop:
                code_point, end = _decode(data, position, stop)
                role = roles[min(code_point, len(roles) - 1)]
            continues = role in (MARK, SILENT) or (role == LETTER and word_role == LETTER)
            if not continues:
                if word_role != SEPARATOR:
                    if words < len(hashes):
                        hashes[words, row] = _finish(state) >> np.uint64(64 - WORD_BITS)
                    words += 1
                word_role = role
                state = np.uint64(_OFFSET_BASIS)
            if role != SILENT:
                for index in range(position, end):
                    state = _add_byte(state, data[index])
            position = end
        counts[row] = words
    return counts
