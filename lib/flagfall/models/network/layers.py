"""Build a network, feed it and read its outputs."""

import warnings
from copy import deepcopy
from math import ceil
from threading import RLock
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

from flagfall.errors import UserError, first_line
from flagfall.features.matrix import Block
from flagfall.features.schema import Schema
from flagfall.kernels.arrays import Array, channels_first
from flagfall.models.network.settings import NetworkSettings, image_layout

ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
PREDICT_WORK = 1 << 28  # multiplications in one forward call, which bounds its activations too
RANDOM_STATE = RLock()  # torch has one for the whole process, and trials share a process


def build(settings: NetworkSettings, schema: Schema, width: int) -> nn.Module:
    """A plain `nn.Sequential`, so that its weights load without Flagfall."""
    if settings.module is not None:
        return deepcopy(settings.module)
    layers: list[nn.Module] = []
    if settings.convolutions:
        channels, height, across = image_layout(schema.image_shape)
        for out in settings.convolutions:
            # Pooling first leaves a quarter of the values for the layers after it.
            layers += [nn.Conv2d(channels, out, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True)]
            layers += [*[nn.BatchNorm2d(out)] * settings.batch_norm, ACTIVATIONS[settings.activation]()]
            channels, height, across = out, ceil(height / 2), ceil(across / 2)
        layers.append(nn.Flatten())
        width = channels * height * across
    for out in settings.hidden:
        layers += [nn.Linear(width, out), *[nn.BatchNorm1d(out)] * settings.batch_norm]
        layers += [
            ACTIVATIONS[settings.activation](),
            *[nn.Dropout(settings.dropout)] * bool(settings.dropout),
        ]
        width = out
    network = nn.Sequential(*layers, nn.Linear(width, len(schema.classes or schema.targets)))
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def restore(settings: NetworkSettings, schema: Schema, width: int, weights: bytes) -> nn.Module:
    with RANDOM_STATE, torch.random.fork_rng(devices=[]):
        module = build(settings, schema, width)
    try:
        module.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        raise UserError(
            f"The stored weights do not fit the module: {first_line(error)}. Give the one that was trained."
        ) from error
    return module.eval()


def serialise(module: nn.Module) -> bytes:
    return safetensors.torch.save(
        {name: each.detach().cpu().contiguous().clone() for name, each in module.state_dict().items()}
    )


def as_tensor(array: Array) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # about read-only arrays, which nothing here writes
        return torch.from_numpy(array)


def forward(module: nn.Module, settings: NetworkSettings, schema: Schema, rows: Tensor) -> Tensor:
    """A (row, class or target) tensor. Convolutions and the user's module get images as (N, C, H, W)."""
    if (
        (shape := schema.image_shape)
        and len(schema.inputs) == 1
        and (settings.convolutions or settings.module is not None)
    ):
        channels, height, across = image_layout(shape)
        rows = (
            rows.view(-1, *shape)
            if channels_first(shape)
            else rows.view(-1, height, across, channels).permute(0, 3, 1, 2)
        )
    outputs, wanted = module(rows), (len(rows), len(schema.classes or schema.targets))
    if outputs.shape != wanted and (outputs.shape, 1) != (wanted[:1], wanted[1]):
        raise UserError(
            f"The module gave shape {tuple(outputs.shape)}, but {wanted} is needed: "
            "one value for each class or target. Change its last layer."
        )
    return outputs.view(wanted)


def predict(module: nn.Module, settings: NetworkSettings, schema: Schema, block: Block) -> Array:
    rows = as_tensor(block.dense())
    step = int(np.clip(PREDICT_WORK // max(settings.work_per_row(schema, rows.shape[1]), 1), 64, 4096))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # tasks already fill the cores
    try:
        with torch.inference_mode():
            outputs = torch.cat(
                [forward(module, settings, schema, part) for part in rows.split(step)]
            ).double()
            if schema.classes:
                return outputs.softmax(1).numpy()
    finally:
        torch.set_num_threads(threads)
    mean, std = schema.target_scaling(schema.scale == "standard")
    return outputs.numpy() * std + mean


class SharedBatchNorm(_BatchNorm):
    """Normalises by the whole batch across ranks. Torch's own refuses the CPU, and a batch of one row."""

    def forward(self, values: Tensor) -> Tensor:
        shared = distributed.is_initialized()
        if not self.training or (not shared and values.numel() > values.shape[1]):
            return super().forward(values)
        across, shape = [0, *range(2, values.ndim)], [1, -1, *[1] * (values.ndim - 2)]
        size = values.new_full((self.num_features,), values.numel() / self.num_features, dtype=torch.float64)
        sums = torch.stack(
            [size, values.sum(across, dtype=torch.float64), values.double().square().sum(across)]
        )
        count, total, squares = _SumOverRanks.apply(sums) if shared else sums  # type: ignore[no-untyped-call]
        mean = total / count
        mean, variance = mean.float(), (squares / count - mean.square()).clamp_min(0).float()
        if self.running_mean is not None and self.running_var is not None and count[0] > 1:
            with torch.no_grad():
                self.running_mean.lerp_(mean, self.momentum or 0.1)
                self.running_var.lerp_(variance * (count / (count - 1)).float(), self.momentum or 0.1)
        normal = (values - mean.view(shape)) * torch.rsqrt(variance + self.eps).view(shape)
        return normal * self.weight.view(shape) + self.bias.view(shape) if self.affine else normal

    def _check_input_dim(self, input: Tensor) -> None:
        """It stands in for the layers of every dimension."""


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.clone())
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, gradient.contiguous())


def share_batch_norms(module: nn.Module) -> None:
    for layer in module.modules():
        if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            layer.__class__ = SharedBatchNorm
