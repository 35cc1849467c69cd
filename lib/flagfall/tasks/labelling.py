"""The label stage: store every kept row's cluster."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple, cast

import numpy as np

from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.subsets import StoredBlock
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


def label_rows(problem: Problem, clustering: Clustering) -> ClusterTotals:
    """Store the cluster of each row of `problem` under `clustering`, and return the clusters' totals."""
    dataset = problem.rows.dataset
    matrix = problem.matrix
    labels = dataset.labels(clustering.count)
    remove(labels.path)
    labels.declare(len(dataset.rows), ["block", "slot"], fill=NO_LABEL)

    groups = _group_chunks(matrix, len(dataset.rows))
    label_group = partial(_label_group, clustering, labels)
    seconds = dataset.size * clustering.nanoseconds_per_row() / 1e9
    total: ClusterTotals | None = None
    matrix.listener(PassStarted("label", dataset.size))
    with clustering.running():
        results = matrix.engine.map("label", label_group, groups, seconds)
        for group, block_totals in zip(groups, results, strict=True):
            for totals in block_totals:
                total = totals if total is None else total.merge(totals)
            matrix.listener(Advanced(int(dataset.rows[list(group.blocks)].sum())))
    chunked.write_group(dataset.path, dataset.manifest)
    assert total is not None, "ingest refuses an input with no rows"
    return total


def _group_chunks(matrix: Matrix, chunk_count: int) -> list[_ChunkGroup]:
    """One group for each chunk, or for each GPU."""
    blocks_by_chunk: list[list[StoredBlock]] = [[] for _ in range(chunk_count)]
    for block in cast(list[StoredBlock], matrix.blocks):
        blocks_by_chunk[block.selected.chunk].append(block)
    if not matrix.engine.gpus:
        return [_ChunkGroup({chunk: blocks}) for chunk, blocks in enumerate(blocks_by_chunk)]

    shards = cast(list[Shard], in_shards(matrix).blocks)
    # A chunk without rows is in no shard, and is written with its neighbours.
    first_chunks = [cast(StoredBlock, shard.blocks[0]).selected.chunk for shard in shards[1:]]
    chunk_ranges = pairwise([0, *first_chunks, chunk_count])
    return [
        _ChunkGroup({chunk: blocks_by_chunk[chunk] for chunk in range(start, stop)}, shard)
        for shard, (start, stop) in zip(shards, chunk_ranges, strict=True)
    ]


def _label_group(clustering: Clustering, array: BlockArray, group: _ChunkGroup) -> list[ClusterTotals]:
    """The totals stay apart, so that they are merged in the same order however the chunks are grouped."""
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
