"""The survey: a pass over every row, for columns whose type the first rows do not settle."""

from functools import partial

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.inputs.conversion.evidence import Evidence
from flagfall.inputs.conversion.resolver import named_month
from flagfall.inputs.partitions import Fragment, Partition
from flagfall.inputs.passes import reduce_partitions
from flagfall.io.table import ReadOptions

_Found = dict[tuple[int, str], Evidence]  # by the index of a table and the name of a column


def survey(
    partitions: list[Partition], options: ReadOptions, engine: Engine, listener: Listener
) -> list[tuple[int, str, Evidence]]:
    """Gather the evidence for type inference from every row.

    Args:
        partitions: They select the columns to survey, unconverted.
        options: How the files write their values.
        engine: Runs the pass.
        listener: Hears of its progress.

    Returns:
        For each column of each table: the index of the table, its name and its evidence.
    """
    if not partitions:
        return []
    survey_partition = partial(_survey_partition, options)
    found = reduce_partitions("survey", survey_partition, _merge, partitions, engine, listener)
    return [(table_index, name, evidence) for (table_index, name), evidence in found.items()]


def _survey_partition(options: ReadOptions, partition: Partition) -> _Found:
    return {
        (fragment.table_index, name): evidence
        for fragment in partition.prefetched_fragments()
        for name, evidence in _survey_fragment(options, fragment).items()
    }


def _merge(left: _Found, right: _Found) -> _Found:
    found = left | right
    for key in left.keys() & right.keys():
        found[key] = Evidence()
        found[key].merge(left[key])
        found[key].merge(right[key])
    return found


def _survey_fragment(options: ReadOptions, fragment: Fragment) -> dict[str, Evidence]:
    evidence = {name: Evidence() for name in fragment.columns.definitions}
    if not evidence:
        return {}
    month = named_month(fragment.source)
    for batch in fragment.batches():
        for name, raw in batch.columns.items():
            evidence[name].merge(Evidence.of(raw, options, month))
    return evidence
