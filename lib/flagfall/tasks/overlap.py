"""Look for test rows that the model has in effect seen: copies of training rows, and rows of the same customer.

The keys of a sample of the test rows are looked for among all training rows, in one pass over a few columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_rows
from flagfall.dataset.splits import is_ordered
from flagfall.dataset.stored import Dataset
from flagfall.dataset.stored_blocks import SelectedRows
from flagfall.dataset.subsets import Subset
from flagfall.events import ignore
from flagfall.inputs.config import DataSettings
from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.columns.row_keys import find_keys, hash_rows, hash_table
from flagfall.schema.features import Schema
from flagfall.schema.identifiers import MIN_VALUES, is_named_as_identifier
from flagfall.store.chunked import BlockArray

SAMPLED_BLOCKS = 16
SAMPLED_ROWS = 5000
SAMPLED_VALUES = 1 << 20
SLOTS_PER_KEY = 16  # nearly all rows match no key, and should find that out at their first slot
MAX_COLUMNS = 4096  # wider rows, such as large images, are not compared
MAX_IDENTIFIERS = 4
MIN_ROWS = 3
MIN_SHARE = 0.01  # of the test rows
TIMES_CHANCE = 2  # repeats are reported if there are this many times those that chance would give
CELL_ROUNDINGS = 1024  # a cell's width, in rounding errors of a value one standard deviation from its offset
CELL_PHASE = 0.381966  # far from any simple fraction, so that round values do not lie on the cells' edges
SCREENED_SHARE = 0.02  # of the training rows: about so many pass the screen, and have all columns compared
SECONDS_PER_ROW = 1e-8  # for each search


@dataclass(frozen=True)
class _RowKeys:
    """Hashes some stored columns of each row.

    Each chunk rounds a number in its own way, so numbers are compared by the narrow cell that they lie in.
    """

    columns: Array
    centres: Doubles
    widths: Doubles  # of the cells

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Of every stored column of `dataset`."""
        widths = np.sqrt(dataset.moments.variance()) * np.finfo(dataset.manifest.dtype).eps * CELL_ROUNDINGS
        widths[widths == 0] = 1
        centres = dataset.moments.mean.copy()
        for feature, slot in dataset.manifest.schema.slots():
            if feature.kind == "categorical":
                widths[slot] = 1
                centres[slot] = 0
        return cls(np.arange(len(widths)), centres, widths)

    def only(self, which: slice | Array) -> "_RowKeys":
        """Of only some of its columns."""
        return _RowKeys(self.columns[which], self.centres[which], self.widths[which])

    def keys(self, values: Array, offsets: Doubles, rows: Array) -> Array:
        """A 64-bit key for each of the `rows` of a chunk's `values`, which have these `offsets`."""
        shifts = offsets[self.columns] - self.centres + CELL_PHASE * self.widths
        return hash_rows(read_only(values), rows, self.columns, shifts, 1 / self.widths)

    def keys_of(self, block: Block) -> Array:
        """A key for each row of `block`."""
        return self.keys(block.values, block.offsets, np.arange(block.size, dtype=np.uint32))


class _Search(NamedTuple):
    """Looks for the sampled test rows' keys among training rows."""

    row_keys: _RowKeys
    wanted: Array
    screen: "_Search | None" = None  # on a few columns, so that most rows' other columns need not be read

    def found(self, values: Array, offsets: Doubles, rows: Array) -> Array:
        """Which of the `wanted` keys are among those of the `rows`. See `_RowKeys.keys`."""
        if self.screen:
            rows = rows[self.screen.matches(values, offsets, rows) >= 0]
        is_found = np.zeros(len(self.wanted) + 1, bool)  # the last is for rows that match none
        is_found[self.matches(values, offsets, rows)] = True
        return is_found[self._find(self.wanted)]  # a key can be wanted more than once

    def matches(self, values: Array, offsets: Doubles, rows: Array) -> Array:
        """The index in `wanted` of the key of each of the `rows`, or -1. See `_RowKeys.keys`."""
        return self._find(self.row_keys.keys(values, offsets, rows))

    def _find(self, keys: Array) -> Array:
        wanted = read_only(self.wanted)
        return find_keys(wanted, read_only(hash_table(wanted, SLOTS_PER_KEY)), read_only(keys))


def overlap_notes(problem: Problem, test: Subset) -> list[str]:
    """Notes on the `test` rows that repeat one of `problem`'s training rows, or share an identifier with one."""
    if not test.size or test.dataset.manifest.schema.stored_width > MAX_COLUMNS:
        return []
    schema = test.dataset.manifest.schema
    row_keys = _RowKeys.of(test.dataset)
    test_sample = _sample(problem, test)
    training_sample = _sample(problem, problem.rows)

    identifiers = _identifiers(schema, problem.data, row_keys, training_sample)
    searches = [_Search(keys, keys.keys_of(test_sample)) for keys in identifiers.values()]
    feature_keys = row_keys.only(slice(schema.target_columns.start))
    match_chances = _match_chances(schema, feature_keys, training_sample)
    # As if the columns were independent.
    chance_share = -np.expm1(-problem.rows.size * match_chances.prod())
    if TIMES_CHANCE * chance_share < 1:  # or else repeats could tell nothing
        searches.append(_copy_search(feature_keys, match_chances, test_sample))
    if not searches:
        return []
    found = _search_training_rows(problem, searches)

    notes = []
    if len(found) > len(identifiers) and _is_notable(found[-1], TIMES_CHANCE * chance_share):
        notes.append(_copies_note(_how_many(found[-1], test)))
    for (name, keys), is_found in zip(identifiers.items(), found, strict=False):
        is_shared = is_found & ~np.isnan(test_sample.stored(keys.columns[0]))
        if _is_notable(is_shared):
            notes.append(_identifier_note(name, _how_many(is_shared, test), problem.data))
    return notes


