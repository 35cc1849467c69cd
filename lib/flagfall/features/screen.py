"""Which rows of a batch are kept, and why the others are not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from flagfall.features.rules import LARGEST, Rule
from flagfall.kernels.arrays import Array
from flagfall.kernels.moments import keep_between
from flagfall.sources import arrays
from flagfall.sources.batch import Batch

MISSING = "missing"


@dataclass(frozen=True)
class Screen:
    required: list[str]  # columns that must have a value
    rules: list[Rule]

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
