"""The survey: a pass over every row, for columns whose type the first rows do not settle."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.inputs.conversion.evidence import Evidence
from flagfall.inputs.conversion.resolver import named_month
from flagfall.inputs.partitions import Fragment, Partition, read_partitions
from flagfall.io.table import ReadOptions

_ColumnEvidence = tuple[int, str, Evidence]  # with the index of its table and the name of its column


def survey(
    partitions: list[Partition], options: ReadOptions, engine: Engine, listener: Listener
) -> Iterator[_ColumnEvidence]:
    """Gather the evidence for type inference from every row.

    Args:
        partitions: They select the columns to survey, unconverted.
        options: How the files write their values.
        engine: Runs the pass.
        listener: Hears of its progress.

    Returns:
        For each column of each fragment: the index of its table, its name and its evidence.
    """
    survey_partition = partial(_survey_partition, options)
    return chain.from_iterable(read_partitions("survey", survey_partition, partitions, engine, listener))


def _survey_partition(options: ReadOptions, partition: Partition) -> list[_ColumnEvidence]:
    return [
        (fragment.table_index, name, evidence)
        for fragment in partition.prefetched_fragments()
        for name, evidence in _survey_fragment(options, fragment).items()
    ]


def _survey_fragment(options: ReadOptions, fragment: Fragment) -> dict[str, Evidence]:
    evidence = {name: Evidence() for name in fragment.columns.definitions}
    if not evidence:
        return {}
    month = named_month(fragment.source)
    for batch in fragment.batches():
        for name, raw in batch.columns.items():
            evidence[name].merge(Evidence.of(raw, options, month))
    return evidence
