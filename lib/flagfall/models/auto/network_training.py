"""Train a small network for each of some folds with torch, as one batch of matrix products on one thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional

from flagfall.kernels.arrays import Floats
from flagfall.models.auto.network import ROWS_AT_ONCE, Layer
from flagfall.models.auto.network_inputs import NetworkInputs
from flagfall.models.auto.network_recipe import Recipe
from flagfall.models.auto.optimisers import AdamW, Muon
from flagfall.models.auto.table import Table
from flagfall.models.network.torch_state import flushing_denormals, has_bfloat16

WARMUP_SHARE = 0.1  # of the steps. The rate then falls in a line to zero.
# The peak learning rates.
HIDDEN_RATE = 0.1  # Muon's
OUTPUT_RATE = 0.01
SCALE_RATE = 0.1  # of the biases and the inputs' scales
WEIGHT_DECAY = 0.1
FIRST_RAMP_SCALE = 0.25  # so that the network starts smooth, and sharpens where that pays
MASK_OFFSETS = 4096
# Training ends early if the held-out loss is this far above its least, which lies this share of the epochs back.
OVERFITTED = 1.04
PATIENCE_SHARE = 0.3
MEASUREMENTS = 20  # of the held-out loss


class Trained(NamedTuple):
    """The networks as they were after the best of the epochs, and how much training took."""

    layers: list[list[Layer]]  # for each fold
    epochs: int
    steps: int
    batch_size: int


def train_networks(
    recipe: Recipe, table: Table, folds: list[int], inputs: NetworkInputs, columns: list[Floats]
) -> Trained:
    """Train a network without each of `folds`.

    Args:
        recipe: Their shape and schedule.
        table: The rows.
        folds: Of `table`.
        inputs: How the columns become the networks' inputs.
        columns: For each fold, the (column, row) array of all rows.

    Returns:
        The networks at the epoch where the loss on all of the folds was least.
    """
    with _one_thread(), flushing_denormals(), torch.enable_grad():
        return _Training(recipe, table, folds, inputs, columns).run()


@contextmanager
def _one_thread() -> Iterator[None]:
    """OpenMP's limit holds for the calling thread alone, whereas torch's own would outlast the task."""
    torch.get_num_threads()  # a thread's first call sets its limit, and would undo ours
    with threadpool_limits(1, "openmp"):
        yield


class _Perceptrons:
    """Several networks of one shape. The first axis of each tensor is the network."""

    def __init__(self, count: int, widths: list[int], dtype: torch.dtype, rng: np.random.Generator) -> None:
        self._dtype = dtype
        self.weights = [
            _tensor(rng.normal(0, fan_in**-0.5, (count, fan_in, fan_out)))
            for fan_in, fan_out in pairwise(widths)
        ]
        self.weights[-1].zero_()  # training starts from the baseline
        self.biases = [torch.zeros(count, 1, width, dtype=torch.float32) for width in widths[1:]]
        self.scales = torch.ones(
            count, 1, widths[0], dtype=torch.float32
        )  # lets it turn a useless input down

    def forward(self, inputs: Tensor, masks: Iterator[Tensor] | None = None) -> Tensor:
        """The (network, row, output) scores. Each hidden layer is multiplied by the next of the dropout `masks`."""
        values = inputs
        for weights, biases in zip(self._scaled_weights()[:-1], self.biases, strict=False):
            values = functional.silu(torch.baddbmm(biases.to(self._dtype), values, weights.to(self._dtype)))
            if masks:
                values = values * next(masks)
        return torch.baddbmm(self.biases[-1], values.float(), self.weights[-1])

    def layers(self) -> list[list[Layer]]:
        """A copy of each network."""
        pairs = list(zip(self._scaled_weights(), self.biases, strict=True))
        return [
            [
                Layer(weights[index].detach().numpy().copy(), biases[index, 0].detach().numpy().copy())
                for weights, biases in pairs
            ]
            for index in range(len(self.scales))
        ]

    def _scaled_weights(self) -> list[Tensor]:
        return [self.weights[0] * self.scales.mT, *self.weights[1:]]


class _Training:
    """See `train_networks`."""

    def __init__(
        self, recipe: Recipe, table: Table, folds: list[int], inputs: NetworkInputs, columns: list[Floats]
    ) -> None:
        self._recipe = recipe
        self._objective = table.objective
        self._rng = np.random.default_rng([table.seed, *folds])
        self._dtype = torch.bfloat16 if has_bfloat16(torch.device("cpu")) else torch.float32
        self._base = _tensor(table.objective.base)
        self._labels = _tensor(table.truth.labels.T)
        self._weights = _tensor(table.truth.weights)

        self._inputs = torch.empty(len(folds), table.size, inputs.width, dtype=self._dtype)
        for index, fold_columns in enumerate(columns):
            for start in range(0, table.size, ROWS_AT_ONCE):
                rows = slice(start, start + ROWS_AT_ONCE)
                self._inputs[index, rows] = torch.from_numpy(inputs.read(fold_columns[:, rows]))

        self._train_rows, held_out = zip(*map(table.split, folds), strict=True)
        longest = max(map(len, held_out))
        self._held_out = torch.from_numpy(np.array([np.resize(rows, longest) for rows in held_out]))
        widths = [inputs.width, *[recipe.width] * recipe.depth, table.objective.outputs]
        self._networks = _Perceptrons(len(folds), widths, self._dtype, self._rng)
        self._networks.scales[..., inputs.ramps] = FIRST_RAMP_SCALE

    def run(self) -> Trained:
        recipe = self._recipe
        networks = self._networks
        rows = max(map(len, self._train_rows))
        batch_size = recipe.batch_size(rows)
        epochs = recipe.epochs(rows)
        total_steps = epochs * (rows // batch_size)
        *hidden, output = networks.weights
        optimisers: list[tuple[Muon | AdamW, float]] = [
            (Muon(hidden, WEIGHT_DECAY, self._dtype), HIDDEN_RATE),
            (AdamW([output], WEIGHT_DECAY), OUTPUT_RATE),
            (AdamW([*networks.biases, networks.scales], weight_decay=0), SCALE_RATE),
        ]
        masks = self._dropout_masks(batch_size)

        best = Trained(networks.layers(), 0, 0, batch_size)
        least_loss = np.inf
        step = 0
        for epoch in range(1, epochs + 1):
            for batch in self._batches(batch_size, rows // batch_size):
                step += 1
                self._loss(batch, masks).backward()
                for optimiser, rate in optimisers:
                    optimiser.step(rate * _rate_factor(step, total_steps))
            if (epochs - epoch) % max(epochs // MEASUREMENTS, 1):
                continue
            loss = self._held_out_loss()
            if loss < least_loss:
                least_loss = loss
                best = best._replace(layers=networks.layers(), epochs=epoch)
            if epoch - best.epochs > PATIENCE_SHARE * epochs and not loss <= OVERFITTED * least_loss:
                break
        return best._replace(steps=step)

    def _batches(self, size: int, count: int) -> Tensor:
        """The (batch, network, row) indices of one epoch."""
        shuffled = [np.resize(self._rng.permutation(rows), (count, size)) for rows in self._train_rows]
        return torch.from_numpy(np.stack(shuffled, axis=1))

    def _dropout_masks(self, batch_size: int) -> Iterator[Tensor]:
        """Random windows of one long mask, since drawing each afresh would cost as much as its layer."""
        shape = (len(self._inputs), batch_size, self._recipe.width)
        size = int(np.prod(shape))
        kept = 1 - self._recipe.dropout
        mask = _tensor((self._rng.random(size + MASK_OFFSETS) < kept) / kept).to(self._dtype)
        while True:
            for start in self._rng.permutation(MASK_OFFSETS).tolist():
                yield mask[start : start + size].view(shape)

    def _held_out_loss(self) -> float:
        with torch.no_grad():
            parts = self._held_out.split(ROWS_AT_ONCE, dim=1)
            return sum(float(self._loss(rows)) * rows.shape[1] for rows in parts)

    def _loss(self, rows: Tensor, masks: Iterator[Tensor] | None = None) -> Tensor:
        """The networks' mean loss on their own `rows`, which are (network, row) indices."""
        count, table_rows, width = self._inputs.shape
        positions = (rows + table_rows * torch.arange(count)[:, None]).flatten()
        inputs = self._inputs.view(-1, width).index_select(0, positions).view(count, -1, width)
        scores = self._networks.forward(inputs, masks).flatten(0, 1) + self._base
        labels = self._labels.index_select(0, rows.flatten())
        if not self._objective.classes:
            losses = functional.mse_loss(scores, labels, reduction="none")
        elif self._objective.classes == 2:
            losses = functional.binary_cross_entropy_with_logits(scores, labels, reduction="none")
        else:
            losses = functional.cross_entropy(scores, labels[:, 0].long(), reduction="none")[:, None]
        return (losses * self._weights.index_select(0, rows.flatten())[:, None]).mean()


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32, order="C"))


def _rate_factor(step: int, total_steps: int) -> float:
    done = (step - 0.5) / total_steps
    return min(done / WARMUP_SHARE, (1 - done) / (1 - WARMUP_SHARE))
