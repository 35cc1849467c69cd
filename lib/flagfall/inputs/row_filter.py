"""Which rows of a batch are kept, and why the others are not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flagfall.expressions.rules import LARGEST, Rule, parse_rule
from flagfall.inputs.config import DataSettings, listed
from flagfall.inputs.source import Input
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array
from flagfall.kernels.columns.values import keep_between
from flagfall.taxi import layout as tlc

MISSING = "missing"


@dataclass(frozen=True)
class RowFilter:
    required: list[str]  # columns that must have a value
    rules: list[Rule]

    @classmethod
    def of(cls, data: DataSettings, source: Input) -> Self:
        """The job's rules. Trips also get the usual ones for fare and distance, unless the job has its own."""
        rules = [parse_rule(text) for text in dict.fromkeys(data.keep)]
        if source.is_tlc:
            tested = {source.find(name) for rule in rules for name in rule.columns}
            rules += [
                parse_rule(text)
                for name, text in tlc.RULES.items()
                if name not in tested and source.find(name)
            ]
            rules = [_sparing_zones(rule, source) for rule in rules]
        return cls(listed(data.target), rules)

    def requiring(self, names: list[str]) -> Self:
        return replace(self, required=[*self.required, *names])

    def for_features(self, names: list[str], data: DataSettings) -> Self:
        return self.requiring(names if data.missing == "drop" else [])

    @property
    def reasons(self) -> list[str]:
        return [MISSING, *(rule.text for rule in self.rules)]

    @property
    def columns(self) -> list[str]:
        return [*self.required, *(name for rule in self.rules for name in rule.columns)]

    def apply(self, batch: Batch) -> tuple[Array, Array]:
        """The kept rows, and how many were dropped for each reason. A row counts under its first."""
        kept, remaining = np.ones(batch.size, bool), [batch.size]
        for narrow in self._steps():
            narrow(batch, kept)
            remaining.append(int(np.count_nonzero(kept)))
        return kept, -np.diff(remaining)

    def first_failures(self, batch: Batch) -> Array:
        """For each row, the place of its reason in `reasons`, or their number if it is kept."""
        kept, passed = np.ones(batch.size, bool), np.zeros(batch.size, np.int32)
        for narrow in self._steps():
            narrow(batch, kept)
            passed += kept
        return passed

    def _steps(self) -> Iterator[Callable[[Batch, Array], None]]:
        yield self._drop_missing
        yield from (rule.narrow for rule in self.rules)

    def _drop_missing(self, batch: Batch, kept: Array) -> None:
        for name in self.required:
            if arrays.is_number(batch.arrow(name).type):
                keep_between(batch.numbers(name), -LARGEST, LARGEST, kept)
            else:
                kept &= batch.present(name)


def _sparing_zones(rule: Rule, source: Input) -> Rule:
    """A box round the whole city is there to catch bad GPS fixes, so a zone's centroid need not be in it."""
    name, *others = rule.columns
    end, _, axis = name.rpartition("_")
    if (
        others
        or end not in tlc.ZONE_IDS
        or axis not in tlc.CITY_BOX
        or not source.find(tlc.zone_column(name))
    ):
        return rule
    just_inside, kept = np.array(tlc.CITY_BOX[axis]) + np.array([1e-6, -1e-6]), np.ones(2, bool)
    rule.narrow(Batch("the city", 2, {name: arrays.from_numpy(just_inside)}), kept)
    return replace(rule, waiver=tlc.zone_column(name)) if kept.all() else rule
