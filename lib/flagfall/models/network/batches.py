"""Shuffled batches in bounded memory. A global batch depends on the seed, the epoch and the step alone."""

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
from flagfall.models.network.torch_state import device_of
from flagfall.schema.features import Schema

POOL_VALUES = 48 << 20  # rows are shuffled within a pool of random blocks this large
EpochKey = tuple[int, int]  # the seed and the epoch


class Batch(NamedTuple):
    """This rank's part of `size` rows."""

    rows: Tensor
    targets: Tensor
    size: int


class Batches:
    def __init__(self, blocks: list[BlockHandle], schema: Schema, width: int, rank: Rank) -> None:
        self.blocks = blocks
        self.schema = schema
        self.rank = rank
        self.device = device_of(rank.gpu)
        self.size = sum(block.size for block in blocks)
        self.room = min(self.size, max([POOL_VALUES // (width + 4), *(block.size for block in blocks)]))
        self._rows = torch.empty(self.room, width, device=self.device)
        if schema.classes:
            self._targets = torch.empty(self.room, dtype=torch.int64, device=self.device)
        else:
            self._targets = torch.empty(self.room, len(schema.targets), device=self.device)
        self._loaded: list[int] = []

    def epoch(
        self, key: EpochKey, batch_size: int, skip: int = 0, augmentation: Augmentation | None = None
    ) -> Iterator[Batch]:
        """The batches after the first `skip` rows."""
        for number, pool in enumerate(self._pools(key)):
            size = self._size_of(pool)
            if skip < size:
                self._load(pool)
                rng = np.random.default_rng([*key, number])
                yield from self._of_pool(rng, size, batch_size, skip, augmentation)
            skip = max(skip - size, 0)

    def steps(self, key: EpochKey, batch_size: int) -> int:
        """In an epoch. Each pool can end in a short batch."""
        if batch_size >= self.size:
            return 1
        return sum(ceil(self._size_of(pool) / batch_size) for pool in self._pools(key))

    def _of_pool(
        self,
        rng: np.random.Generator,
        size: int,
        batch_size: int,
        skip: int,
        augmentation: Augmentation | None,
    ) -> Iterator[Batch]:
        # All that is random is drawn for the whole pool, so it is the same wherever a rank's part begins.
        order = None
        if batch_size < self.size:
            order = torch.from_numpy(rng.permutation(size)).to(self.device)
        if augmentation:
            draws = torch.from_numpy(augmentation.draw(rng, size)).to(self.device)
        index = self.rank.index
        ranks = self.rank.count
        for start in range(skip, size, batch_size):
            count = min(batch_size, size - start)
            own = slice(start + count * index // ranks, start + count * (index + 1) // ranks)
            if order is None:
                rows = self._rows[own]
                targets = self._targets[own].clone()  # a tally may hold them beyond this pool
            else:
                chosen = order[own]
                rows = self._rows.index_select(0, chosen)
                targets = self._targets.index_select(0, chosen)
            if augmentation:
                rows = augmentation.apply(rows, draws[own])
            yield Batch(rows, targets, count)

    def _pools(self, key: EpochKey) -> Iterator[list[int]]:
        """Of about equal size, so that the last is as well mixed as the others."""
        share = self.size / ceil(self.size / self.room)
        pool: list[int] = []
        size = 0
        for block in np.random.default_rng(key).permutation(len(self.blocks)).tolist():
            if size + self.blocks[block].size > self.room or size >= share:
                yield sorted(pool)
                pool = []
                size = 0
            pool.append(block)
            size += self.blocks[block].size
        yield sorted(pool)

    def _size_of(self, pool: list[int]) -> int:
        return sum(self.blocks[block].size for block in pool)

    def _load(self, pool: list[int]) -> None:
        if pool == self._loaded:
            return
        mean, std = self.schema.target_scaling(self.schema.scale == "standard")
        start = 0
        for number in pool:
            block = self.blocks[number].load()
            part = slice(start, start + block.size)
            self._rows[part] = as_tensor(block.dense())
            targets = torch.from_numpy((block.targets() - mean) / std)
            self._targets[part] = targets.view(self._targets[part].shape)
            start = part.stop
        self._loaded = pool
