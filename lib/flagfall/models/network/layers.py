"""Build a network's torch module, store its weights and call it."""

import warnings
from copy import deepcopy
from itertools import pairwise

import safetensors.torch
import torch
from torch import Tensor, nn

from flagfall.errors import UserError, first_line
from flagfall.kernels.arrays import Array, channels_first
from flagfall.models.network.architecture import KERNEL_SIZE, POOL_SIZE, Architecture, image_layout
from flagfall.models.network.torch_state import isolated_random_state

ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


def build(architecture: Architecture) -> nn.Module:
    """A new CPU module for `architecture`: a copy of the user's own, or layers with random weights.

    The layers are a plain `nn.Sequential`, so that their weights load without Flagfall.
    """
    if architecture.module is not None:
        return deepcopy(architecture.module)
    network = nn.Sequential(*_convolutional_layers(architecture), *_dense_layers(architecture))
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _convolutional_layers(architecture: Architecture) -> list[nn.Module]:
    if not architecture.convolutions:
        return []
    channels = [shape[0] for shape in architecture.feature_map_shapes()]
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(channels):
        layers.append(nn.Conv2d(inputs, outputs, KERNEL_SIZE, padding=KERNEL_SIZE // 2))
        # Pooling first leaves a quarter of the values for the layers after it.
        layers.append(nn.MaxPool2d(POOL_SIZE, ceil_mode=True))
        if architecture.batch_norm:
            layers.append(nn.BatchNorm2d(outputs))
        layers.append(ACTIVATIONS[architecture.activation]())
    layers.append(nn.Flatten())
    return layers


def _dense_layers(architecture: Architecture) -> list[nn.Module]:
    *widths, output_width = architecture.dense_widths()
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers.append(nn.Linear(inputs, outputs))
        if architecture.batch_norm:
            layers.append(nn.BatchNorm1d(outputs))
        layers.append(ACTIVATIONS[architecture.activation]())
        if architecture.dropout:
            layers.append(nn.Dropout(architecture.dropout))
    layers.append(nn.Linear(widths[-1], output_width))
    return layers


def serialise(module: nn.Module) -> bytes:
    """The weights and buffers of `module`, in the safetensors format."""
    tensors = {}
    for name, tensor in module.state_dict().items():
        # The format refuses tensors that share memory or are not contiguous.
        tensors[name] = tensor.detach().cpu().contiguous().clone()
    return safetensors.torch.save(tensors)


def restore(architecture: Architecture, weights: bytes) -> nn.Module:
    """A new CPU module for `architecture`, in evaluation mode, with the `weights` that `serialise` gave."""
    with isolated_random_state():
        module = build(architecture)
    try:
        module.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        raise UserError(
            f"The stored weights do not fit the module: {first_line(error)}. Give the one that was trained."
        ) from error
    return module.eval()


def as_tensor(array: Array) -> Tensor:
    """A tensor that shares the memory of `array`, and must only be read."""
    with warnings.catch_warnings(action="ignore"):  # torch warns about read-only arrays
        return torch.from_numpy(array)


def as_images(rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A (row, channel, height, width) view of `rows`, each of which is a flattened image of `shape`."""
    if channels_first(shape):
        return rows.view(-1, *shape)
    channels, height, width = image_layout(shape)
    return rows.view(-1, height, width, channels).permute(0, 3, 1, 2)


def forward(module: nn.Module, architecture: Architecture, rows: Tensor) -> Tensor:
    """Call `module`, built from `architecture`, on flat encoded `rows`.

    Returns:
        A (row, class) tensor of logits, or a (row, target) tensor of scaled targets.

    Raises:
        UserError: The user's own module returned anything else.
    """
    if architecture.takes_images:
        rows = as_images(rows, architecture.schema.image_shape)
    outputs = module(rows)
    if not isinstance(outputs, Tensor):
        raise UserError(
            f"The module gave a {type(outputs).__name__}, but a tensor is needed. "
            "Wrap it in a module that returns the tensor, such as its logits."
        )
    expected_shape = (len(rows), architecture.output_width)
    if outputs.shape == expected_shape:
        return outputs
    if (*outputs.shape, 1) == expected_shape:  # a single target may come as a vector
        return outputs.unsqueeze(1)
    raise UserError(
        f"The module gave shape {tuple(outputs.shape)}, but {expected_shape} is needed: "
        "one value for each class or target. Change its last layer."
    )
