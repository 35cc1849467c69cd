"""Shuffled batches in bounded memory.

An epoch groups the blocks at random into pools, and shuffles the rows within each pool. Every rank loads the
same pools and takes its own slice of each batch. A batch therefore depends only on the seed, the epoch and
the step, and not on the number of ranks.
"""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flagfall.dataset.matrix import BlockHandle
from flagfall.engine.gang.rank import Rank
from flagfall.models.network.augmentation import Augmentation
from flagfall.models.network.layers import as_tensor
from flagfall.models.network.plan import TrainingPlan
from flagfall.models.network.torch_state import device_of

POOL_VALUES = 48 << 20  # the size of a pool, in float32 values
OVERHEAD_VALUES_PER_ROW = 4  # a row's target and its index in the shuffled order take about this much


class TrainingBatch(NamedTuple):
    """One rank's slice of a batch. It can be empty."""

    rows: Tensor  # (row, encoded value)
    targets: Tensor  # a class index for each row, or (row, target) scaled targets
    global_size: int  # the rows of the batch on all ranks together


class BatchLoader:
    """Cuts `blocks` into batches for `rank`, on its device. It holds one pool at a time.

    Attributes:
        size: The number of rows in an epoch.
        pool_capacity: The greatest number of rows in a pool.
    """

    def __init__(self, blocks: list[BlockHandle], plan: TrainingPlan, rank: Rank) -> None:
        self._blocks = blocks
        self._schema = plan.architecture.schema
        self._seed = plan.seed
        self._rank = rank
        self._device = device_of(rank.gpu)
        self.size = sum(block.size for block in blocks)

        width = plan.architecture.width
        affordable_rows = POOL_VALUES // (width + OVERHEAD_VALUES_PER_ROW)
        largest_block = max(block.size for block in blocks)
        self.pool_capacity = min(self.size, max(affordable_rows, largest_block))
        self._rows = torch.empty(self.pool_capacity, width, device=self._device)
        if self._schema.classes:
            self._targets = torch.empty(self.pool_capacity, dtype=torch.int64, device=self._device)
        else:
            self._targets = torch.empty(self.pool_capacity, len(self._schema.targets), device=self._device)
        self._loaded_pool: list[int] = []

    def batches(
        self, epoch: int, batch_size: int, skip: int = 0, augmentation: Augmentation | None = None
    ) -> Iterator[TrainingBatch]:
        """Go through the rows once.

        Args:
            epoch: The epoch's number, which decides the order.
            batch_size: The rows in a batch, over all ranks. No batch spans two pools.
            skip: The number of rows to leave out at the start, to resume within an epoch.
            augmentation: What is applied to each batch's images, if anything.

        Yields:
            This rank's slice of each batch.
        """
        for pool_index, pool in enumerate(self._pools(epoch)):
            pool_size = self._size_of(pool)
            if skip < pool_size:
                self._load(pool)
                rng = np.random.default_rng([self._seed, epoch, pool_index])
                yield from self._batches_of_pool(rng, pool_size, batch_size, skip, augmentation)
            skip = max(skip - pool_size, 0)

    def count_steps(self, epoch: int, batch_size: int) -> int:
        """The number of optimiser steps in `epoch`, for batches of `batch_size` rows."""
        if batch_size >= self.size:
            return 1
        # Each pool can end in a short batch.
        return sum(ceil(self._size_of(pool) / batch_size) for pool in self._pools(epoch))

    def _batches_of_pool(
        self,
        rng: np.random.Generator,
        pool_size: int,
        batch_size: int,
        skip: int,
        augmentation: Augmentation | None,
    ) -> Iterator[TrainingBatch]:
        # All that is random is drawn for the whole pool, so it is the same wherever a rank's slice begins.
        order = None
        if batch_size < self.size:
            order = torch.from_numpy(rng.permutation(pool_size)).to(self._device)
        if augmentation:
            draws = torch.from_numpy(augmentation.draw(rng, pool_size)).to(self._device)
        for start in range(skip, pool_size, batch_size):
            global_size = min(batch_size, pool_size - start)
            local = self._local_slice(start, global_size)
            if order is None:
                rows = self._rows[local]
                # A `LossAccumulator` may still hold the targets when the next pool overwrites them.
                targets = self._targets[local].clone()
            else:
                indices = order[local]
                rows = self._rows.index_select(0, indices)
                targets = self._targets.index_select(0, indices)
            if augmentation:
                rows = augmentation.apply(rows, draws[local])
            yield TrainingBatch(rows, targets, global_size)

    def _local_slice(self, start: int, global_size: int) -> slice:
        """This rank's part of the batch that begins at `start`."""
        rank = self._rank
        first = global_size * rank.index // rank.count
        stop = global_size * (rank.index + 1) // rank.count
        return slice(start + first, start + stop)

    def _pools(self, epoch: int) -> Iterator[list[int]]:
        """Each pool's block indices. Pools are about equal, so that the last is as well mixed as the others."""
        pool_count = ceil(self.size / self.pool_capacity)
        even_size = self.size / pool_count
        rng = np.random.default_rng([self._seed, epoch])
        pool: list[int] = []
        pool_size = 0
        for index in rng.permutation(len(self._blocks)).tolist():
            block_size = self._blocks[index].size
            if pool_size + block_size > self.pool_capacity or pool_size >= even_size:
                yield sorted(pool)
                pool = []
                pool_size = 0
            pool.append(index)
            pool_size += block_size
        yield sorted(pool)

    def _size_of(self, pool: list[int]) -> int:
        return sum(self._blocks[index].size for index in pool)

    def _load(self, pool: list[int]) -> None:
        if pool == self._loaded_pool:
            return
        mean, std = self._schema.target_scaling(self._schema.scale == "standard")
        start = 0
        for index in pool:
            block = self._blocks[index].load()
            part = slice(start, start + block.size)
            self._rows[part] = as_tensor(block.dense())
            targets = torch.from_numpy((block.targets() - mean) / std)
            self._targets[part] = targets.view(self._targets[part].shape)
            start = part.stop
        self._loaded_pool = pool
