"""The label stage: store every kept row's cluster."""

from collections.abc import Generator
from contextlib import closing
from functools import partial, reduce
from itertools import chain, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.subsets import StoredBlock
from flagfall.events import Advanced, PassStarted
from flagfall.kernels.arrays import Array
from flagfall.kernels.kmeans.nearest import Totals
from flagfall.models.clustering.gpu_steps import Shard, in_shards
from flagfall.models.clustering.prototypes import Clustering
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray
from flagfall.store.files import remove


class Share(NamedTuple):
    """The chunks whose labels one task writes, with the windows of each."""

    chunks: dict[int, list[StoredBlock]]
    shard: Shard | None = None  # the same rows, on a card


def label_rows(problem: Problem, clustering: Clustering) -> dict[str, Any]:
    """Returns the clusters' part of the result."""
    dataset, matrix = problem.rows.dataset, problem.matrix
    labels = dataset.labels(clustering.count)
    remove(labels.path)
    labels.declare(len(dataset.rows), ["block", "slot"], fill=-1)
    matrix.listener(PassStarted("label", dataset.size))
    shares = _shares(matrix, len(dataset.rows))
    label = partial(_label_share, clustering, labels)
    seconds = dataset.size * clustering.nanoseconds_per_row() / 1e9
    found: list[Totals] = []
    with clustering.running():
        for share, totals in zip(shares, matrix.engine.map("label", label, shares, seconds), strict=True):
            found = [reduce(Totals.merge, found + totals)] if totals else found
            matrix.listener(Advanced(int(dataset.rows[list(share.chunks)].sum())))
    chunked.write_group(dataset.path, dataset.manifest)
    centers, inertia = clustering.centers_and_inertia(found[0])
    sizes = found[0].weights.round().astype(int).tolist()
    return ({"noise": dataset.size - sum(sizes)} if sum(sizes) < dataset.size else {}) | {
        "columns": matrix.encoding.names,
        "centers": matrix.encoding.to_own_units(centers).tolist(),
        "scaled_centers": centers.tolist(),
        "sizes": sizes,
        "inertia": inertia,
    }


def _shares(matrix: Matrix, chunk_count: int) -> list[Share]:
    """One for each chunk, or for each card."""
    windows: list[list[StoredBlock]] = [[] for _ in range(chunk_count)]
    for block in cast(list[StoredBlock], matrix.blocks):
        windows[block.chosen.chunk].append(block)
    if not matrix.engine.gpus:
        return [Share({chunk: blocks}) for chunk, blocks in enumerate(windows)]
    shards = cast(list[Shard], in_shards(matrix).blocks)
    # A chunk without rows is in no shard, and is written with its neighbours.
    starts = [cast(StoredBlock, shard.blocks[0]).chosen.chunk for shard in shards[1:]]
    return [
        Share({chunk: windows[chunk] for chunk in range(start, stop)}, shard)
        for shard, (start, stop) in zip(shards, pairwise([0, *starts, chunk_count]), strict=True)
    ]


def _label_share(clustering: Clustering, array: BlockArray, share: Share) -> list[Totals]:
    found = []
    with closing(_assignments(clustering, share)) as assignments:
        for chunk, windows in share.chunks.items():
            labels = np.full(array.block_shape, -1, array.dtype)
            for window in windows:
                labels[window.start : window.start + window.size], totals = next(assignments)
                found += totals
            array.write(chunk, labels)
    return found


def _assignments(clustering: Clustering, share: Share) -> Generator[tuple[Array, list[Totals]], None, None]:
    """Each window's labels, in order."""
    if share.shard:
        yield from share.shard.assignments(clustering.prototypes)
        return
    for window in chain.from_iterable(share.chunks.values()):
        labels, totals = clustering.assign(window.load())
        yield labels, [totals]
