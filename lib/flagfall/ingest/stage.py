"""The ingest stage: one pass from the input files to `data.zarr`."""

import shutil
from collections import Counter
from collections.abc import Callable
from math import ceil
from pathlib import Path

import numpy as np

from flagfall.dataset.offsets import Offsets, columns_with_offsets
from flagfall.dataset.statistics import merge_notes
from flagfall.dataset.stored import BlockArrays, Dataset, Manifest
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.ingest.task import IngestTask, PartitionStats
from flagfall.inputs.config import DataSettings
from flagfall.inputs.partitions import Partition, read_partitions
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.features import Schema
from flagfall.schema.inference import infer_schema
from flagfall.schema.unfamiliar import Unfamiliar
from flagfall.store import chunked
from flagfall.store.files import is_local, link_all, remove
from flagfall.store.fingerprints import fingerprint as digest

MAX_VALUES_PRECISE = 1 << 25  # up to this many values are stored as float64

# A block's size. It has a slot for each source row.
BLOCK_VALUES = 1 << 20
MAX_BLOCK_VALUES = 4 * BLOCK_VALUES  # a wide block may grow to this, to have WIDE_SLOTS
WIDE_SLOTS = 4096
MIN_SLOTS = 1 << 6
MAX_SLOTS = 1 << 18
MIN_IMAGE_SLOTS = 8  # for large images. A block has a bit for each row, in whole bytes.


def ingest(
    source: Input,
    data: DataSettings,
    carried: list[str],
    *,
    fingerprint: str,
    path: Path,
    work_for: Callable[[str, str], Path],
    engine: Engine,
    listener: Listener,
) -> Dataset:
    """Infer the input's schema, and store the rows that the job keeps.

    Args:
        source: The input.
        data: The job's `[data]` table.
        carried: Columns to store for the report or the split, though no model reads them.
        fingerprint: Identifies the input and the settings, so that a later run can reuse the result.
        path: Where `data.zarr` goes.
        work_for: From a purpose and a fingerprint, gives a folder that a killed run finds again.
        engine: Runs the passes.
        listener: Is told of their progress.

    Returns:
        The stored dataset.
    """

    def attempt() -> Dataset:
        row_filter = RowFilter.of(data, source)
        schema = infer_schema(source, data, row_filter, carried, engine, listener)
        row_filter = row_filter.for_features(schema.input_names, data)
        parts = work_for("parts", digest(fingerprint, schema, source.column_types.readings))
        return _store(source, schema, row_filter, fingerprint, path, parts, engine, listener)

    return source.with_settled_types(attempt, engine, listener)


def require_rows(source: Input, read: int, dropped: dict[str, int]) -> None:
    """Raise a UserError if, of the `read` rows of `source`, none is left after those `dropped` by each reason."""
    if not read:
        raise UserError(f"There are no rows in {source.label}. Give an input that has some.")
    if read == sum(dropped.values()):
        causes = "; ".join(f"{count:,} by {reason!r}" for reason, count in dropped.items() if count)
        raise UserError(
            f"No rows are left of the {read:,} in {source.label}. Dropped: {causes}. "
            "Loosen data.keep or data.missing, or check the input."
        )


def _store(
    source: Input,
    schema: Schema,
    row_filter: RowFilter,
    fingerprint: str,
    path: Path,
    parts: Path,
    engine: Engine,
    listener: Listener,
) -> Dataset:
    """Tasks write their chunks under `parts`, because their numbers are known only when all have ended."""
    names = list(dict.fromkeys([feature.name for feature in schema.stored] + row_filter.columns))
    absent_column_notes = source.require(names)
    partitions = source.partitions(names)
    dtype = _stored_dtype(schema, partitions)
    capacity = _block_capacity(schema.stored_width, partitions)
    task = IngestTask(schema, row_filter, dtype, capacity, parts, source.training_partitions)
    if is_local(parts) and not parts.exists():
        _check_disk_space(task, partitions)

    all_stats = []
    moments = Moments.empty(schema.stored_width)
    for stats in read_partitions("ingest", task, partitions, engine, listener):
        moments = moments.merge(stats.take_moments())
        all_stats.append(stats)

    manifest = Manifest(
        fingerprint,
        schema,
        dtype,
        capacity,
        files=[table.file for table in source.tables],
        file_rows=_rows_by_file(source, partitions, all_stats),
        plan=source.plan,
        training_partitions=source.training_partitions,
        partition_blocks=[len(stats.rows) for stats in all_stats],
        dropped=_dropped_by_reason(row_filter, all_stats),
        notes=[*source.notes, *absent_column_notes, *_value_notes(schema, all_stats)],
    )
    require_rows(source, sum(manifest.file_rows), manifest.dropped)
    remove(path)
    _link_chunks(path, task, all_stats)
    _write_small_arrays(path, schema, all_stats, moments)
    chunked.write_group(path, manifest)
    remove(parts)
    return Dataset(path)


