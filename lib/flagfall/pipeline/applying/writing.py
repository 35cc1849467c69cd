"""Write the output of a pass in input order. The workers write pieces, and the driver puts them together.

For a folder the pieces are its Parquet parts, and for a CSV file they are its text. A Parquet file or a Zarr store has
one writer, so there they are spools, which the driver encodes.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import cast
from uuid import uuid4

import pyarrow as pa

from flagfall.engine.passes import Engine, ignore_items, reporting
from flagfall.errors import writing_to
from flagfall.events import Advanced, Listener, PassStarted
from flagfall.inputs.partitions import Partition
from flagfall.inputs.passes import gather_partitions, stream_partitions
from flagfall.inputs.source import Input
from flagfall.io.writers.spool import write_spool
from flagfall.io.writers.tables import Writer, writer_for
from flagfall.pipeline.applying.pieces import NumberedPartition, Piece, PieceWriter, Tally, convert_spool
from flagfall.pipeline.applying.table_output import PartitionOutput, Written
from flagfall.pipeline.preflight import run_preflight
from flagfall.store.files import explaining_remote_errors, is_local, make_folder, write_whole
from flagfall.store.outputs import discard, replace_output
from flagfall.store.part_folder import is_part_folder, publish_parts

CONVERT_SECONDS_PER_ROW = 5e-8  # a rough cost


def write_rows(
    stage: str,
    source: Input,
    partitions: list[Partition],
    output_of: PartitionOutput,
    out: Path,
    engine: Engine,
    listener: Listener,
    check_counts: Callable[[int, Counter[str]], None],
    with_sources: bool = True,
    nanoseconds_per_row: float = 0,
) -> Written:
    """Read the input once, and replace the output only once all of it is written.

    Args:
        stage: The pass's name in progress lines.
        source: The input.
        partitions: Its partitions.
        output_of: Runs on the workers, and gives what to write for each batch of a partition.
        out: What to write. Its suffix gives the format, and without one it is a folder of Parquet parts.
        engine: Where the pass runs.
        listener: Called with each progress event.
        check_counts: Gets the rows read and the counts by reason at the end. It may refuse the output, and must
            refuse one with no rows.
        with_sources: Whether each row begins with its source file and row number.
        nanoseconds_per_row: A rough cost of `output_of`.

    Returns:
        What was written.
    """
    write = writer_for(out, threads=max(1, engine.host.threads // max(1, len(partitions))))
    has_one_writer = not (is_part_folder(out) or _is_csv(out))
    # Where only reading a file tells how many rows come before a partition, its rows wait in a spool until then.
    are_spooled = has_one_writer or (with_sources and not _has_known_row_numbers(partitions))
    numbered = _numbered(partitions)
    total = Tally()

    def finished_pieces(work: Path) -> Generator[Piece, None, None]:
        write_piece = PieceWriter(output_of, write_spool if are_spooled else write, work, with_sources)
        task = cast(Callable[[Partition], tuple[str | None, Tally]], write_piece)
        arguments = (stage, task, list[Partition](numbered), engine, listener, nanoseconds_per_row)
        # A folder keeps every piece. For one file, few may wait on the disk for the driver.
        if is_part_folder(out):
            passed = (result for result in gather_partitions(*arguments))
        else:
            passed = stream_partitions(*arguments)
        with closing(passed) as results:
            for (name, tally), partition in zip(results, numbered, strict=True):
                shift = total.read[partition.first_file] - partition.first_row if with_sources else 0
                assert are_spooled or not shift, "a file had other rows than its spans said"
                total.merge(tally)
                if name:
                    yield Piece(
                        work / name, tally.written.total(), tally.written[partition.first_file], shift
                    )
        check_counts(total.read.total(), total.counts)
        source.check_unchanged()

    with _work_folder(out) as work, ExitStack() as passes:  # the passes end before their folder goes
        run_preflight(engine.host, source, work)
        pieces = passes.enter_context(closing(finished_pieces(work)))
        if has_one_writer:
            write(work / "whole", _take_batches(pieces))
            replace_output(work / "whole", out, work)
        elif are_spooled:
            converted = _convert_spools(list(pieces), write, engine.host, listener)
            _assemble(passes.enter_context(closing(converted)), out, work)
        else:
            _assemble((piece.path for piece in pieces), out, work)
    notes = total.unfamiliar.notes([])
    return Written(out, total.read.total(), total.written.total(), dict(total.counts), notes)


def _is_csv(out: Path) -> bool:
    return out.suffix.lower() == ".csv"


def _numbered(partitions: list[Partition]) -> list[NumberedPartition]:
    """Number each file's rows by the sizes of its spans, which for a format like CSV are estimates."""
    rows_before: Counter[str] = Counter()
    numbered = []
    for partition in partitions:
        first_row = rows_before[partition.fragments[0].table.file.path]
        numbered.append(NumberedPartition(**vars(partition), first_row=first_row))
        for fragment in partition.fragments:
            rows_before[fragment.table.file.path] += fragment.span.rows
    return numbered


def _has_known_row_numbers(partitions: list[Partition]) -> bool:
    """Whether no file whose rows are estimated is shared among partitions."""
    fragments = (fragment for partition in partitions for fragment in partition.fragments)
    estimated = [fragment.table.file.path for fragment in fragments if not fragment.table.has_exact_rows]
    return len(set(estimated)) == len(estimated)


@contextmanager
def _work_folder(out: Path) -> Iterator[Path]:
    """A hidden folder beside `out`, which is removed on any ending."""
    work = out.with_name(f".{out.name}.{uuid4().hex[:8]}.partial")
    with writing_to(out):
        if not is_local(out):
            with explaining_remote_errors(out):  # a wrong bucket or key shows only when something is written
                make_folder(work)
                write_whole(work / "started", b"")
        try:
            make_folder(work)
            yield work
        finally:
            discard(work)


def _take_batches(spools: Iterator[Piece]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of the `spools`, and delete each once it is read."""
    for spool in spools:
        yield from spool.batches()
        spool.path.unlink()


def _convert_spools(
    spools: list[Piece], write: Writer, engine: Engine, listener: Listener
) -> Generator[Path, None, None]:
    """Make a pass that gives the `spools` their final form. Yields the new pieces' paths."""
    rows = sum(spool.rows for spool in spools)
    listener(PassStarted("write", rows))
    names = engine.map("write", partial(convert_spool, write), spools, rows * CONVERT_SECONDS_PER_ROW)
    with closing(reporting(names, ignore_items)) as finished:
        for name, spool in zip(finished, spools, strict=True):
            listener(Advanced(spool.rows))
            spool.path.unlink()
            yield spool.path.with_name(name)


def _assemble(pieces: Iterator[Path], out: Path, work: Path) -> None:
    """Make the folder or the CSV file `out` from `pieces` that are in its format."""
    if is_part_folder(out):
        publish_parts(pieces, out, work)
        return
    from flagfall.io.writers.csv import join_csv  # it loads pyarrow.compute

    join_csv(work / "whole", pieces)
    replace_output(work / "whole", out, work)
