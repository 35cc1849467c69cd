"""Passes over the input files."""

from collections.abc import Callable
from typing import TypeVar

from flagfall.engine.passes import Engine
from flagfall.events import Advanced, Listener, PassStarted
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
) -> Result:
    """Make one pass over the input files, and merge its results. See `Engine.reduce`.

    Args:
        stage: The pass's name in progress reports.
        function: The work for one partition. It runs on a worker.
        merge: Joins the results of two neighbouring runs of partitions, and changes neither.
        partitions: What to read. There must be at least one.
        engine: Runs the tasks.
        listener: Hears of the progress.

    Returns:
        The merged result.

    Raises:
        NeedsSurvey: If a row contradicts a guessed type.
    """
    rows = [partition.rows for partition in partitions]
    listener(PassStarted(stage, sum(rows)))

    def advanced(indices: range) -> None:
        listener(Advanced(sum(rows[indices.start : indices.stop])))

    return engine.reduce(stage, function, merge, partitions, _seconds(partitions), advanced=advanced)


def _seconds(partitions: list[Partition]) -> float:
    fragments = (fragment for partition in partitions for fragment in partition.fragments)
    full_partitions = sum(fragment.span.rows / fragment.table.partition_rows for fragment in fragments)
    return full_partitions * PARTITION_SECONDS
