"""Shuffled batches in bounded memory.

An epoch groups the blocks at random into pools, and shuffles the rows within each pool. Every rank draws the
same order and takes its own slice of each batch, whichever ranks read those rows. A batch therefore depends
only on the seed, the epoch and the step, and not on the number of ranks.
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
from flagfall.models.network.plan import TrainingPlan
from flagfall.models.network.pools import OVERHEAD_VALUES_PER_ROW, ReplicatedPool, ShardedPool
from flagfall.models.network.torch_state import device_of

POOL_VALUES = 48 << 20  # the size of a pool, in float32 values


class TrainingBatch(NamedTuple):
    """One rank's slice of a batch. It can be empty."""

    rows: Tensor  # (row, encoded value)
    targets: Tensor  # a class index for each row, or (row, target) scaled targets
    global_size: int  # the rows of the batch on all ranks together
    weights: Tensor | None = None  # of the rows. Their mean over the training rows is 1.


class BatchLoader:
    """Cuts `blocks` into batches for `rank`, on its device. It holds one pool at a time.

    `readers` has the index of the rank that reads each block. The ranks exchange rows as they go, so all of
    them must take the same batches.

    Attributes:
        size: The number of rows in an epoch.
        pool_capacity: The greatest number of rows in a pool.
    """

    def __init__(self, blocks: list[BlockHandle], readers: list[int], plan: TrainingPlan, rank: Rank) -> None:
        self._blocks = blocks
        self._readers = readers
        self._seed = plan.seed
        self._is_weighted = plan.mean_weight is not None
        self._device = device_of(rank.gpu)
        self.size = sum(block.size for block in blocks)

        width = plan.architecture.width
        affordable_rows = POOL_VALUES // (width + OVERHEAD_VALUES_PER_ROW)
        largest_block = max(block.size for block in blocks)
        self.pool_capacity = min(self.size, max(affordable_rows, largest_block))
        is_one_pool = self.pool_capacity == self.size
        pool_type = ReplicatedPool if is_one_pool or rank.count == 1 else ShardedPool
        self._pool = pool_type(plan.architecture, self.pool_capacity, rank, plan.mean_weight)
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
        order = rng.permutation(pool_size) if batch_size < self.size else None
        if augmentation:
            draws = torch.from_numpy(augmentation.draw(rng, pool_size)).to(self._device)
        starts = range(skip, pool_size, batch_size)
        for start, (rows, targets, positions) in zip(starts, self._pool.slices(order, starts), strict=True):
            weights = None
            if self._is_weighted:
                weights = rows[:, -1].clone()
                rows = rows[:, :-1].contiguous()
            if augmentation:
                rows = augmentation.apply(rows, draws[positions])
            yield TrainingBatch(rows, targets, min(batch_size, pool_size - start), weights)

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
        blocks = [self._blocks[index] for index in pool]
        readers = [self._readers[index] for index in pool]
        self._pool.load(blocks, readers)
        self._loaded_pool = pool
