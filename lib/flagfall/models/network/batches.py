"""Shuffled batches in bounded memory. A global batch depends on the seed, the epoch and the step alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flagfall.features.matrix import BlockHandle
from flagfall.features.schema import Schema
from flagfall.models.network.layers import as_tensor

POOL_VALUES = 48 << 20  # rows are shuffled within a pool of random blocks this large


class Batch(NamedTuple):
    """This rank's part of `size` rows."""

    rows: Tensor
    targets: Tensor
    size: int


class Batches:
    def __init__(
        self,
        blocks: list[BlockHandle],
        schema: Schema,
        width: int,
        rank: int,
        ranks: int,
        device: torch.device,
    ) -> None:
        self.blocks, self.schema, self.rank, self.ranks, self.device = blocks, schema, rank, ranks, device
        self.size = sum(block.size for block in blocks)
        self.room = min(self.size, max([POOL_VALUES // (width + 4), *(block.size for block in blocks)]))
        self._rows = torch.empty(self.room, width, device=device)
        shape, dtype = (
            ((self.room,), torch.int64)
            if schema.classes
            else ((self.room, len(schema.targets)), torch.float32)
        )
        self._targets = torch.empty(shape, dtype=dtype, device=device)
        self._loaded: list[int] = []

    def epoch(self, key: tuple[int, int], batch_size: int, skip: int = 0) -> Iterator[Batch]:
        """The batches after the first `skip` rows."""
        rng = np.random.default_rng(key)
        for number, pool in enumerate(self._pools(rng.permutation(len(self.blocks)).tolist())):
            size = sum(self.blocks[block].size for block in pool)
            if skip < size:
                self._load(pool)
                order = (
                    None
                    if batch_size >= self.size
                    else torch.from_numpy(np.random.default_rng([*key, number]).permutation(size)).to(
                        self.device
                    )
                )
                for start in range(skip, size, batch_size):
                    count = min(batch_size, size - start)
                    own = slice(
                        start + count * self.rank // self.ranks, start + count * (self.rank + 1) // self.ranks
                    )
                    if order is None:
                        yield Batch(self._rows[own], self._targets[own], count)
                    else:
                        chosen = order[own]
                        yield Batch(
                            self._rows.index_select(0, chosen), self._targets.index_select(0, chosen), count
                        )
            skip = max(skip - size, 0)

    def _pools(self, order: list[int]) -> Iterator[list[int]]:
        """Of about equal size, so that the last is as well mixed as the others."""
        share = self.size / -(-self.size // self.room)
        pool: list[int] = []
        size = 0
        for block in order:
            if size + self.blocks[block].size > self.room or size >= share:
                yield sorted(pool)
                pool, size = [], 0
            pool.append(block)
            size += self.blocks[block].size
        yield sorted(pool)

    def _load(self, pool: list[int]) -> None:
        start, (mean, std) = 0, self.schema.target_scaling(self.schema.scale == "standard")
        for handle in (self.blocks[block] for block in pool if pool != self._loaded):
            block, part = handle.load(), slice(start, start := start + handle.size)
            self._rows[part] = as_tensor(block.dense())
            self._targets[part] = torch.from_numpy((block.targets() - mean) / std).view(
                self._targets[part].shape
            )
        self._loaded = pool
