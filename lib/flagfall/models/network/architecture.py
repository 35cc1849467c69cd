"""The shape and cost of a network, worked out without torch."""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil, prod
from typing import Any

from flagfall.kernels.arrays import channels_first
from flagfall.schema.features import Schema

KERNEL_SIZE = 3
POOL_SIZE = 2
PIXELS_PER_USE = 256  # ResNets and vision transformers apply a weight about once for each 16 × 16 pixels


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a network and call it.

    Attributes:
        schema: The features and targets.
        width: The number of values in an encoded row.
        module: The user's own torch module, which replaces the layers below. It is None if there is none,
            and only a name if a stored run was opened without it.
        convolutions: The output channels of each convolution, which is followed by max pooling.
        hidden: The width of each hidden dense layer.
        activation: The name of the activation function.
        batch_norm: Whether batch normalisation comes before each activation.
        dropout: The probability of dropout after each hidden dense layer.
    """

    schema: Schema
    width: int
    module: Any
    convolutions: list[int]
    hidden: list[int]
    activation: str
    batch_norm: bool
    dropout: float

    @property
    def output_width(self) -> int:
        """The number of outputs for a row: one for each class, or else one for each target."""
        return len(self.schema.classes or self.schema.targets)

    @property
    def takes_images(self) -> bool:
        """Whether the module is given (N, C, H, W) images, and not flat rows."""
        return self.schema.has_only_images and (bool(self.convolutions) or self.module is not None)

    @property
    def lacks_module(self) -> bool:
        """Whether the user's own module is known only by name, because a run never stores code."""
        return isinstance(self.module, str)

    def feature_map_shapes(self) -> list[tuple[int, ...]]:
        """The (channels, height, width) of the image, and then of each convolution's pooled output."""
        shapes = [image_layout(self.schema.image_shape)]
        for channels in self.convolutions:
            _, height, width = shapes[-1]
            shapes.append((channels, ceil(height / POOL_SIZE), ceil(width / POOL_SIZE)))
        return shapes

    def dense_widths(self) -> list[int]:
        """The input width of the first dense layer, and then the output width of each."""
        input_width = prod(self.feature_map_shapes()[-1]) if self.convolutions else self.width
        return [input_width, *self.hidden, self.output_width]

    def work_per_row(self) -> int:
        """The approximate number of multiplications in one row's forward pass."""
        if self.lacks_module:
            return 0
        if self.module is not None:
            return self._work_of_users_module()
        work = sum(inputs * outputs for inputs, outputs in pairwise(self.dense_widths()))
        if self.convolutions:
            for input_shape, (channels, _, _) in pairwise(self.feature_map_shapes()):
                work += KERNEL_SIZE**2 * prod(input_shape) * channels
        return work

    def _work_of_users_module(self) -> int:
        weight_count = sum(parameter.numel() for parameter in self.module.parameters())
        if not self.schema.has_only_images:
            return weight_count
        _, height, width = image_layout(self.schema.image_shape)
        return weight_count * max(1, height * width // PIXELS_PER_USE)


def image_layout(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The (channels, height, width) of an image whose `shape` has its channels first, last or not at all."""
    if channels_first(shape):
        return shape
    channels = shape[2] if len(shape) > 2 else 1
    return (channels, *shape[:2])
