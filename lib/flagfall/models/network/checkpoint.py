"""What a lost or interrupted training resumes from. It holds tensors and plain data, and never code."""

from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flagfall.models.network.losses import Totals
from flagfall.models.network.optimisation import Optimisation
from flagfall.store.files import make_folder, write_whole

PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)


@dataclass
class Progress:
    """How far training has come. Every rank holds the same."""

    rows: int = 0  # seen in all epochs, which is the position in the data
    steps: int = 0
    history: dict[str, list[float | None]] = field(default_factory=dict)
    epoch_totals: Totals = field(default_factory=Totals)  # up to the history's last point
    best_loss: float = float("inf")
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    stopped_by_callback: bool = False


class NotPlainData(Exception):
    """The state holds an object that only running code could load."""


def save(
    path: Path, module: nn.Module, optimisation: Optimisation, progress: Progress, recent: Totals
) -> None:
    """`recent` is of the rows since the history's last point."""
    state = {
        "module": module.state_dict(),
        "optimisation": _plain(optimisation.state_dict()),
        "progress": vars(progress) | {"epoch_totals": tuple(progress.epoch_totals)},
        "recent": tuple(recent),
    }
    content = BytesIO()
    torch.save(state, content)
    make_folder(path.parent)
    write_whole(path, content.getvalue())


def resume(path: Path | None, module: nn.Module, optimisation: Optimisation) -> tuple[Progress, Totals]:
    """Load what `save` stored into `module` and `optimisation`, and return the rest."""
    if path is None or not path.exists():
        return Progress(), Totals()
    try:
        state = torch.load(BytesIO(path.read_bytes()), "cpu", weights_only=True)
    except Exception:  # a damaged checkpoint costs only the time to train again
        return Progress(), Totals()
    module.load_state_dict(state["module"])
    optimisation.load_state_dict(state["optimisation"])
    progress = Progress(**state["progress"])
    progress.epoch_totals = Totals(*progress.epoch_totals)
    return progress, Totals(*state["recent"])


def _plain(value: Any) -> Any:
    """As `weights_only` can load it. A schedule that is written with NumPy leaves NumPy's scalars."""
    kind = type(value)
    if isinstance(value, np.generic):
        return value.item()
    if kind in PLAIN_TYPES or isinstance(value, Tensor):
        return value
    if kind in (list, tuple, set):
        return kind(map(_plain, value))
    if kind in (dict, OrderedDict, Counter):
        return kind({_plain(key): _plain(each) for key, each in value.items()})
    raise NotPlainData(kind.__name__)
