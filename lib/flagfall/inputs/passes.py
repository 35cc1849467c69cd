"""Passes over the input files."""

from collections.abc import Callable, Container, Generator
from typing import TypeVar

from flagfall.engine.passes import Engine, reporting
from flagfall.events import Advanced, Listener, PassStarted, Resumed
from flagfall.inputs.partitions import Partition

# The rough time to read a full partition, by which an engine sizes its tasks. A wide table's have fewer rows.
PARTITION_SECONDS = 0.05
Result = TypeVar("Result")


def reduce_partitions(
    stage: str,
    function: Callable[[Partition], Result],
    merge: Callable[[Result, Result], Result],
    partitions: list[Partition],
    engine: Engine,
    listener: Listener,
    nanoseconds_per_row: float = 0,
    finished: Container[int] = (),
) -> Result:
    """Make one pass over the input files, and merge its results. See `Engine.reduce`.

    Args:
        stage: The pass's name in progress reports.
        function: The work for one partition. It runs on a worker.
        merge: Joins the results of two neighbouring runs of partitions, and changes neither.
        partitions: What to read. There must be at least one.
        engine: Runs the tasks.
        listener: Hears of the progress.
        nanoseconds_per_row: A rough cost of the work beyond reading, such as a model's.
        finished: The indices of partitions that an earlier attempt did, which do not count towards the speed.

    Returns:
        The merged result.

    Raises:
        NeedsSurvey: If a row contradicts a guessed type.
    """
    advanced = _begin_pass(stage, partitions, listener, finished)
    seconds = _seconds(partitions, nanoseconds_per_row)
    return engine.reduce(stage, function, merge, partitions, seconds, advanced=advanced)


def gather_partitions(
    stage: str,
    function: Callable[[Partition], Result],
    partitions: list[Partition],
    engine: Engine,
    listener: Listener,
    nanoseconds_per_row: float = 0,
) -> list[Result]:
    """List each partition's small result. `reduce_partitions` explains the arguments.

    They are `stage`, `function`, `partitions`, `engine`, `listener` and `nanoseconds_per_row`.
    """
    advanced = _begin_pass(stage, partitions, listener)
    seconds = _seconds(partitions, nanoseconds_per_row)
    return engine.gather(stage, function, partitions, seconds, advanced=advanced)


def stream_partitions(
    stage: str,
    function: Callable[[Partition], Result],
    partitions: list[Partition],
    engine: Engine,
    listener: Listener,
    nanoseconds_per_row: float = 0,
) -> Generator[Result, None, None]:
    """Yield each partition's result in turn, with only a few tasks ahead. See `reduce_partitions` for the arguments.

    They are `stage`, `function`, `partitions`, `engine`, `listener` and `nanoseconds_per_row`.
    """
    advanced = _begin_pass(stage, partitions, listener)
    results = engine.map(stage, function, partitions, _seconds(partitions, nanoseconds_per_row))
    yield from reporting(results, advanced)


def _begin_pass(
    stage: str, partitions: list[Partition], listener: Listener, finished: Container[int] = ()
) -> Callable[[range], None]:
    """Returns the function that reports some partitions as done."""
    all_rows = sum(partition.rows for partition in partitions)
    rows = [0 if partition.index in finished else partition.rows for partition in partitions]
    listener(PassStarted(stage, all_rows))
    if finished_rows := all_rows - sum(rows):
        listener(Resumed(finished_rows))
    return lambda indices: listener(Advanced(sum(rows[indices.start : indices.stop])))


def _seconds(partitions: list[Partition], nanoseconds_per_row: float) -> float:
    seconds = 0.0
    for partition in partitions:
        for fragment in partition.fragments:
            seconds_per_row = PARTITION_SECONDS / fragment.table.partition_rows + nanoseconds_per_row / 1e9
            seconds += fragment.span.rows * seconds_per_row
    return seconds
