"""Lloyd steps on GPUs. The blocks are cut into one shard for each card, which stays there for the job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from importlib.util import find_spec
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np

from flagfall.dataset.matrix import Block, BlockHandle, Matrix
from flagfall.dataset.subsets import StoredBlock
from flagfall.engine.gpu import gpu_memory
from flagfall.engine.gpu.devices import current_gpu, gpu_names
from flagfall.errors import first_line
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.kmeans.nearest import NO_LABELS, Totals
from flagfall.models.clustering.steps import Plain
from flagfall.models.placement import GpuLibrary

if TYPE_CHECKING:
    from flagfall.models.clustering.gpu_blocks import CardBlocks

COPY_NANOSECONDS_PER_VALUE = 0.8  # from a mapped file to the card
PROBE_WIDTHS = (1, 17)  # one for each kernel


class OnGpu(Plain):
    """It takes a loaded shard, or any block, which it then sends to the card for that one call."""

    name = "gpu"

    def nanoseconds_per_row(self, k: int, width: int) -> float:
        return 0.002 * width + k * (0.002 + 0.00001 * width)

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> Totals:
        with _on_card(block) as blocks:
            if not len(labels):
                return blocks.totals(centers)
            start = 0
            found: list[Totals] = []
            for some_labels, totals in blocks.assignments(centers):
                labels[start : start + len(some_labels)] = some_labels
                start += len(some_labels)
                found += totals
            return reduce(Totals.merge, found)

    def far_rows(self, block: Block, centers: Doubles, count: int) -> Floats:
        with _on_card(block) as blocks:
            return blocks.far_rows(centers, count)


def gpu_steps(k: int, width: int, rows: int, steps: int) -> Plain:
    return OnGpu()


@dataclass(frozen=True)
class Shard:
    """The blocks of one card. To a pass it is one large block."""

    index: int
    blocks: Sequence[BlockHandle]
    size: int
    width: int

    def load(self) -> Any:
        """`CardBlocks`, which only `OnGpu` can work on."""
        return gpu_memory.keep(("shard", self.index), partial(to_card, self.blocks, self.width, self.index))

    def assignments(self, centers: Doubles) -> Iterator[tuple[Array, list[Totals]]]:
        with _on_card(self.load()) as blocks:
            yield from blocks.assignments(centers)


def in_shards(matrix: Matrix) -> Matrix:
    """The matrix that Lloyd steps pass over. On the CPU it is the same one."""
    cards = len(matrix.engine.gpus)
    if not cards:
        return matrix
    groups: dict[int, list[BlockHandle]] = {}
    total = matrix.size
    card = 0
    rows_before = 0
    for block in matrix.blocks:
        # A chunk's windows stay together, because one task writes the chunk's labels.
        if not (isinstance(block, StoredBlock) and block.start):
            card = rows_before * cards // total
        groups.setdefault(card, []).append(block)
        rows_before += block.size
    shards = [
        Shard(index, blocks, sum(block.size for block in blocks), matrix.width)
        for index, blocks in enumerate(groups.values())
    ]
    return replace(matrix, blocks=shards)


def to_card(blocks: Sequence[BlockHandle], width: int, index: int = 0) -> Any:
    from flagfall.models.clustering.gpu_blocks import CardBlocks

    with current_card():
        return CardBlocks(blocks, width, index)


@contextmanager
def current_card() -> Iterator[Any]:
    """CuPy, set to the task's card. Tasks take turns at it, so that their working memory does not add up."""
    import cupy

    with gpu_memory.keep("turn", RLock), cupy.cuda.Device(current_gpu.get()), cupy.cuda.Stream.null:
        yield cupy


@contextmanager
def _on_card(block: "Block | CardBlocks") -> Iterator["CardBlocks"]:
    with current_card():
        yield to_card([block], block.encoding.width) if isinstance(block, Block) else block


def working_gpus() -> list[str] | str:
    """Makes a step with each kernel, which needs every part that can be missing: two compilers and cuBLAS."""
    if not find_spec("cupy"):
        return "CuPy is not installed"
    try:
        if not all(map(_step_is_right, PROBE_WIDTHS)):
            return "a trial step on it gave a wrong answer"
        return gpu_names()
    except Exception as error:  # a broken CUDA installation can fail in any way
        return f"CuPy cannot use it ({first_line(error)})"


def _step_is_right(width: int) -> bool:
    """Rows of all 1, 3 and 10, against centres of all 9 and 0."""
    rows = np.outer([1, 3, 10], np.ones(width))
    totals = OnGpu().totals(Block.of(rows), np.outer([9, 0], np.ones(width)))
    return bool(
        totals.weights.tolist() == [1, 2]
        and (totals.sums == [[10], [1 + 3]]).all()
        and totals.inertia == (1**2 + 3**2 + 1**2) * width
    )


CUPY = GpuLibrary(working_gpus, "Install Flagfall with its [cuda13] or [cuda12] extra", start_seconds=2)
