"""Hold a pool's rows in memory, and give a rank its slice of each batch of them.

A pool is some blocks whose rows are shuffled together. Its rows are numbered in block order. With several
ranks, each reads and holds only its own blocks, and sends every row to the rank that trains on it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flagfall.dataset.matrix import BlockHandle
from flagfall.engine.gang.rank import Rank
from flagfall.kernels.arrays import Array
from flagfall.models.network.architecture import Architecture
from flagfall.models.network.layers import as_tensor
from flagfall.models.network.rendezvous import all_to_all
from flagfall.models.network.torch_state import device_of
from flagfall.models.readers import blocks_read_by

OVERHEAD_VALUES_PER_ROW = 4  # a row's target and its index in the shuffled order take about this much
EXCHANGE_VALUES = 4 << 20  # the ranks exchange as many batches at once as fit in this, and at least one
RANK_DTYPE = np.int16  # NumPy sorts so small a type by radix


class Slice(NamedTuple):
    """One rank's rows of a batch."""

    rows: Tensor
    targets: Tensor
    positions: slice  # in the pool's shuffled order


class LocalPool:
    """The pool of a `rank` that trains alone, with room for `capacity` rows encoded for `architecture`."""

    def __init__(self, architecture: Architecture, capacity: int, rank: Rank) -> None:
        self._schema = architecture.schema
        self._device = device_of(rank.gpu)
        self._rows = torch.empty(capacity, architecture.width, device=self._device)
        if self._schema.classes:
            self._targets = torch.empty(capacity, dtype=torch.int64, device=self._device)
        else:
            self._targets = torch.empty(capacity, len(self._schema.targets), device=self._device)

    def load(self, blocks: list[BlockHandle], readers: list[int]) -> None:
        """Replace the pool with `blocks`. `readers` has the index of the rank that reads each."""
        self._read(blocks)

    def slices(self, order: Array | None, starts: range) -> Iterator[Slice]:
        """Yield this rank's slice of each batch.

        Args:
            order: The number of the row at each position, or None if the rows are not shuffled.
            starts: The position of each batch's first row. It stops at the pool's size.
        """
        shuffled = None if order is None else self._on_device(order)
        for start in starts:
            positions = slice(start, min(start + starts.step, starts.stop))
            if shuffled is None:
                # A `LossAccumulator` may still hold the targets when the next pool overwrites them.
                yield Slice(self._rows[positions], self._targets[positions].clone(), positions)
            else:
                indices = shuffled[positions]
                yield Slice(
                    self._rows.index_select(0, indices), self._targets.index_select(0, indices), positions
                )

    def _read(self, blocks: list[BlockHandle]) -> None:
        """Encode the blocks, and hold their rows end to end."""
        mean, std = self._schema.target_scaling(self._schema.scale == "standard")
        start = 0
        for handle in blocks:
            block = handle.load()
            part = slice(start, start + block.size)
            self._rows[part] = as_tensor(block.dense())
            targets = torch.from_numpy((block.targets() - mean) / std)
            self._targets[part] = targets.view(self._targets[part].shape)
            start = part.stop

    def _on_device(self, indices: Array) -> Tensor:
        return torch.from_numpy(indices).to(self._device)


class DistributedPool(LocalPool):
    """The part of a pool that one of several ranks holds. All ranks must make the same calls."""

    def __init__(self, architecture: Architecture, capacity: int, rank: Rank) -> None:
        super().__init__(architecture, capacity, rank)
        self._rank = rank
        self._values_per_row = architecture.width + OVERHEAD_VALUES_PER_ROW
        self._reader_of_row = np.empty(0, RANK_DTYPE)
        self._held_index = np.empty(0, np.int32)  # for each row that this rank reads: where it is held

    def load(self, blocks: list[BlockHandle], readers: list[int]) -> None:
        """See `LocalPool.load`."""
        self._read(blocks_read_by(self._rank.index, blocks, readers))
        self._reader_of_row = np.repeat(np.array(readers, RANK_DTYPE), [block.size for block in blocks])
        self._held_index = np.cumsum(self._reader_of_row == self._rank.index, dtype=np.int32) - 1

    def slices(self, order: Array | None, starts: range) -> Iterator[Slice]:
        """See `LocalPool.slices`."""
        if order is None:
            order = np.arange(starts.stop)
        batches_per_exchange = max(1, EXCHANGE_VALUES // (starts.step * self._values_per_row))
        for first in range(0, len(starts), batches_per_exchange):
            bounds = self._slice_bounds(starts[first : first + batches_per_exchange], len(order))
            yield from self._exchanged_slices(order, bounds)

    def _slice_bounds(self, starts: range, pool_size: int) -> Array:
        """A (batch, rank + 1) array of the positions that cut each batch into equal slices."""
        ranks = self._rank.count
        firsts = np.array(starts)[:, None]
        batch_sizes = np.minimum(starts.step, pool_size - firsts)
        return firsts + batch_sizes * np.arange(ranks + 1) // ranks

    def _exchanged_slices(self, order: Array, bounds: Array) -> Iterator[Slice]:
        index = self._rank.index
        slice_sizes = np.diff(bounds)
        rank_of_slice = np.tile(np.arange(self._rank.count, dtype=RANK_DTYPE), len(bounds))
        trainers = np.repeat(rank_of_slice, slice_sizes.ravel())
        rows, targets, received_index = self._exchange(order[bounds[0, 0] : bounds[-1, -1]], trainers)
        indices_by_batch = received_index.split(slice_sizes[:, index].tolist())
        for indices, (start, stop) in zip(
            indices_by_batch, bounds[:, index : index + 2].tolist(), strict=True
        ):
            yield Slice(rows.index_select(0, indices), targets.index_select(0, indices), slice(start, stop))

    def _exchange(self, row_numbers: Array, trainers: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Send each row from the rank that read it to its rank in `trainers`.

        Returns:
            The rows and targets that this rank received, and the indices that put them in the given order.
        """
        rank = self._rank
        readers = self._reader_of_row[row_numbers]
        is_read_here = readers == rank.index
        destinations = trainers[is_read_here]
        sources = readers[trainers == rank.index]
        # Rows travel grouped by rank. The sorts are stable, so both ends agree on the order within a group.
        held = self._held_index[row_numbers[is_read_here]]
        outgoing = self._on_device(held[np.argsort(destinations, kind="stable")])
        received_index = np.empty(len(sources), np.int64)
        received_index[np.argsort(sources, kind="stable")] = np.arange(len(sources))

        send_counts = np.bincount(destinations, minlength=rank.count).tolist()
        receive_counts = np.bincount(sources, minlength=rank.count).tolist()
        rows = all_to_all(self._rows.index_select(0, outgoing), send_counts, receive_counts)
        targets = all_to_all(self._targets.index_select(0, outgoing), send_counts, receive_counts)
        return rows, targets, self._on_device(received_index)
