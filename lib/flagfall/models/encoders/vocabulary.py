"""The terms of a text column, and its rows as sublinear TF-IDF. A term is a word, or a pair of neighbouring words."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.kernels.arrays import Array, Floats
from flagfall.kernels.columns.hashing import WORD_BITS
from flagfall.models.encoders.level_sums import LevelSums
from flagfall.models.encoders.levels import commonest

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_TERMS_COUNTED = 1 << 20  # at once. A merge forgets the rarest of any more.
MIN_ROWS_PER_TERM = 2  # a term of one row can tell no other row anything
NANOSECONDS_PER_WORD = 150
NO_TERM = -1


class TermCounts(NamedTuple):
    """What some rows of a text column hold."""

    terms: LevelSums  # the rows that have each term
    words: int  # stored, in all
    cut_rows: int  # that have more words than are stored

    @classmethod
    def of(cls, matrix: Matrix, slot: slice, name: str) -> "TermCounts":
        """Count in one pass over `matrix`, for the column `name`, which is stored in `slot`."""
        width = slot.stop - slot.start
        return matrix.reduce(
            "encode",
            partial(_block_counts, slot),
            _merge_counts,
            NANOSECONDS_PER_WORD * width,
            detail=f"{name}, words",
            result_bytes=16 * min(MAX_TERMS_COUNTED, matrix.size * width),
        )


class Vocabulary(NamedTuple):
    """The terms that a text model knows."""

    keys: Array  # ascending
    idf: Floats  # each one's inverse document frequency

    @classmethod
    def of(cls, counts: TermCounts, rows: int, limit: int) -> Self:
        """At most `limit` of the commonest terms in `counts`, which are of so many `rows`."""
        terms = commonest(counts.terms, limit)
        frequencies = terms.sums.ravel()
        is_kept = frequencies >= MIN_ROWS_PER_TERM
        idf = 1 + np.log((1 + rows) / (1 + frequencies[is_kept]))
        return cls(terms.keys[is_kept], idf.astype(np.float32))

    def tf_idf(self, block: Block, slot: slice) -> "csr_array":
        """A (row, term) matrix of the texts that `block` stores in `slot`. A row's length is 1, or 0 with no term."""
        from scipy.sparse import csr_array

        rows, keys = _terms(block, slot)
        # Searching in order is several times faster than at random, which pays for the sort.
        distinct, occurrences = np.unique(keys, return_inverse=True)
        places = np.searchsorted(self.keys, distinct)
        is_known = np.append(self.keys, NO_TERM)[places] == distinct
        known = is_known[occurrences]
        coordinates = (rows[known].astype(np.int32), places[occurrences[known]].astype(np.int32))
        ones = np.ones(np.count_nonzero(known), np.float32)
        matrix = csr_array((ones, coordinates), shape=(block.size, len(self.keys)))  # it adds up repeats

        matrix.data = (1 + np.log(matrix.data)) * self.idf[matrix.indices]
        entry_rows = np.repeat(np.arange(block.size), np.diff(matrix.indptr))
        lengths = np.sqrt(np.bincount(entry_rows, matrix.data**2, block.size))
        matrix.data /= lengths[entry_rows]
        return matrix


def _terms(block: Block, slot: slice) -> tuple[Array, Array]:
    """The row and the key of each occurrence of a term. A pair's key is its two words' hashes side by side."""
    stored = block.values[slot, : block.size][1:].T  # hashes have no offset
    rows, positions = np.nonzero(~np.isnan(stored))
    words = stored[rows, positions].astype(np.int64)
    seconds = np.flatnonzero(positions)
    pairs = (words[seconds - 1] + 1) << WORD_BITS | words[seconds]
    return np.concatenate([rows, rows[seconds]]), np.concatenate([words, pairs])


def _block_counts(slot: slice, block: Block) -> TermCounts:
    rows, keys = _terms(block, slot)
    distinct, occurrences = np.unique(keys, return_inverse=True)
    cells = np.sort(occurrences * block.size + rows)
    is_first_in_row = np.diff(cells, prepend=-1) > 0
    frequencies = np.bincount(cells[is_first_in_row] // block.size, minlength=len(distinct))
    terms = LevelSums(distinct, frequencies.astype(float).reshape(-1, 1, 1))

    lengths = np.nan_to_num(block.stored(slot.start))
    max_words = slot.stop - slot.start - 1
    return TermCounts(terms, int(lengths.clip(max=max_words).sum()), int((lengths > max_words).sum()))


def _merge_counts(left: TermCounts, right: TermCounts) -> TermCounts:
    terms = commonest(left.terms.merge(right.terms), MAX_TERMS_COUNTED)
    return TermCounts(terms, left.words + right.words, left.cut_rows + right.cut_rows)
