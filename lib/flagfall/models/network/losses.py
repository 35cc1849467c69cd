"""The loss of a batch, and its sums over many batches."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from flagfall.models.network import layers, torch_state
from flagfall.models.network.batches import TrainingBatch
from flagfall.models.network.config import NetworkConfig
from flagfall.models.network.plan import TrainingPlan

MAX_PENDING_BATCHES = 256
MAX_PENDING_VALUES = 1 << 20
# From a batch's outputs and targets to its mean loss. A built-in one also takes torch's `reduction`.
LossFunction = Callable[..., Tensor]


class LossSums(NamedTuple):
    """The sums from which a mean loss and an accuracy are worked out. A row counts by its weight, if it has one."""

    loss: float = 0
    correct: float = 0  # rows whose class was predicted; 0 for regression
    rows: float = 0

    def plus(self, other: Self) -> "LossSums":
        """The sums over these rows and those of `other`."""
        return LossSums(self.loss + other.loss, self.correct + other.correct, self.rows + other.rows)


class LossAccumulator:
    """Adds batches to the sums in `start`, and counts correct predictions if the target `has_classes`.

    It holds batches back and adds many at once, so that a step launches no GPU kernel for it and never waits.
    """

    def __init__(self, has_classes: bool, start: LossSums | None = None) -> None:
        self._has_classes = has_classes
        self._sums = start or LossSums()
        self._pending: list[tuple[Tensor, Tensor, Tensor, Tensor | None]] = []
        self._pending_values = 0

    def add(self, loss: Tensor, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> None:
        """Add a batch's mean `loss`, with its `outputs`, `targets` and any `weights`, which must not change later."""
        self._pending.append((loss.detach(), outputs.detach(), targets, weights))
        self._pending_values += outputs.numel()
        if len(self._pending) >= MAX_PENDING_BATCHES or self._pending_values >= MAX_PENDING_VALUES:
            self._flush()

    def sums(self) -> LossSums:
        """The sums over all batches so far. This waits for the GPU."""
        if self._pending:
            self._flush()
        return self._sums

    def _flush(self) -> None:
        losses, outputs, targets, batch_weights = zip(*self._pending, strict=True)
        loss, correct, rows = self._sums
        mean_losses = torch.stack(losses).flatten().tolist()
        for mean_loss, batch_targets in zip(mean_losses, targets, strict=True):
            loss += mean_loss * len(batch_targets)
        weights = None if batch_weights[0] is None else torch.cat(batch_weights)
        rows += sum(map(len, targets)) if weights is None else weights.sum().item()
        if self._has_classes:
            is_correct = torch.cat(outputs).argmax(1) == torch.cat(targets)
            correct += (
                int(is_correct.count_nonzero()) if weights is None else weights[is_correct].sum().item()
            )
        self._sums = LossSums(loss, correct, rows)
        self._pending = []
        self._pending_values = 0


class Criterion:
    """The forward pass and the loss function that `plan` asks for, on `device`.

    Attributes:
        uses_bfloat16: Whether bfloat16 was asked for and the device has it.
    """

    def __init__(self, plan: TrainingPlan, device: torch.device) -> None:
        self._architecture = plan.architecture
        self._device = device
        self._function = _loss_function(plan.config, bool(plan.architecture.schema.classes), device)
        self.uses_bfloat16 = plan.config.precision == "bfloat16" and torch_state.has_bfloat16(device)

    def loss(self, module: nn.Module, batch: TrainingBatch, accumulator: LossAccumulator) -> Tensor:
        """The mean loss of `module` on this rank's slice of `batch`. It is also added to `accumulator`."""
        if self.uses_bfloat16:
            with torch.autocast(self._device.type, torch.bfloat16):
                outputs = layers.forward(module, self._architecture, batch.rows).float()
        else:
            outputs = layers.forward(module, self._architecture, batch.rows)
        if len(batch.rows) == 0:
            return outputs.sum()  # zero, but with a graph, so that this rank still joins the backward pass
        if batch.weights is None:
            loss = self._function(outputs, batch.targets)
        else:
            # It is not divided by this slice's own weight, which would depend on the number of ranks.
            losses = self._function(outputs, batch.targets, reduction="none")
            loss = (losses.reshape(len(outputs), -1) * batch.weights[:, None]).mean()
        accumulator.add(loss, outputs, batch.targets, batch.weights)
        return loss


def _loss_function(config: NetworkConfig, has_classes: bool, device: torch.device) -> LossFunction:
    if isinstance(config.loss, nn.Module):  # it can hold tensors, such as the classes' weights
        return deepcopy(config.loss).to(device)
    if callable(config.loss):
        return config.loss
    if not has_classes:
        return functional.mse_loss
    if config.loss == "mse":
        return _brier_score
    return partial(functional.cross_entropy, label_smoothing=config.label_smoothing)


def _brier_score(outputs: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    class_count = outputs.shape[1]
    one_hot = functional.one_hot(targets, class_count).float()
    return class_count * functional.mse_loss(outputs.softmax(1), one_hot, reduction=reduction)
