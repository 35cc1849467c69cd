"""Free text as it is stored: its number of words, and then a hash of each of its first words."""

import re
from functools import cache
from unicodedata import category

import numpy as np
import pyarrow as pa

from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, Floats, read_only
from flagfall.kernels.columns.hashing import LETTER, MARK, SEPARATOR, SILENT, SINGLE, hash_words
from flagfall.schema.hashing import spelt, string_buffers

# Scripts that put no space between words. Each character counts as a word, so a pair of words is two characters.
UNSPACED_SCRIPTS = (
    (0x0E00, 0x0FFF),  # Thai, Lao and Tibetan
    (0x1000, 0x109F),  # Burmese
    (0x1780, 0x17FF),  # Khmer
    (0x3040, 0x30FF),  # Japanese kana
    (0x3400, 0x9FFF),  # Chinese characters
)
UNSPACED_CHARACTER = re.compile("|".join(f"[{chr(first)}-{chr(last)}]" for first, last in UNSPACED_SCRIPTS))
FIRST_RARE_IDEOGRAPH = 0x20000  # nearly every character from here on is one
# By Unicode's general category, or its first letter. A character that Python does not know yet is likely an emoji.
CATEGORY_ROLES = {"L": LETTER, "N": LETTER, "M": MARK, "So": SINGLE, "Sc": SINGLE, "Cn": SINGLE}
CHARACTER_ROLES = {"'": SILENT, "’": SILENT, "\N{SOFT HYPHEN}": SILENT, "!": SINGLE, "?": SINGLE}


def word_hashes(batch: Batch, name: str, width: int) -> Floats:
    """The column `name` of `batch` as a (1 + `width`, row) array: its number of words, and then their hashes.

    A missing text is all NaN, and so are the places after a text's last word.
    """
    offsets, data = batch.convert(name, "words", _folded)
    stored = np.full((1 + width, batch.size), np.nan, np.float32)
    counts = hash_words(offsets, data, _character_roles(), stored[1:])
    stored[0] = np.where(np.diff(offsets) > 0, counts, np.nan)
    return read_only(stored)


def word_counts(batch: Batch, name: str) -> Floats:
    """The number of words in each row of the column `name` of `batch`, or NaN for a missing text."""
    return word_hashes(batch, name, 0)[0]


def _folded(column: pa.Array) -> tuple[Array, Array]:
    """The buffers of `column` in lower case, and with one encoding for each accent, ligature and wide letter."""
    import pyarrow.compute as pc

    return string_buffers(pc.utf8_lower(pc.utf8_normalize(spelt(column), "NFKD")))


@cache
def _character_roles() -> Array:
    categories = list(map(category, map(chr, range(FIRST_RARE_IDEOGRAPH + 1))))
    role_of = {
        name: CATEGORY_ROLES.get(name, CATEGORY_ROLES.get(name[0], SEPARATOR)) for name in set(categories)
    }
    roles = np.array([role_of[name] for name in categories], np.int64)
    for first, last in UNSPACED_SCRIPTS:
        script = roles[first : last + 1]
        script[script == LETTER] = SINGLE
    roles[FIRST_RARE_IDEOGRAPH] = SINGLE
    for character, role in CHARACTER_ROLES.items():
        roles[ord(character)] = role
    return read_only(roles)
