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
from flagfall.kernels.columns.filtering import keep_between

_MISSING = "missing"  # the reason for a row that lacks a required value


@dataclass(frozen=True)
class RowFilter:
    """The tests that a row must pass.

    Attributes:
        required: Columns that must have a value. They are tested first.
        rules: The keep rules, in the order in which they are tested.
    """

    required: list[str]
    rules: list[Rule]

    @classmethod
    def of(cls, data: DataSettings, source: Input) -> Self:
        """The filter that requires the target and weight of `data`, and applies its rules and `source`'s layout's."""
        rules = [parse_rule(text) for text in dict.fromkeys(data.keep)]
        if not source.is_new_data:  # `predict` skips the rules whose columns its input need not have
            for rule in rules:
                source.require_columns_of(rule.expression)
        return cls([*listed(data.target), *listed(data.weight)], source.layout.keep_rules(rules, source.find))

    def requiring(self, names: list[str]) -> Self:
        """A filter that also requires a value in the columns `names`."""
        return replace(self, required=[*self.required, *names])

    def for_features(self, names: list[str], data: DataSettings) -> Self:
        """A filter that also requires the features `names`, if `data` says to drop rows that lack one."""
        return self.requiring(names) if data.missing == "drop" else self

    @property
    def reasons(self) -> list[str]:
        """Why a row can be dropped: "missing", and then the text of each rule."""
        return [_MISSING, *(rule.text for rule in self.rules)]

    @property
    def columns(self) -> list[str]:
        """The columns that it reads. One may be listed twice."""
        return [*self.required, *(name for rule in self.rules for name in rule.columns)]

    def apply(self, batch: Batch) -> tuple[Array, Array]:
        """Which rows of `batch` are kept, and the count for each of `reasons`. A row counts under its first."""
        kept = np.ones(batch.size, bool)
        remaining = [batch.size]
        for narrow in self._steps():
            narrow(batch, kept)
            remaining.append(int(np.count_nonzero(kept)))
        return kept, -np.diff(remaining)

    def first_failures(self, batch: Batch) -> Array:
        """For each row of `batch`, the index of its reason in `reasons`, or `len(reasons)` if it is kept."""
        kept = np.ones(batch.size, bool)
        steps_passed = np.zeros(batch.size, np.int32)
        for narrow in self._steps():
            narrow(batch, kept)
            steps_passed += kept
        return steps_passed

    def _steps(self) -> Iterator[Callable[[Batch, Array], None]]:
        yield self._drop_missing
        for rule in self.rules:
            yield rule.narrow

    def _drop_missing(self, batch: Batch, kept: Array) -> None:
        for name in self.required:
            if arrays.is_number(batch.arrow(name).type):
                keep_between(batch.numbers(name), -LARGEST, LARGEST, kept)
            else:
                kept &= batch.present(name)
