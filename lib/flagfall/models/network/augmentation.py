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
    """Pads each image with zeros, crops it back to its size at a random offset, and may mirror it."""

    shape: tuple[int, ...]  # of an image, as it is stored
    flip: bool  # whether half of the images are mirrored left to right
    padding: int  # pixels on each side

    def draw(self, rng: np.random.Generator, images: int) -> Array:
        """Draw from `rng` a row for each of `images` images: its crop's top and left, and 1 to mirror it."""
        offsets = 2 * self.padding + 1
        orientations = 2 if self.flip else 1
        return rng.integers([offsets, offsets, orientations], size=(images, 3))

    def apply(self, rows: Tensor, draws: Tensor) -> Tensor:
        """New rows from the flattened images in `rows`, each cropped and mirrored by its row of `draws`."""
        images = as_images(rows, self.shape)
        count, _, height, width = images.shape
        top, left, mirrored = draws.split(1, dim=1)
        y = torch.arange(height, device=rows.device)
        x = torch.arange(width, device=rows.device)
        source_y = top + y
        source_x = left + torch.where(mirrored == 1, width - 1 - x, x)
        image_index = torch.arange(count, device=rows.device)
        # With the channels last, one gather makes all the crops.
        padded = functional.pad(images, [self.padding] * 4).permute(0, 2, 3, 1)
        crops = padded[image_index[:, None, None], source_y[:, :, None], source_x[:, None, :]]
        if channels_first(self.shape):
            crops = crops.permute(0, 3, 1, 2)
        return crops.contiguous().view(rows.shape)
