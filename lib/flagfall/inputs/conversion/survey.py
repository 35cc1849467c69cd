"""The pass that gathers the evidence of every row."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.inputs.conversion.evidence import Evidence
from flagfall.inputs.conversion.resolver import named_month
from flagfall.inputs.partitions import Partition, read_partitions
from flagfall.io.table import ReadOptions

Found = tuple[int, str, Evidence]  # with its table's number and its column


def survey(
    partitions: list[Partition], options: ReadOptions, engine: Engine, listener: Listener
) -> Iterator[Found]:
    """`partitions` give raw columns."""
    return chain.from_iterable(
        read_partitions("survey", partial(_survey, options), partitions, engine, listener)
    )


def _survey(options: ReadOptions, partition: Partition) -> list[Found]:
    found: list[Found] = []
    for fragment in partition.fragments:
        month = named_month(fragment.source)
        evidence = {name: Evidence() for name in fragment.columns.recipes}
        for batch in fragment.batches() if evidence else ():
            for name, raw in batch.columns.items():
                evidence[name].merge(Evidence.of(raw, options, month))
        found += [(fragment.number, name, each) for name, each in evidence.items()]
    return found
