"""The label stage: store every kept row's cluster."""

from functools import partial, reduce
from typing import Any, cast

import numpy as np

from flagfall.events import Advanced, PassStarted
from flagfall.features.problem import Problem
from flagfall.features.subsets import StoredBlock
from flagfall.kernels.nearest import Totals
from flagfall.models.clustering.prototypes import Clustering
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray
from flagfall.store.files import remove


def label_rows(problem: Problem, clustering: Clustering) -> dict[str, Any]:
    """Returns the clusters' part of the result."""
    dataset, matrix = problem.rows.dataset, problem.matrix
    chunks: list[list[StoredBlock]] = [[] for _ in dataset.rows]
    for block in cast(list[StoredBlock], matrix.blocks):
        chunks[block.chosen.chunk].append(block)
    labels = dataset.labels(clustering.count)
    remove(labels.path)
    labels.declare(len(chunks), ["block", "slot"], fill=-1)
    matrix.listener(PassStarted("label", dataset.size))
    label = partial(_label_chunk, clustering, labels)
    seconds = dataset.size * clustering.nanoseconds_per_row() / 1e9
    found: list[Totals] = []
    with clustering.running():
        for chunk, totals in enumerate(matrix.engine.map("label", label, list(enumerate(chunks)), seconds)):
            found = [reduce(Totals.merge, found + totals)] if totals else found
            matrix.listener(Advanced(int(dataset.rows[chunk])))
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


def _label_chunk(
    clustering: Clustering, array: BlockArray, work: tuple[int, list[StoredBlock]]
) -> list[Totals]:
    chunk, windows = work
    labels, found = np.full(array.block_shape, -1, array.dtype), []
    for window in windows:
        labels[window.start : window.start + window.size], totals = clustering.assign(window.load())
        found.append(totals)
    array.write(chunk, labels)
    return found
