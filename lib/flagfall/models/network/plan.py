"""What the driver gives each rank, and what it gets back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from flagfall.dataset.matrix import BlockHandle
from flagfall.models.network.architecture import Architecture
from flagfall.models.network.config import NetworkConfig


@dataclass(frozen=True)
class TrainingPlan:
    """One training of a network, with every default resolved. All ranks get the same plan."""

    config: NetworkConfig
    architecture: Architecture
    blocks: list[BlockHandle]  # the rows to train on
    validation: list[BlockHandle]  # the rows held out for early stopping, if any
    batch_size: int  # rows in a step, over all ranks
    epochs: int  # at most
    seed: int
    checkpoint_folder: Path | None
    mean_weight: float | None = None  # of the rows, if they have weights. Each is divided by it.

    @property
    def rows(self) -> int:
        """The number of rows in an epoch."""
        return sum(block.size for block in self.blocks)

    @property
    def work_per_step(self) -> int:
        """The approximate number of multiplications in a step's forward pass, over all ranks."""
        return self.batch_size * self.architecture.work_per_row()


class TrainingOutcome(NamedTuple):
    """A rank's result. It holds no tensor, so a worker can pass it on without importing torch."""

    weights: bytes  # in the safetensors format; empty on all ranks but 0
    summary: dict[str, Any]  # for `model` in result.json
    notes: list[str]
