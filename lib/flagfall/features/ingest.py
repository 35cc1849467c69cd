"""The ingest stage: one pass from the input files to `data.zarr`."""

import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.features.dataset import BlockArrays, Dataset, Manifest
from flagfall.features.inference import infer_schema
from flagfall.features.offsets import Offsets, columns_with_offsets
from flagfall.features.packing import Packer, Receipt
from flagfall.features.schema import Schema
from flagfall.features.screen import Screen
from flagfall.features.settings import DataSettings
from flagfall.features.statistics import merge_notes
from flagfall.features.unfamiliar import Unfamiliar
from flagfall.kernels.moments import Moments
from flagfall.sources.plan import Input
from flagfall.sources.portions import Portion, read_portions
from flagfall.store import chunked
from flagfall.store.files import is_local, link_all, remove
from flagfall.store.fingerprints import fingerprint as digest

BLOCK_VALUES = 1 << 20
MOST_VALUES_PRECISE = 1 << 25
FEWEST_SLOTS, MOST_SLOTS = 1 << 6, 1 << 18
FEWEST_WIDE_SLOTS = 8  # for large images. A block has a bit for each row, in whole bytes.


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
        screen = Screen.of(data, source)
        schema = infer_schema(source, data, screen, carried, engine, listener)
        parts = work_for("parts", digest(fingerprint, schema, source.column_types.readings))
        return _store(
            source, schema, screen.for_schema(schema, data), fingerprint, path, parts, engine, listener
        )

    return source.with_settled_types(attempt, engine, listener)


def _store(
    source: Input,
    schema: Schema,
    screen: Screen,
    fingerprint: str,
    path: Path,
    parts: Path,
    engine: Engine,
    listener: Listener,
) -> Dataset:
    """Tasks write their chunks under `parts`, because their numbers are known only when all have ended."""
    names = list(dict.fromkeys([feature.name for feature in schema.stored] + screen.columns))
    notes, portions = source.require(names), source.portions(names)
    width = schema.stored_width
    # Exact coefficients need float64. On large input, speed matters more and the rounding averages out.
    small = sum(portion.rows for portion in portions) * width <= MOST_VALUES_PRECISE
    dtype = "float64" if schema.targets and small and not schema.image_shape else "float32"
    packer = Packer(schema, screen, dtype, _capacity(width, portions), parts, source.training_portions)
    if is_local(parts) and not parts.exists():
        _check_room(parts, packer.capacity * width * np.dtype(dtype).itemsize, packer.capacity, portions)
    receipts = []
    moments = Moments.empty(width)
    for receipt in read_portions("ingest", packer, portions, engine, listener):
        moments = moments.merge(receipt.take_moments())
        receipts.append(receipt)
    dropped = np.sum([[0] * len(screen.reasons), *(receipt.dropped for receipt in receipts)], axis=0)
    file_rows: Counter[str] = Counter()
    for portion, receipt in zip(portions, receipts, strict=True):
        for piece, rows in zip(portion.pieces, receipt.piece_rows, strict=True):
            file_rows[piece.table.file.path] += rows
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
        training_portions=source.training_portions,
        portion_blocks=[len(receipt.rows) for receipt in receipts],
        dropped=dict(zip(screen.reasons, dropped.tolist(), strict=True)),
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


def _capacity(width: int, portions: list[Portion]) -> int:
    """Source rows in a block: a power of two, so that whole batches fill it."""
    wanted = min(max(BLOCK_VALUES // width, min(4096, 4 * BLOCK_VALUES // width)), MOST_SLOTS)
    full = 1 << max(wanted, FEWEST_WIDE_SLOTS).bit_length() - 1
    # The blocks decide a random split, so they must not follow an estimate that differs by format.
    counts = [portion.exact_rows() for portion in portions]
    largest = max((full if count is None else count for count in counts), default=1)
    return min(full, max(FEWEST_SLOTS, 1 << (largest - 1).bit_length()))


def _check_room(parts: Path, block_bytes: int, capacity: int, portions: list[Portion]) -> None:
    needed = block_bytes * sum(-(-portion.rows // capacity) for portion in portions)
    free = shutil.disk_usage(parts.parent).free
    if needed > free:
        raise UserError(
            f"The features need {needed / 1e6:,.0f} MB in {parts.parent.parent}, but its disk has "
            f"{free / 1e6:,.0f} MB free. Free some space, or choose another --out."
        )


def _assemble(path: Path, packer: Packer, receipts: list[Receipt], moments: Moments) -> None:
    names = packer.schema.stored_names
    blocks = [(portion, block) for portion, each in enumerate(receipts) for block in range(len(each.rows))]
    remove(path)
    arrays = BlockArrays.at(path, packer.dtype, len(names), packer.capacity)
    arrays.features.declare(len(blocks), ["block", "feature", "slot"], "NaN")
    arrays.kept.declare(len(blocks), ["block", "source_byte"])
    try:
        link_all(
            (part.chunk_path(block), whole.chunk_path(index))
            for index, (portion, block) in enumerate(blocks)
            for part, whole in zip(packer.arrays(portion), arrays, strict=True)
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
