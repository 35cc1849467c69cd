"""Hold a pool's rows in memory, and give a rank its slice of each batch of them.

A pool is some blocks whose rows are shuffled together. Its rows are numbered in block order. Each block is read
and encoded by one rank, which sends its rows to the ranks that train on them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flagfall.dataset.matrix import BlockHandle
from flagfall.engine.gang.rank import Rank
from flagfall.kernels.arrays import Array
from flagfall.models.network.architecture import Architecture
from flagfall.models.network.layers import as_tensor
from flagfall.models.network.row_exchange import all_to_all, broadcast
from flagfall.models.network.torch_state import device_of
from flagfall.models.readers import blocks_read_by

OVERHEAD_VALUES_PER_ROW = 4  # a row's target and its index in the shuffled order take about this much
EXCHANGE_VALUES = 4 << 20  # the ranks exchange as many batches at once as fit in this, and at least one
BATCHES_CUT_AT_ONCE = 1024
RANK_DTYPE = np.int16  # NumPy sorts so small a type by radix


class Slice(NamedTuple):
    """One rank's rows of a batch."""

    rows: Tensor
    targets: Tensor
    positions: slice  # in the pool's shuffled order


class Pool(ABC):
    """What `rank` holds of a pool of at most `capacity` rows, encoded for `architecture`.

    If the rows have weights, each is divided by `mean_weight` and travels as its row's last value.
    All ranks must make the same calls.
    """

    def __init__(
        self, architecture: Architecture, capacity: int, rank: Rank, mean_weight: float | None
    ) -> None:
        self._schema = architecture.schema
        self._rank = rank
        self._device = device_of(rank.gpu)
        self._mean_weight = mean_weight
        self._width = architecture.width
        weight_columns = 0 if mean_weight is None else 1
        self._rows = torch.empty(capacity, self._width + weight_columns, device=self._device)
        if self._schema.classes:
            self._targets = torch.empty(capacity, dtype=torch.int64, device=self._device)
        else:
            self._targets = torch.empty(capacity, len(self._schema.targets), device=self._device)

    @abstractmethod
    def load(self, blocks: list[BlockHandle], readers: list[int]) -> None:
        """Replace the pool with `blocks`. `readers` has the index of the rank that reads each."""

    @abstractmethod
    def slices(self, order: Array | None, starts: range) -> Iterator[Slice]:
        """Yield this rank's slice of each batch.

        Args:
            order: The number of the row at each position, or None if the rows are not shuffled.
            starts: The position of each batch's first row. It stops at the pool's size.
        """

    def _read(self, handle: BlockHandle, part: slice) -> None:
        """Encode a block into `part` of the held rows."""
        block = handle.load()
        mean, std = self._schema.target_scaling(self._schema.scale == "standard")
        self._rows[part, : self._width] = as_tensor(block.dense())
        if self._mean_weight is not None:
            self._rows[part, -1] = torch.as_tensor(block.fit_weights()) / self._mean_weight
        targets = torch.from_numpy((block.targets() - mean) / std)
        self._targets[part] = targets.view(self._targets[part].shape)

    def _on_device(self, indices: Array) -> Tensor:
        return torch.from_numpy(indices).to(self._device)


class ReplicatedPool(Pool):
    """Every rank holds all the rows, so they are sent only once, however many epochs use them."""

    def load(self, blocks: list[BlockHandle], readers: list[int]) -> None:
        """See `Pool.load`."""
        parts = _end_to_end(blocks)
        for block, part, reader in zip(blocks, parts, readers, strict=True):
            if reader == self._rank.index:
                self._read(block, part)
        if self._rank.count == 1:
            return
        # In a loop of its own, so that the ranks read at the same time.
        for part, reader in zip(parts, readers, strict=True):
            broadcast(self._rows[part], reader)
            broadcast(self._targets[part], reader)

    def slices(self, order: Array | None, starts: range) -> Iterator[Slice]:
        """See `Pool.slices`."""
        shuffled = None if order is None else self._on_device(order)
        for first in range(0, len(starts), BATCHES_CUT_AT_ONCE):
            bounds = _slice_bounds(starts[first : first + BATCHES_CUT_AT_ONCE], starts.stop, self._rank.count)
            for positions in _slices_of(self._rank, bounds):
                if shuffled is None:
                    # A `LossAccumulator` may still hold the targets when the next pool overwrites them.
                    yield Slice(self._rows[positions], self._targets[positions].clone(), positions)
                else:
                    yield _gathered(self._rows, self._targets, shuffled[positions], positions)


