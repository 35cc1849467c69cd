"""What a table output holds, which is rows of the input with columns added, and where it may go."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from flagfall.errors import UserError
from flagfall.inputs.partitions import Partition
from flagfall.inputs.source import Input
from flagfall.io.batch import Batch
from flagfall.io.writers.tables import writer_for
from flagfall.kernels.arrays import Array
from flagfall.schema.features import IDENTIFIER, Schema
from flagfall.schema.unfamiliar import Unfamiliar
from flagfall.store.outputs import check_file_output
from flagfall.store.part_folder import check_folder_output, is_part_folder

SOURCE_FILE = "source_file"
SOURCE_ROW = "source_row"


class OutputRows(NamedTuple):
    """What is written for one batch of the input."""

    batch: Batch
    rows: Array  # the indices in the batch of the rows to write
    columns: dict[str, pa.Array]  # with a value for each of those rows
    counts: dict[str, int]  # the rows that were dropped or got no prediction, by reason
    unfamiliar: Unfamiliar | None = None


class Written(NamedTuple):
    """What `predict`, `export` or `prepare` wrote."""

    path: Path
    read: int  # rows of the input
    rows: int  # of the output
    counts: dict[str, int]  # the rows that were dropped or got no prediction, by reason
    notes: list[str]


PartitionOutput = Callable[[Partition], Iterator[OutputRows]]


def check_output(out: Path, overwrite: bool, inputs: Iterable[str]) -> None:
    """Refuse an `out` of unknown format, one among the `inputs`, or an existing one without `overwrite`."""
    if is_part_folder(out):
        check_folder_output(out, overwrite, inputs)
        return
    writer_for(out)
    check_file_output(out, inputs)
    if out.is_dir() and not (out / "zarr.json").exists():
        raise UserError(f"{out} is a folder. Choose another --out.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} already exists. Add --overwrite to replace it, or choose another --out.")


def copied_columns(
    source: Input, schema: Schema, requested: Sequence[str], added: Iterable[str]
) -> dict[str, pa.DataType]:
    """Choose the input's columns that go into the output unchanged.

    Args:
        source: The input.
        schema: The model's. Its identifier columns are always copied.
        requested: The columns that the user asked for.
        added: The columns that the command computes, whose names are therefore taken.

    Returns:
        Each column, with a type that suits every file.
    """
    source.require(requested, in_every_file=False)
    taken = {SOURCE_FILE, SOURCE_ROW, *added}
    clashes = taken.intersection(requested)
    if clashes:
        raise UserError(f"The output has its own column {min(clashes)!r}. Leave it out of --columns.")
    identifiers = [
        feature.name
        for feature in schema.features
        if (feature.reason == IDENTIFIER or feature.hashed)
        and feature.name not in taken
        and source.find(feature.name)
    ]
    return source.output_types([*identifiers, *requested], "copy")
