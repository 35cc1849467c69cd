"""Build a network, store its weights and call it."""

import warnings
from copy import deepcopy
from math import ceil

import safetensors.torch
import torch
from torch import Tensor, nn

from flagfall.errors import UserError, first_line
from flagfall.kernels.arrays import Array, channels_first
from flagfall.models.network.estimator import NetworkSettings, image_layout
from flagfall.models.network.torch_state import own_random_state
from flagfall.schema.features import Schema

ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


def build(settings: NetworkSettings, schema: Schema, width: int) -> nn.Module:
    """On the CPU. A plain `nn.Sequential`, so that its weights load without Flagfall."""
    if settings.module is not None:
        return deepcopy(settings.module)
    activation = ACTIVATIONS[settings.activation]
    network = nn.Sequential()
    if settings.convolutions:
        channels, height, across = image_layout(schema.image_shape)
        for out in settings.convolutions:
            network.append(nn.Conv2d(channels, out, 3, padding=1))
            # Pooling first leaves a quarter of the values for the layers after it.
            network.append(nn.MaxPool2d(2, ceil_mode=True))
            if settings.batch_norm:
                network.append(nn.BatchNorm2d(out))
            network.append(activation())
            channels = out
            height = ceil(height / 2)
            across = ceil(across / 2)
        network.append(nn.Flatten())
        width = channels * height * across
    for out in settings.hidden:
        network.append(nn.Linear(width, out))
        if settings.batch_norm:
            network.append(nn.BatchNorm1d(out))
        network.append(activation())
        if settings.dropout:
            network.append(nn.Dropout(settings.dropout))
        width = out
    network.append(nn.Linear(width, len(schema.classes or schema.targets)))
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def restore(settings: NetworkSettings, schema: Schema, width: int, weights: bytes) -> nn.Module:
    with own_random_state():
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


def as_images(rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A (row, channel, height, width) view of rows of pixels."""
    if channels_first(shape):
        return rows.view(-1, *shape)
    channels, height, across = image_layout(shape)
    return rows.view(-1, height, across, channels).permute(0, 3, 1, 2)


def forward(module: nn.Module, settings: NetworkSettings, schema: Schema, rows: Tensor) -> Tensor:
    """A (row, class or target) tensor. Convolutions and the user's module get images as (N, C, H, W)."""
    if schema.has_only_images and (settings.convolutions or settings.module is not None):
        rows = as_images(rows, schema.image_shape)
    outputs = module(rows)
    if not isinstance(outputs, Tensor):
        raise UserError(
            f"The module gave a {type(outputs).__name__}, but a tensor is needed. "
            "Wrap it in a module that returns the tensor, such as its logits."
        )
    wanted = (len(rows), len(schema.classes or schema.targets))
    if outputs.shape == wanted:
        return outputs
    if (*outputs.shape, 1) == wanted:
        return outputs.unsqueeze(1)
    raise UserError(
        f"The module gave shape {tuple(outputs.shape)}, but {wanted} is needed: "
        "one value for each class or target. Change its last layer."
    )