class ShardedPool(Pool):
    """Each rank holds the blocks that it read, and receives only the rows of its own slices."""

    def load(self, blocks: list[BlockHandle], readers: list[int]) -> None:
        """See `Pool.load`."""
        own_blocks = blocks_read_by(self._rank.index, blocks, readers)
        for block, part in zip(own_blocks, _end_to_end(own_blocks), strict=True):
            self._read(block, part)
        self._reader_of_row = np.repeat(np.array(readers, RANK_DTYPE), [block.size for block in blocks])
        # For each row that this rank read: where it is held.
        self._held_index = np.cumsum(self._reader_of_row == self._rank.index, dtype=np.int32) - 1

    def slices(self, order: Array | None, starts: range) -> Iterator[Slice]:
        """See `Pool.slices`."""
        if order is None:
            order = np.arange(starts.stop)
        values_per_batch = starts.step * (self._rows.shape[1] + OVERHEAD_VALUES_PER_ROW)
        batches_per_exchange = max(1, EXCHANGE_VALUES // values_per_batch)
        for first in range(0, len(starts), batches_per_exchange):
            bounds = _slice_bounds(
                starts[first : first + batches_per_exchange], starts.stop, self._rank.count
            )
            yield from self._exchanged_slices(order, bounds)

    def _exchanged_slices(self, order: Array, bounds: Array) -> Iterator[Slice]:
        slice_sizes = np.diff(bounds)
        rank_of_slice = np.tile(np.arange(self._rank.count, dtype=RANK_DTYPE), len(bounds))
        trainers = np.repeat(rank_of_slice, slice_sizes.ravel())
        rows, targets, received_index = self._exchange(order[bounds[0, 0] : bounds[-1, -1]], trainers)
        indices_by_batch = received_index.split(slice_sizes[:, self._rank.index].tolist())
        for indices, positions in zip(indices_by_batch, _slices_of(self._rank, bounds), strict=True):
            yield _gathered(rows, targets, indices, positions)

    def _exchange(self, row_numbers: Array, trainers: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Send each row from the rank that read it to its rank in `trainers`.

        Returns:
            The rows and targets that this rank received, and the indices that put them in the given order.
        """
        rank = self._rank
        readers = self._reader_of_row[row_numbers]
        read_here = np.flatnonzero(readers == rank.index)
        destinations = trainers[read_here]
        sources = readers[trainers == rank.index]
        # Rows travel grouped by rank. The sorts are stable, so both ends agree on the order within a group.
        held = self._held_index[row_numbers[read_here]]
        outgoing = self._on_device(held[np.argsort(destinations, kind="stable")])
        received_index = np.empty(len(sources), np.int64)
        received_index[np.argsort(sources, kind="stable")] = np.arange(len(sources))

        send_counts = np.bincount(destinations, minlength=rank.count).tolist()
        receive_counts = np.bincount(sources, minlength=rank.count).tolist()
        rows = all_to_all(self._rows.index_select(0, outgoing), send_counts, receive_counts)
        targets = all_to_all(self._targets.index_select(0, outgoing), send_counts, receive_counts)
        return rows, targets, self._on_device(received_index)


def _end_to_end(blocks: list[BlockHandle]) -> list[slice]:
    """Where each block's rows lie, if they follow each other."""
    bounds = accumulate((block.size for block in blocks), initial=0)
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def _slice_bounds(starts: range, pool_size: int, ranks: int) -> Array:
    """A (batch, ranks + 1) array of the positions that cut the batches at `starts` into equal slices."""
    firsts = np.array(starts)[:, None]
    batch_sizes = np.minimum(starts.step, pool_size - firsts)
    return firsts + batch_sizes * np.arange(ranks + 1) // ranks


def _slices_of(rank: Rank, bounds: Array) -> list[slice]:
    """The rank's positions in each batch, given what `_slice_bounds` gave."""
    return [slice(start, stop) for start, stop in bounds[:, rank.index : rank.index + 2].tolist()]


def _gathered(rows: Tensor, targets: Tensor, indices: Tensor, positions: slice) -> Slice:
    return Slice(rows.index_select(0, indices), targets.index_select(0, indices), positions)
