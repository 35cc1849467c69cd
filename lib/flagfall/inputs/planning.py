"""Divide an input into partitions. The plan depends on the input alone, so no result depends on the cluster."""

from collections.abc import Sequence

from flagfall.engine.passes import TASK_SECONDS, Engine
from flagfall.events import Advanced, Listener, PassStarted
from flagfall.io.table import Span, Table
from flagfall.store.remote import is_remote

_LOCAL_SECONDS_PER_BYTE = 1e-11  # a rough cost of cutting, which reads a small window for each span

# For each partition, its fragments: the index of a table, and the start, stop and rows of a span in it.
Plan = list[list[tuple[int, int, int, int]]]


def cut_tables(tables: Sequence[Table], engine: Engine, listener: Listener) -> None:
    """Have the workers of `engine` find the spans of those `tables` that need cutting, a file to a task.

    The cuts in one file are found in order, each from the last. `listener` hears of the progress.
    """
    uncut = [table for table in tables if table.needs_cutting]
    if not uncut:
        return
    if not engine.is_ours:
        engine.check("", [], [])  # this may come before the command's own check of the workers
    listener(PassStarted("cut", len(uncut), unit="files"))
    seconds = sum(map(_cutting_seconds, uncut))
    for table, spans in zip(uncut, engine.map("cut", _find_spans, uncut, seconds), strict=True):
        table.use_spans(spans)
        listener(Advanced(1))


def _cutting_seconds(table: Table) -> float:
    return TASK_SECONDS if is_remote(table.file.path) else table.file.size * _LOCAL_SECONDS_PER_BYTE


def _find_spans(table: Table) -> list[Span]:
    return table.spans()


def plan_partitions(tables: Sequence[Table], first_test: int) -> Plan:
    """Pack the spans of `tables`, in order, into partitions of up to `Table.partition_rows` rows.

    The table at the index `first_test` starts a new partition, so that none mixes training and test rows.
    """
    plan: Plan = []
    room = 0.0  # the share of the last partition that is still free
    for table_index, table in enumerate(tables):
        if table_index == first_test:
            room = -1.0  # so that not even an empty span fits
        for start, stop, rows in table.spans():
            share = rows / table.partition_rows
            if share > room or not plan:
                plan.append([])
                room = 1.0
            room -= share
            _add_span(plan[-1], table_index, start, stop, rows)
    return plan


def count_training_partitions(plan: Plan, first_test: int) -> int:
    """How many partitions of `plan` come before the table at the index `first_test`."""
    first_tables = [fragments[0][0] for fragments in plan]
    return sum(table_index < first_test for table_index in first_tables)


def _add_span(
    fragments: list[tuple[int, int, int, int]], table_index: int, start: int, stop: int, rows: int
) -> None:
    """Neighbouring spans of one table become one fragment."""
    if fragments and fragments[-1][0] == table_index:
        _, start, _, earlier_rows = fragments.pop()
        rows += earlier_rows
    fragments.append((table_index, start, stop, rows))
