"""The trees that a series of samples has given so far, and the checkpoint that holds them."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from flagfall.models.contract import grouped, load_arrays, save_arrays, ungrouped
from flagfall.models.trees.ensemble import TreeEnsemble
from flagfall.store.files import make_folder


class Growth(NamedTuple):
    """Each list has an entry for each sample."""

    trees: list[TreeEnsemble]
    errors: list[float]  # on the held-out rows, of those trees and all before them
    new_rows: list[int]  # that were in no earlier sample

    @classmethod
    def resume(cls, folder: Path | None) -> "Growth":
        """What `save` left in `folder`, or else nothing. A damaged checkpoint costs only the time to grow again."""
        if folder:
            with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
                groups = grouped(load_arrays(folder))
                figures = groups.pop("figures")
                trees = [TreeEnsemble.from_arrays(arrays) for arrays in groups.values()]
                return cls(trees, figures["errors"].tolist(), figures["new_rows"].tolist())
        return cls([], [], [])

    def save(self, folder: Path | None) -> None:
        """Write a checkpoint into `folder`, if there is one."""
        if folder:
            groups = {f"trees{index}": trees.arrays() for index, trees in enumerate(self.trees)}
            groups["figures"] = {"errors": np.array(self.errors), "new_rows": np.array(self.new_rows)}
            make_folder(folder)
            save_arrays(folder, **ungrouped(groups))

    def extended(self, trees: TreeEnsemble, error: float, new_rows: int) -> "Growth":
        """With one more sample's `trees`, `error` and `new_rows`."""
        return Growth([*self.trees, trees], [*self.errors, error], [*self.new_rows, new_rows])

    def until_best(self) -> "Growth":
        """Without the samples after the one with the least error."""
        count = int(np.argmin(self.errors)) + 1
        return Growth(self.trees[:count], self.errors[:count], self.new_rows[:count])

    @property
    def samples_without_gain(self) -> int:
        """How many have come since the one with the least error."""
        return len(self.trees) - len(self.until_best().trees) if self.trees else 0

    def joined(self) -> TreeEnsemble:
        """All of the trees as one ensemble."""
        return TreeEnsemble.joined(self.trees, np.ones(len(self.trees)))
