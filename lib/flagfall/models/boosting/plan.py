"""What the driver gives each rank, and what it gets back."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flagfall.dataset.matrix import BlockHandle
from flagfall.schema.features import Schema

BIN_ROWS = 200_000  # the size of the sample from which a large fit on CPUs takes the edges of its bins
# The learning curves. "round" lists the rounds that were measured, and keys such as "train loss" their values.
History = dict[str, list[float]]


@dataclass(frozen=True)
class BoostingPlan:
    """One run of boosting, with every default resolved. All ranks get the same plan."""

    schema: Schema
    blocks: list[BlockHandle]  # the rows to train on
    validation: list[BlockHandle]  # the rows held out for early stopping, if any
    tree_parameters: dict[str, float]  # passed to XGBoost as they are
    rounds: int  # at most
    patience: int | None  # the rounds without a better validation loss after which boosting stops
    measure_every_round: bool  # so that a patience that the user set is kept exactly
    external_memory: bool | None  # None leaves it to the memory that is free
    seed: int
    checkpoint_seconds: float
    checkpoint_folder: Path | None
    checkpoint_name: str = "xgboost.checkpoint"
    class_weights: tuple[float, ...] = ()  # see `Encoding.class_weights`
    # Rows' weights are divided by this, so that `min_child_weight` and `reg_lambda` still count in rows.
    mean_weight: float = 1

    @property
    def rows(self) -> int:
        """The number of rows to train on."""
        return sum(block.size for block in self.blocks)

    @property
    def max_ranks(self) -> int:
        """The most ranks that can run this plan. Each needs a training block, and any validation block."""
        if self.validation:
            return min(len(self.blocks), len(self.validation))
        return len(self.blocks)

    @property
    def checkpoint_path(self) -> Path | None:
        """The file to resume from and to save to, if there is one."""
        if self.checkpoint_folder is None:
            return None
        return self.checkpoint_folder / self.checkpoint_name


class BoostingOutcome(NamedTuple):
    """A rank's result."""

    raw: bytes  # the trees, in XGBoost's UBJSON format
    rounds: int  # that the trees hold
    ranks: int
    external_memory: bool
    bins_from_sample: bool
    history: History


def trees_per_round(schema: Schema) -> int:
    """One for each class of `schema` if it has more than two, and otherwise one for each target."""
    if len(schema.classes) > 2:
        return len(schema.classes)
    return len(schema.targets)
