"""The label stage: store every kept row's cluster."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, pairwise
from operator import add
from typing import Any, NamedTuple, Self, cast

import numpy as np

from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.stored_blocks import StoredBlock, StoredBlocks
from flagfall.events import Advanced, PassStarted
from flagfall.kernels.arrays import Array
from flagfall.kernels.kmeans.nearest import ClusterTotals
from flagfall.models.clustering.gpu_steps import Shard, in_shards
from flagfall.models.clustering.prototypes import Clustering
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray
from flagfall.store.files import remove

NO_LABEL = -1  # in the unused slots of a chunk


class _ChunkGroup(NamedTuple):
    """The chunks whose labels one task writes."""

    blocks: dict[int, list[StoredBlock]]  # by chunk
    shard: Shard | None = None  # the same rows, on a GPU

    @classmethod
    def of(cls, chunks: range, blocks: StoredBlocks, shard: Shard | None = None) -> Self:
        return cls({chunk: list(blocks.of_chunks(range(chunk, chunk + 1))) for chunk in chunks}, shard)


@dataclass(frozen=True, eq=False)
class _SingleChunks(Sequence[_ChunkGroup]):
    """A group for each of some chunks, made only when a task reaches it."""

    chunks: range
    blocks: StoredBlocks

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, slice):
            chunks = self.chunks[which]
            return _SingleChunks(chunks, self.blocks.of_chunks(chunks))
        chunk = self.chunks[which]
        return _ChunkGroup.of(range(chunk, chunk + 1), self.blocks)


def label_rows(problem: Problem, clustering: Clustering) -> ClusterTotals:
    """Store the cluster of each row of `problem` under `clustering`, and return the clusters' totals."""
    dataset = problem.rows.dataset
    matrix = problem.matrix
    labels = dataset.labels(clustering.count)
    remove(labels.path)
    labels.declare(len(dataset.rows), ["block", "slot"], fill=NO_LABEL)

    groups: Sequence[_ChunkGroup]
    merge: Callable[[list[ClusterTotals], list[ClusterTotals]], list[ClusterTotals]]
    if matrix.engine.gpus:
        groups = _group_by_gpu(matrix, len(dataset.rows))
        group_rows = np.array([dataset.rows[list(group.blocks)].sum() for group in groups])
        merge = add  # the totals stay apart, so that they are merged in one order on any number of GPUs
    else:
        groups = _SingleChunks(range(len(dataset.rows)), cast(StoredBlocks, matrix.blocks))
        group_rows = dataset.rows
        merge = _merged

    def advanced(indices: range) -> None:
        matrix.listener(Advanced(int(group_rows[indices.start : indices.stop].sum())))

    label_group = partial(_label_group, clustering, labels)
    seconds = dataset.size * clustering.nanoseconds_per_row() / 1e9
    matrix.listener(PassStarted("label", dataset.size))
    with clustering.running():
        totals = matrix.engine.reduce(
            "label", label_group, merge, groups, seconds, advanced=advanced, pinned=dataset.is_cached
        )
    chunked.write_group(dataset.path, dataset.manifest)
    return reduce(ClusterTotals.merge, totals)


def _merged(left: list[ClusterTotals], right: list[ClusterTotals]) -> list[ClusterTotals]:
    """As a list of one, or of none for chunks without rows."""
    both = left + right
    return [reduce(ClusterTotals.merge, both)] if both else []


def _group_by_gpu(matrix: Matrix, chunk_count: int) -> list[_ChunkGroup]:
    shards = cast(list[Shard], in_shards(matrix).blocks)
    # A chunk without rows is in no shard, and is written with its neighbours.
    first_chunks = [cast(StoredBlock, shard.blocks[0]).selected.chunk for shard in shards[1:]]
    chunk_ranges = pairwise([0, *first_chunks, chunk_count])
    return [
        _ChunkGroup.of(range(start, stop), cast(StoredBlocks, matrix.blocks), shard)
        for shard, (start, stop) in zip(shards, chunk_ranges, strict=True)
    ]


def _label_group(clustering: Clustering, array: BlockArray, group: _ChunkGroup) -> list[ClusterTotals]:
    group_totals = []
    with closing(_assignments(clustering, group)) as assignments:
        for chunk, blocks in group.blocks.items():
            labels = np.full(array.block_shape, NO_LABEL, array.dtype)
            for block in blocks:
                block_labels, totals = next(assignments)
                labels[block.start : block.start + block.size] = block_labels
                group_totals += totals
            array.write(chunk, labels)
    return group_totals


def _assignments(
    clustering: Clustering, group: _ChunkGroup
) -> Generator[tuple[Array, list[ClusterTotals]], None, None]:
    """Each block's labels and totals, in order."""
    if group.shard:
        yield from group.shard.assignments(clustering.prototypes)
        return
    for block in chain.from_iterable(group.blocks.values()):
        labels, totals = clustering.assign(block.load())
        yield labels, [totals]
