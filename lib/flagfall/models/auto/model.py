"""The fitted blend."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array
from flagfall.models.auto.columns import Columns, Numbers
from flagfall.models.auto.network import Network
from flagfall.models.auto.objective import Objective
from flagfall.models.contract import Model, grouped, load_arrays, save_arrays, ungrouped
from flagfall.models.encoders.level_sums import LevelTable
from flagfall.models.trees.ensemble import TreeEnsemble

MAX_VALUES_AT_ONCE = 1 << 21  # of the model's columns
NANOSECONDS_PER_KEY = 20


@dataclass(frozen=True)
class BlendedModel(Model):
    """The baseline plus the scores of the `trees` and of each of the `networks`, whose weights are already in them."""

    objective: Objective
    columns: Columns
    trees: TreeEnsemble | None
    networks: list[Network]

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote into `folder`."""
        groups = grouped(load_arrays(folder))
        stored = groups["objective"]
        objective = Objective(int(stored["classes"]), stored["base"], stored["means"], stored["stds"])
        keys = [arrays for group, arrays in groups.items() if group.startswith("key")]
        columns = Columns(
            Numbers(**groups["numbers"]),
            keys=[tuple(key["columns"].tolist()) for key in keys],
            tables=[LevelTable(key["levels"], key["encodings"]) for key in keys],
        )
        trees = TreeEnsemble.from_arrays(groups["trees"]) if "trees" in groups else None
        networks = [
            Network.from_arrays(arrays) for group, arrays in groups.items() if group.startswith("network")
        ]
        return cls(objective, columns, trees, networks)

    def save(self, folder: Path) -> None:
        """Write the model into `folder` as arrays."""
        groups = {"objective": vars(self.objective), "numbers": self.columns.numbers._asdict()}
        for index, (key, table) in enumerate(zip(self.columns.keys, self.columns.tables, strict=True)):
            groups[f"key{index}"] = {
                "columns": np.array(key),
                "levels": table.keys,
                "encodings": table.encodings,
            }
        if self.trees:
            groups["trees"] = self.trees.arrays()
        for index, network in enumerate(self.networks):
            groups[f"network{index}"] = network.arrays()
        save_arrays(folder, **ungrouped(groups))

    def predict(self, block: Block) -> Array:
        """See `Model.predict`."""
        rows_at_once = max(MAX_VALUES_AT_ONCE // self.columns.width, 1)
        return np.concatenate([self._predict_rows(rows) for rows in block.split(rows_at_once)])

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        reading = self.columns.width + NANOSECONDS_PER_KEY * len(self.columns.keys)
        return reading + sum(part.nanoseconds_per_row() for part in self._parts)

    @property
    def _parts(self) -> list[TreeEnsemble | Network]:
        return [self.trees, *self.networks] if self.trees else [*self.networks]

    def _predict_rows(self, block: Block) -> Array:
        columns = self.columns.read(block)
        scores = np.zeros((self.objective.outputs, block.size))
        for part in self._parts:
            scores += part.sums(columns)
        return self.objective.predictions(scores)