def _stored_dtype(schema: Schema, partitions: list[Partition]) -> str:
    """Exact coefficients need float64. On large input, speed matters more and the rounding averages out."""
    values = sum(partition.rows for partition in partitions) * schema.stored_width
    if schema.targets and values <= MAX_VALUES_PRECISE and not schema.image_shape:
        return "float64"
    return "float32"


def _block_capacity(width: int, partitions: list[Partition]) -> int:
    """Source rows in a block: a power of two, so that whole batches fill it."""
    slots = BLOCK_VALUES // width
    if slots < WIDE_SLOTS:
        slots = min(WIDE_SLOTS, MAX_BLOCK_VALUES // width)
    slots = max(min(slots, MAX_SLOTS), MIN_IMAGE_SLOTS)
    full = 1 << (slots.bit_length() - 1)  # rounded down

    # The blocks decide a random split, so they must not follow an estimate that differs by format.
    row_counts = [partition.exact_rows() for partition in partitions]
    longest = max((full if rows is None else rows for rows in row_counts), default=1)
    enough = 1 << (longest - 1).bit_length()  # rounded up
    return min(full, max(MIN_SLOTS, enough))


def _check_disk_space(task: IngestTask, partitions: list[Partition]) -> None:
    block_bytes = task.capacity * task.schema.stored_width * np.dtype(task.dtype).itemsize
    blocks = sum(ceil(partition.rows / task.capacity) for partition in partitions)
    needed = block_bytes * blocks
    work_folder = task.folder.parent
    free = shutil.disk_usage(work_folder).free
    if needed > free:
        raise UserError(
            f"The features need {needed / 1e6:,.0f} MB in {work_folder.parent}, but its disk has "
            f"{free / 1e6:,.0f} MB free. Free some space, or choose another --out."
        )


def _rows_by_file(source: Input, partitions: list[Partition], all_stats: list[PartitionStats]) -> list[int]:
    by_path: Counter[str] = Counter()
    for partition, stats in zip(partitions, all_stats, strict=True):
        for fragment, rows in zip(partition.fragments, stats.fragment_rows, strict=True):
            by_path[fragment.table.file.path] += rows
    return [by_path[table.file.path] for table in source.tables]


def _dropped_by_reason(row_filter: RowFilter, all_stats: list[PartitionStats]) -> dict[str, int]:
    return {
        reason: sum(stats.dropped[index] for stats in all_stats)
        for index, reason in enumerate(row_filter.reasons)
    }


def _value_notes(schema: Schema, all_stats: list[PartitionStats]) -> list[str]:
    """Notes on the spellings that were merged, and on test values that training gives no ground for."""
    unfamiliar = Unfamiliar()
    for stats in all_stats:
        unfamiliar.merge(stats.unfamiliar)
    return merge_notes(schema.stored) + unfamiliar.notes(schema.targets, "test row")


def _link_chunks(path: Path, task: IngestTask, all_stats: list[PartitionStats]) -> None:
    """Number the partitions' blocks in one sequence, and link their chunks into the arrays at `path`."""
    arrays = BlockArrays.at(path, task.dtype, task.schema.stored_width, task.capacity)
    links = []
    blocks = 0
    for partition, stats in enumerate(all_stats):
        for part, whole in zip(task.arrays(partition), arrays, strict=True):
            links += [
                (part.chunk_path(block), whole.chunk_path(blocks + block)) for block in range(len(stats.rows))
            ]
        blocks += len(stats.rows)
    arrays.features.declare(blocks, ["block", "feature", "slot"], "NaN")
    arrays.kept.declare(blocks, ["block", "source_byte"])
    try:
        link_all(links)
    except FileNotFoundError as error:
        raise UserError(
            f"A chunk under {task.folder} is missing. Run the job again to rebuild it."
        ) from error


def _write_small_arrays(
    path: Path, schema: Schema, all_stats: list[PartitionStats], moments: Moments
) -> None:
    rows = [count for stats in all_stats for count in stats.rows]
    source_rows = [count for stats in all_stats for count in stats.source_rows]
    offsets = [of_block for stats in all_stats for of_block in stats.offsets]
    chunked.write_small(path / "rows", np.array(rows), ["block"])
    chunked.write_small(path / "source_rows", np.array(source_rows), ["block"])
    Offsets(schema.stored_width, columns_with_offsets(schema), np.array(offsets)).write(path / "offset")
    chunked.write_small(path / "moments", np.array(moments), ["moment", "feature"])
    chunked.write_names(path / "moment", Moments._fields)
    chunked.write_names(path / "feature", schema.stored_names)
