"""The pass that gathers the evidence of every row."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.sources.conversion.evidence import Evidence
from flagfall.sources.conversion.resolver import named_month
from flagfall.sources.portions import Portion, read_portions
from flagfall.sources.table import ReadOptions

Found = tuple[int, str, Evidence]  # with its table's number and its column


def survey(
    portions: list[Portion], options: ReadOptions, engine: Engine, listener: Listener
) -> Iterator[Found]:
    """`portions` give raw columns."""
    return chain.from_iterable(read_portions("survey", partial(_survey, options), portions, engine, listener))


def _survey(options: ReadOptions, portion: Portion) -> list[Found]:
    found: list[Found] = []
    for piece in portion.pieces:
        month = named_month(piece.source)
        evidence = {name: Evidence() for name in piece.columns.recipes}
        for batch in piece.batches() if evidence else ():
            for name, raw in batch.columns.items():
                evidence[name].merge(Evidence.of(raw, options, month))
        found += [(piece.number, name, each) for name, each in evidence.items()]
    return found
