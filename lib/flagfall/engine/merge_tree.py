"""The order in which a pass merges its items' results: a binary tree that depends only on how many there are.

Floating-point sums depend on their order. Any run of items can be reduced to the few whole subtrees that it
holds, and these finished elsewhere, so the result is the same however the items are shared out.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Subtotals(Generic[Result]):
    """The merged result of each of some subtrees, by the indices of its items."""

    by_subtree: dict[range, Result]


@dataclass(frozen=True)
class MergeTree(Generic[Result]):
    """The tree over `size` items. `merge` joins the results of two neighbouring runs, the earlier first."""

    size: int
    merge: Callable[[Result, Result], Result]

    def total(self, results: Iterable[Result]) -> Result:
        """Merge the `results` of all the items, which are taken one at a time, in order."""
        remaining = iter(results)
        total = self._value(range(self.size), {}, remaining)
        for _ in remaining:  # lets a generator finish
            raise ValueError(f"There are more than {self.size} results.")
        return total

    def subtotals(self, indices: range, results: Iterable[Result]) -> Subtotals[Result]:
        """Merge as far as possible the `results` of the items with these `indices`, which come in order."""
        return self._subtotals(indices, {}, iter(results))

    def joined(self, indices: range, *parts: Subtotals[Result]) -> Subtotals[Result]:
        """Merge as far as possible the `parts`, which together cover the items with these `indices`."""
        known = {subtree: value for part in parts for subtree, value in part.by_subtree.items()}
        return self._subtotals(indices, known, iter(()))

    def _subtotals(
        self, indices: range, known: dict[range, Result], results: Iterator[Result]
    ) -> Subtotals[Result]:
        subtrees = _largest_subtrees(range(self.size), indices)
        return Subtotals({subtree: self._value(subtree, known, results) for subtree in subtrees})

    def _value(self, subtree: range, known: dict[range, Result], results: Iterator[Result]) -> Result:
        if known and subtree in known:
            return known[subtree]
        if len(subtree) == 1:
            return next(results)
        left, right = _halves(subtree)
        return self.merge(self._value(left, known, results), self._value(right, known, results))


def cut(indices: range, parts: int) -> list[range]:
    """Cut `indices` into so many `parts` of nearly equal length. A power of two follows the tree's branches."""
    if parts == 1:
        return [indices]
    left_parts = parts // 2
    middle = len(indices) * left_parts // parts
    return cut(indices[:middle], left_parts) + cut(indices[middle:], parts - left_parts)


def _halves(subtree: range) -> tuple[range, range]:
    middle = len(subtree) // 2
    return subtree[:middle], subtree[middle:]


def _largest_subtrees(subtree: range, indices: range) -> list[range]:
    """Those at or below `subtree` that lie wholly within `indices`, in order."""
    if subtree.stop <= indices.start or indices.stop <= subtree.start:
        return []
    if indices.start <= subtree.start and subtree.stop <= indices.stop:
        return [subtree]
    left, right = _halves(subtree)
    return _largest_subtrees(left, indices) + _largest_subtrees(right, indices)
