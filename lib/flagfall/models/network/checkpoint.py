"""What a lost or interrupted training resumes from. It holds tensors and plain data, and never code."""

from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flagfall.models.network.losses import LossSums
from flagfall.models.network.optimisation import ScheduledOptimizer
from flagfall.store.files import make_folder, write_whole

CHECKPOINT_FILE = "network.pt"
PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)


@dataclass
class TrainingState:
    """How far training has come. Every rank holds the same."""

    rows: int = 0  # seen in all epochs, which is the position in the data
    steps: int = 0
    history: dict[str, list[float | None]] = field(default_factory=dict)  # the learning curves, by name
    epoch_totals: LossSums = field(default_factory=LossSums)  # of this epoch, up to the history's last point
    best_loss: float = float("inf")  # on the validation rows
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    stopped_by_callback: bool = False


class NotPlainData(Exception):
    """The state holds an object that only running code could load. The message is its type's name."""


def save(
    path: Path, module: nn.Module, optimizer: ScheduledOptimizer, state: TrainingState, recent: LossSums
) -> None:
    """Write a checkpoint of `module`, `optimizer` and `state` to `path`.

    `recent` holds the sums over all ranks' rows since the history's last point.

    Raises:
        NotPlainData: The state of the optimiser or its scheduler cannot be stored without code.
    """
    checkpoint = {
        "module": module.state_dict(),
        "optimisation": _as_plain_data(optimizer.state_dict()),
        "progress": vars(state) | {"epoch_totals": tuple(state.epoch_totals)},
        "recent": tuple(recent),
    }
    content = BytesIO()
    torch.save(checkpoint, content)
    make_folder(path.parent)
    write_whole(path, content.getvalue())


def resume(
    path: Path | None, module: nn.Module, optimizer: ScheduledOptimizer
) -> tuple[TrainingState, LossSums]:
    """Load the checkpoint at `path` into `module` and `optimizer`.

    Returns:
        The state and the recent sums that `save` was given, or new ones if no checkpoint can be read.
    """
    if path is None or not path.exists():
        return TrainingState(), LossSums()
    try:
        checkpoint = torch.load(BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
    except Exception:  # a damaged checkpoint costs only the time to train again
        return TrainingState(), LossSums()
    module.load_state_dict(checkpoint["module"])
    optimizer.load_state_dict(checkpoint["optimisation"])
    state = TrainingState(**checkpoint["progress"])
    state.epoch_totals = LossSums(*state.epoch_totals)
    return state, LossSums(*checkpoint["recent"])


def _as_plain_data(value: Any) -> Any:
    """The value in the types that `torch.load(weights_only=True)` accepts."""
    if isinstance(value, np.generic):  # a schedule that is written with NumPy leaves NumPy's scalars
        return value.item()
    value_type = type(value)
    if value_type in PLAIN_TYPES or isinstance(value, Tensor):
        return value
    if value_type in (list, tuple, set):
        return value_type(_as_plain_data(item) for item in value)
    if value_type in (dict, OrderedDict, Counter):
        return value_type({_as_plain_data(key): _as_plain_data(item) for key, item in value.items()})
    raise NotPlainData(value_type.__name__)
