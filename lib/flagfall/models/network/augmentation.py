"""Random flips and crops of training images."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flagfall.kernels.arrays import Array, channels_first
from flagfall.models.network.layers import as_images


@dataclass(frozen=True)
class Augmentation:
    shape: tuple[int, ...]
    flip: bool
    padding: int

    def draw(self, rng: np.random.Generator, images: int) -> Array:
        """For each image: its crop's top and left edges, and 1 if it is mirrored."""
        places = 2 * self.padding + 1
        return rng.integers([places, places, 2 if self.flip else 1], size=(images, 3))

    def apply(self, rows: Tensor, draws: Tensor) -> Tensor:
        images = as_images(rows, self.shape)
        count, _, height, width = images.shape
        top, left, mirrored = draws.split(1, dim=1)
        down = torch.arange(height, device=rows.device)
        across = torch.arange(width, device=rows.device)
        lines = top + down
        columns = left + torch.where(mirrored == 1, width - 1 - across, across)
        each = torch.arange(count, device=rows.device)
        padded = functional.pad(images, [self.padding] * 4).permute(0, 2, 3, 1)
        crops = padded[each[:, None, None], lines[:, :, None], columns[:, None, :]]
        if channels_first(self.shape):
            crops = crops.permute(0, 3, 1, 2)
        return crops.contiguous().view(rows.shape)