def _sample(problem: Problem, rows: Subset) -> Block:
    """From chunks that are spread evenly over `rows`."""
    chunks = [selected for selected in rows.chunks if selected.size]
    step = -(-len(chunks) // SAMPLED_BLOCKS)
    matrix = replace(problem.matrix_of(replace(rows, chunks=chunks[::step])), listener=ignore)
    size = min(SAMPLED_ROWS, SAMPLED_VALUES // rows.dataset.manifest.schema.stored_width)
    return sample_rows(matrix.on(matrix.engine.host), size, problem.seed)


def _identifiers(
    schema: Schema, data: DataSettings, row_keys: _RowKeys, sample: Block
) -> dict[str, _RowKeys]:
    """The keys of the stored columns to check, by name. With `group_by`, the user has said which one matters."""
    identifiers = {}
    for feature, slot in schema.slots():
        is_carried_hash = feature.hashed and slot.start >= schema.target_columns.stop
        if data.group_by:
            if data.test_input and slot.start == schema.group_column:
                return {feature.name: row_keys.only(slot)}
        elif is_carried_hash:
            identifiers[feature.name] = row_keys.only(slot)
        elif feature.kind == "categorical" and slot.start < schema.target_columns.start:
            has_many_values = len(np.unique(sample.stored(slot.start))) >= MIN_VALUES
            if has_many_values and is_named_as_identifier(feature.name):
                identifiers[feature.name] = row_keys.only(slot)
    return dict(list(identifiers.items())[:MAX_IDENTIFIERS])


def _match_chances(schema: Schema, row_keys: _RowKeys, sample: Block) -> Doubles:
    """For each column, the chance that two rows have the same value, estimated from the pairs in `sample`."""
    pairs = max(sample.size * (sample.size - 1), 1)
    chances = []
    for column in row_keys.columns:
        keys = row_keys.only(slice(column, column + 1)).keys_of(sample)
        _, counts = np.unique(keys, return_counts=True)
        chances.append(counts @ (counts - 1) / pairs)
    by_column = np.array(chances)
    # The parts of a date, or of a hash, follow from each other, so only the most varied counts.
    for feature, slot in list(schema.slots())[: len(schema.inputs)]:
        if feature.kind in ("date", "categorical"):
            parts = by_column[slot]
            parts[np.arange(len(parts)) != parts.argmin()] = 1
    return by_column


def _copy_search(feature_keys: _RowKeys, match_chances: Doubles, test_sample: Block) -> _Search:
    """It screens on the fewest columns that few training rows should share with a sampled test row."""
    most_varied_first = np.argsort(match_chances, kind="stable")
    passing_shares = test_sample.size * np.cumprod(match_chances[most_varied_first])
    count = 1 + np.count_nonzero(passing_shares > SCREENED_SHARE)
    screen = None
    if count < len(match_chances):
        screen_keys = feature_keys.only(most_varied_first[:count])
        screen = _Search(screen_keys, screen_keys.keys_of(test_sample))
    return _Search(feature_keys, feature_keys.keys_of(test_sample), screen)


def _search_training_rows(problem: Problem, searches: list[_Search]) -> Array:
    """A (search, sampled test row) array of whether some training row has its key."""
    dataset = problem.rows.dataset
    # Each chunk goes with its own offsets, so that no task carries those of all.
    chunks = [
        (selected, dataset.offsets.of_block(selected.chunk))
        for selected in problem.rows.chunks
        if selected.size
    ]
    search = partial(_search_chunk, dataset.arrays.features, searches)
    seconds = problem.rows.size * SECONDS_PER_ROW * len(searches)
    engine = problem.matrix.engine.host
    return engine.reduce("evaluate", search, np.logical_or, chunks, seconds, pinned=dataset.is_cached)


def _search_chunk(
    array: BlockArray, searches: Sequence[_Search], chunk: tuple[SelectedRows, Doubles]
) -> Array:
    selected, offsets = chunk
    values = array.read(selected.chunk)
    rows = selected.rows(values)
    return np.array([search.found(values, offsets, rows) for search in searches])


def _is_notable(is_found: Array, min_share: float = 0) -> bool:
    return bool(is_found.sum() >= MIN_ROWS and is_found.mean() >= max(min_share, MIN_SHARE))


def _how_many(is_found: Array, test: Subset) -> str:
    if len(is_found) == test.size:
        return f"{is_found.sum():,} of the {test.size:,} test rows ({is_found.mean():.0%})"
    return f"About {is_found.mean():.0%} of the test rows, judging by {len(is_found):,} of them,"


def _copies_note(how_many: str) -> str:
    return (
        f"{how_many} repeat the features of a training row. If they are duplicates, and not separate cases that "
        "happen to agree, the test score is too good: remove them, or keep them together with data.group_by."
    )


def _identifier_note(name: str, how_many: str, data: DataSettings) -> str:
    if data.test_input:
        remedy = "give test rows that have other values"
    elif is_ordered(data):
        remedy = f'set data.group_by = "{name}" in place of the ordered split'
    else:
        remedy = f'set data.group_by = "{name}"'
    return (
        f"{how_many} share their {name} with a training row, so the test score may be too good for a new {name}. "
        f"To measure that, {remedy}."
    )
