"""The loss of a batch, and the totals of many batches."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from flagfall.models.network import layers, torch_state
from flagfall.models.network.batches import Batch
from flagfall.models.network.estimator import NetworkSettings
from flagfall.schema.features import Schema

MAX_PENDING_BATCHES, MAX_PENDING_VALUES = 256, 1 << 20
Loss = Callable[[Tensor, Tensor], Tensor]  # from a batch's outputs and targets to its mean


class Objective:
    def __init__(self, settings: NetworkSettings, schema: Schema, device: torch.device) -> None:
        self.settings = settings
        self.schema = schema
        self.device = device
        self.function = _loss_function(settings, bool(schema.classes), device)
        self.in_bfloat16 = settings.precision == "bfloat16" and torch_state.has_bfloat16(device)

    def loss(self, module: nn.Module, batch: Batch, tally: "Tally") -> Tensor:
        """The mean over this rank's rows, of which there may be none. It is also added to `tally`."""
        if self.in_bfloat16:
            with torch.autocast(self.device.type, torch.bfloat16):
                outputs = layers.forward(module, self.settings, self.schema, batch.rows).float()
        else:
            outputs = layers.forward(module, self.settings, self.schema, batch.rows)
        if not len(batch.rows):
            return outputs.sum()
        loss = self.function(outputs, batch.targets)
        tally.add(loss, outputs, batch.targets)
        return loss


def _loss_function(settings: NetworkSettings, has_classes: bool, device: torch.device) -> Loss:
    if isinstance(settings.loss, nn.Module):  # it can hold tensors, such as the classes' weights
        return deepcopy(settings.loss).to(device)
    if callable(settings.loss):
        return settings.loss
    if not has_classes:
        return functional.mse_loss
    if settings.loss == "mse":
        return _brier_score
    return partial(functional.cross_entropy, label_smoothing=settings.label_smoothing)


def _brier_score(outputs: Tensor, targets: Tensor) -> Tensor:
    classes = outputs.shape[1]
    return classes * functional.mse_loss(outputs.softmax(1), functional.one_hot(targets, classes).float())


class Totals(NamedTuple):
    """Sums over rows."""

    loss: float = 0
    right: float = 0
    rows: float = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(self.loss + other.loss, self.right + other.right, self.rows + other.rows)


class Tally:
    """Adds batches up many at a time, so that a step launches nothing for it and never waits for a GPU."""

    def __init__(self, has_classes: bool, start: Totals | None = None) -> None:
        self._has_classes = has_classes
        self._totals = start or Totals()
        self._pending: list[tuple[Tensor, Tensor, Tensor]] = []
        self._pending_values = 0

    def add(self, loss: Tensor, outputs: Tensor, targets: Tensor) -> None:
        self._pending.append((loss.detach(), outputs.detach(), targets))
        self._pending_values += outputs.numel()
        if len(self._pending) >= MAX_PENDING_BATCHES or self._pending_values >= MAX_PENDING_VALUES:
            self._settle()

    def totals(self) -> Totals:
        if self._pending:
            self._settle()
        return self._totals

    def _settle(self) -> None:
        losses, outputs, targets = zip(*self._pending, strict=True)
        loss, right, rows = self._totals
        for mean, batch in zip(torch.stack(losses).flatten().tolist(), targets, strict=True):
            loss += mean * len(batch)
            rows += len(batch)
        if self._has_classes:
            right += int((torch.cat(outputs).argmax(1) == torch.cat(targets)).count_nonzero())
        self._totals = Totals(loss, right, rows)
        self._pending = []
        self._pending_values = 0
