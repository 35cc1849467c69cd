"""The ingest stage: one pass from the input files to `data.zarr`."""

import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from flagfall.dataset.offsets import Offsets, columns_with_offsets
from flagfall.dataset.statistics import merge_notes
from flagfall.dataset.stored import BlockArrays, Dataset, Manifest
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.ingest.packing import Packer, PartitionStats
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

BLOCK_VALUES = 1 << 20
MAX_VALUES_PRECISE = 1 << 25
MIN_SLOTS, MAX_SLOTS = 1 << 6, 1 << 18
MIN_WIDE_SLOTS = 8  # for large images. A block has a bit for each row, in whole bytes.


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
    """`work_for` gives the folder for a purpose and a fingerprint that a killed run finds again."""

    def attempt() -> Dataset:
        row_filter = RowFilter.of(data, source)
        schema = infer_schema(source, data, row_filter, carried, engine, listener)
        parts = work_for("parts", digest(fingerprint, schema, source.column_types.readings))
        return _store(
            source,
            schema,
            row_filter.for_features(schema.input_names, data),
            fingerprint,
            path,
            parts,
            engine,
            listener,
        )

    return source.with_settled_types(attempt, engine, listener)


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
    notes, partitions = source.require(names), source.partitions(names)
    width = schema.stored_width
    # Exact coefficients need float64. On large input, speed matters more and the rounding averages out.
    small = sum(partition.rows for partition in partitions) * width <= MAX_VALUES_PRECISE
    dtype = "float64" if schema.targets and small and not schema.image_shape else "float32"
    packer = Packer(
        schema, row_filter, dtype, _capacity(width, partitions), parts, source.training_partitions
    )
    if is_local(parts) and not parts.exists():
        _check_room(parts, packer.capacity * width * np.dtype(dtype).itemsize, packer.capacity, partitions)
    receipts = []
    moments = Moments.empty(width)
    for receipt in read_partitions("ingest", packer, partitions, engine, listener):
        moments = moments.merge(receipt.take_moments())
        receipts.append(receipt)
    dropped = np.sum([[0] * len(row_filter.reasons), *(receipt.dropped for receipt in receipts)], axis=0)
    file_rows: Counter[str] = Counter()
    for partition, receipt in zip(partitions, receipts, strict=True):
        for fragment, rows in zip(partition.fragments, receipt.fragment_rows, strict=True):
            file_rows[fragment.table.file.path] += rows
    unfamiliar = Unfamiliar()
    for receipt in receipts:
        unfamiliar.merge(receipt.unfamiliar)
    notes += merge_notes(schema.stored) + unfamiliar.notes(schema.targets, "test row")
    manifest = Manifest(
        fingerprint,
        schema,
        dtype,
        packer.capacity,
        files=[table.file for table in source.tables],
        file_rows=[file_rows[table.file.path] for table in source.tables],
        plan=source.plan,
        training_partitions=source.training_partitions,
        partition_blocks=[len(receipt.rows) for receipt in receipts],
        dropped=dict(zip(row_filter.reasons, dropped.tolist(), strict=True)),
        notes=[*source.notes, *notes],
    )
    require_rows(source, sum(manifest.file_rows), manifest.dropped)
    _assemble(path, packer, receipts, moments)
    chunked.write_group(path, manifest)
    remove(parts)
    return Dataset(path)


def require_rows(source: Input, read: int, dropped: dict[str, int]) -> None:
    if not read:
        raise UserError(f"There are no rows in {source.label}. Give an input that has some.")
    if read == sum(dropped.values()):
        causes = "; ".join(f"{count:,} by {reason!r}" for reason, count in dropped.items() if count)
        raise UserError(
            f"No rows are left of the {read:,} in {source.label}. Dropped: {causes}. "
            "Loosen data.keep or data.missing, or check the input."
        )


def _capacity(width: int, partitions: list[Partition]) -> int:
    """Source rows in a block: a power of two, so that whole batches fill it."""
    wanted = min(max(BLOCK_VALUES // width, min(4096, 4 * BLOCK_VALUES // width)), MAX_SLOTS)
    full = 1 << max(wanted, MIN_WIDE_SLOTS).bit_length() - 1
    # The blocks decide a random split, so they must not follow an estimate that differs by format.
    counts = [partition.exact_rows() for partition in partitions]
    largest = max((full if count is None else count for count in counts), default=1)
    return min(full, max(MIN_SLOTS, 1 << (largest - 1).bit_length()))


def _check_room(parts: Path, block_bytes: int, capacity: int, partitions: list[Partition]) -> None:
    needed = block_bytes * sum(-(-partition.rows // capacity) for partition in partitions)
    free = shutil.disk_usage(parts.parent).free
    if needed > free:
        raise UserError(
            f"The features need {needed / 1e6:,.0f} MB in {parts.parent.parent}, but its disk has "
            f"{free / 1e6:,.0f} MB free. Free some space, or choose another --out."
        )


def _assemble(path: Path, packer: Packer, receipts: list[PartitionStats], moments: Moments) -> None:
    names = packer.schema.stored_names
    blocks = [
        (partition, block) for partition, each in enumerate(receipts) for block in range(len(each.rows))
    ]
    remove(path)
    arrays = BlockArrays.at(path, packer.dtype, len(names), packer.capacity)
    arrays.features.declare(len(blocks), ["block", "feature", "slot"], "NaN")
    arrays.kept.declare(len(blocks), ["block", "source_byte"])
    try:
        link_all(
            (part.chunk_path(block), whole.chunk_path(index))
            for index, (partition, block) in enumerate(blocks)
            for part, whole in zip(packer.arrays(partition), arrays, strict=True)
        )
    except FileNotFoundError as error:
        raise UserError(
            f"A chunk under {packer.folder} is missing. Run the job again to rebuild it."
        ) from error
    for name in ("rows", "source_rows"):
        counts = np.array([count for receipt in receipts for count in getattr(receipt, name)])
        chunked.write_small(path / name, counts, ["block"])
    offsets = np.array([each for receipt in receipts for each in receipt.offsets])
    Offsets(len(names), columns_with_offsets(packer.schema), offsets).write(path / "offset")
    chunked.write_small(path / "moments", np.array(moments), ["moment", "feature"])
    chunked.write_names(path / "moment", Moments._fields)
    chunked.write_names(path / "feature", names)
