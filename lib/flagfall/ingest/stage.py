"""The ingest stage: one pass from the input files to `data.zarr`."""

import shutil
from collections import Counter
from collections.abc import Callable
from math import ceil
from pathlib import Path

import numpy as np

from flagfall.dataset.statistics import merge_notes
from flagfall.dataset.stored import BlockArrays, Manifest, write_small_arrays
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.ingest.destination import Destination
from flagfall.ingest.task import IngestTask, PartitionStats
from flagfall.inputs.config import DataSettings
from flagfall.inputs.partitions import Partition
from flagfall.inputs.passes import reduce_partitions
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.schema.features import Schema
from flagfall.schema.inference import infer_schema
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray
from flagfall.store.files import is_local, remove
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
    with_encoders: bool = False,
) -> None:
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
        with_encoders: Whether the model can use free text, and categories with too many levels to list.
    """

    def attempt() -> None:
        row_filter = RowFilter.of(data, source)
        schema = infer_schema(source, data, row_filter, carried, engine, listener, with_encoders)
        row_filter = row_filter.for_features(schema.input_names, data)
        parts = work_for("parts", digest(fingerprint, schema, source.column_types.readings))
        _store(source, schema, row_filter, fingerprint, path, parts, engine, listener)

    source.with_settled_types(attempt, engine, listener)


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
) -> None:
    names = list(dict.fromkeys([feature.name for feature in schema.stored] + row_filter.columns))
    absent_column_notes = source.require(names)
    partitions = source.partitions(names)
    if not partitions:
        require_rows(source, 0, {})
    row_counts = [partition.exact_rows() for partition in partitions]
    dtype = _stored_dtype(schema, partitions)
    capacity = _block_capacity(schema.stored_width, row_counts)
    arrays = BlockArrays.at(path, dtype, schema.stored_width, capacity)
    if is_local(parts) and not parts.exists():
        _check_disk_space(arrays.features, parts.parent, partitions)

    destination = Destination.prepare(arrays, parts, row_counts)
    task = IngestTask(schema, row_filter, destination, source.training_partitions)
    finished = task.finished_partitions()
    stats = reduce_partitions(
        "ingest", task, PartitionStats.merge, partitions, engine, listener, finished=finished
    )

    manifest = Manifest(
        fingerprint,
        schema,
        dtype,
        capacity,
        files=[table.file for table in source.tables],
        file_rows=_rows_by_file(source, partitions, stats),
        plan=source.plan,
        training_partitions=source.training_partitions,
        partition_blocks=stats.partition_blocks,
        dropped=dict(zip(row_filter.reasons, stats.dropped, strict=True)),
        notes=[
            *source.notes,
            *absent_column_notes,
            *merge_notes(schema.stored),
            *stats.unfamiliar.notes(schema.targets, "test row"),
        ],
    )
    require_rows(source, sum(manifest.file_rows), manifest.dropped)
    destination.finish(stats.partition_blocks, engine)
    write_small_arrays(
        path, schema, stats.rows, stats.source_rows, np.frombuffer(stats.offsets), stats.moments
    )
    chunked.write_group(path, manifest)
    remove(parts)


def _stored_dtype(schema: Schema, partitions: list[Partition]) -> str:
    """Exact coefficients need float64. On large input, speed matters more and the rounding averages out."""
    values = sum(partition.rows for partition in partitions) * schema.stored_width
    if schema.targets and values <= MAX_VALUES_PRECISE and not schema.image_shape:
        return "float64"
    return "float32"


def _block_capacity(width: int, row_counts: list[int | None]) -> int:
    """Source rows in a block: a power of two, so that whole batches fill it. The counts are by partition."""
    slots = BLOCK_VALUES // width
    if slots < WIDE_SLOTS:
        slots = min(WIDE_SLOTS, MAX_BLOCK_VALUES // width)
    slots = max(min(slots, MAX_SLOTS), MIN_IMAGE_SLOTS)
    full = 1 << (slots.bit_length() - 1)  # rounded down

    # The blocks decide a random split, so they must not follow an estimate that differs by format.
    longest = max((full if rows is None else rows for rows in row_counts), default=1)
    enough = 1 << (longest - 1).bit_length()  # rounded up
    return min(full, max(MIN_SLOTS, enough))


def _check_disk_space(features: BlockArray, work_folder: Path, partitions: list[Partition]) -> None:
    _, capacity = features.block_shape
    blocks = sum(ceil(partition.rows / capacity) for partition in partitions)
    needed = features.chunk_bytes * blocks
    free = shutil.disk_usage(work_folder).free
    if needed > free:
        raise UserError(
            f"The features need {needed / 1e6:,.0f} MB in {work_folder.parent}, but its disk has "
            f"{free / 1e6:,.0f} MB free. Free some space, or choose another --out."
        )


def _rows_by_file(source: Input, partitions: list[Partition], stats: PartitionStats) -> list[int]:
    by_path: Counter[str] = Counter()
    fragments = [fragment for partition in partitions for fragment in partition.fragments]
    for fragment, rows in zip(fragments, stats.fragment_rows, strict=True):
        by_path[fragment.table.file.path] += rows
    return [by_path[table.file.path] for table in source.tables]
