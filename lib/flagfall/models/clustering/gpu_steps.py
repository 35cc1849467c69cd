"""Lloyd steps on GPUs. The blocks are cut into one shard for each GPU, which stays there for the job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from importlib.util import find_spec
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np

from flagfall.dataset.matrix import Block, BlockHandle, Matrix
from flagfall.dataset.stored_blocks import StoredBlock
from flagfall.engine.gpu import gpu_memory
from flagfall.engine.gpu.devices import current_gpu, gpu_names
from flagfall.errors import first_line
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.kmeans.nearest import NO_LABELS, ClusterTotals
from flagfall.models.clustering.steps import StepMethod
from flagfall.models.placement import GpuLibrary

if TYPE_CHECKING:
    from flagfall.models.clustering.gpu_blocks import GpuBlocks

COPY_NANOSECONDS_PER_VALUE = 0.8  # from a mapped file to the GPU
PROBE_WIDTHS = (1, 17)  # one for each kernel


class OnGpu(StepMethod):
    """Steps on the task's GPU. It takes a loaded `Shard`, or any block, which is then sent there for one call."""

    name = "gpu"

    def nanoseconds_per_row(self, k: int, width: int) -> float:
        """See `StepMethod.nanoseconds_per_row`. The rows are taken to be on the GPU already."""
        return 0.002 * width + k * (0.002 + 0.00001 * width)

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> ClusterTotals:
        """See `StepMethod.totals`."""
        with _as_gpu_blocks(block) as blocks:
            if not len(labels):
                return blocks.totals(centers)
            start = 0
            all_totals: list[ClusterTotals] = []
            for block_labels, totals in blocks.assignments(centers):
                labels[start : start + len(block_labels)] = block_labels
                start += len(block_labels)
                all_totals += totals
            return reduce(ClusterTotals.merge, all_totals)

    def far_rows(self, block: Block, centers: Doubles, count: int) -> Floats:
        """See `StepMethod.far_rows`."""
        with _as_gpu_blocks(block) as blocks:
            return blocks.far_rows(centers, count)


def choose_gpu_method(k: int, width: int, rows: int, steps: int) -> StepMethod:
    """See `choose_method`. On a GPU there is only one."""
    return OnGpu()


@dataclass(frozen=True)
class Shard:
    """The blocks of one GPU. To a pass it is one large block."""

    index: int
    blocks: Sequence[BlockHandle]
    size: int  # the number of rows in all of them
    width: int  # the number of encoded columns

    def load(self) -> Any:
        """Return the shard as `GpuBlocks`, which only `OnGpu` can work on. The job's first call uploads it."""
        return gpu_memory.keep(("shard", self.index), partial(to_gpu, self.blocks, self.width, self.index))

    def assignments(self, centers: Doubles) -> Iterator[tuple[Array, list[ClusterTotals]]]:
        """See `GpuBlocks.assignments`."""
        with _as_gpu_blocks(self.load()) as blocks:
            yield from blocks.assignments(centers)


def in_shards(matrix: Matrix) -> Matrix:
    """Return `matrix` with its blocks grouped into a `Shard` for each GPU. On the CPU it is returned as it is."""
    gpu_count = len(matrix.engine.gpus)
    if not gpu_count:
        return matrix
    groups: dict[int, list[BlockHandle]] = {}
    total_rows = matrix.size
    gpu = 0
    rows_before = 0
    for block in matrix.blocks:
        # A chunk's windows stay together, because one task writes the chunk's labels.
        continues_chunk = isinstance(block, StoredBlock) and block.start > 0
        if not continues_chunk:
            gpu = rows_before * gpu_count // total_rows
        groups.setdefault(gpu, []).append(block)
        rows_before += block.size
    shards = [
        Shard(index, blocks, sum(block.size for block in blocks), matrix.width)
        for index, blocks in enumerate(groups.values())
    ]
    return replace(matrix, blocks=shards)


def to_gpu(blocks: Sequence[BlockHandle], width: int, index: int = 0) -> Any:
    """Upload `blocks` of `width` encoded columns to the task's GPU, and return `GpuBlocks` with this `index`."""
    from flagfall.models.clustering.gpu_blocks import GpuBlocks  # imports cupy

    with cupy_on_task_gpu():
        return GpuBlocks(blocks, width, index)


@contextmanager
def cupy_on_task_gpu() -> Iterator[Any]:
    """Yield CuPy, set to the task's GPU. Tasks take turns at it, so that their working memory does not add up."""
    import cupy

    with gpu_memory.keep("turn", RLock), cupy.cuda.Device(current_gpu.get()), cupy.cuda.Stream.null:
        yield cupy


@contextmanager
def _as_gpu_blocks(block: "Block | GpuBlocks") -> Iterator["GpuBlocks"]:
    with cupy_on_task_gpu():
        if isinstance(block, Block):
            yield to_gpu([block], block.encoding.width)
        else:
            yield block


def _working_gpus() -> list[str] | str:
    """Return the GPUs' names, or why they cannot be used.

    It makes a step with each kernel, which needs every part that can be missing: two compilers and cuBLAS.
    """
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
    centers = np.outer([9, 0], np.ones(width))
    totals = OnGpu().totals(Block.of(rows), centers)
    return bool(
        totals.weights.tolist() == [1, 2]
        and (totals.sums == [[10], [1 + 3]]).all()
        and totals.inertia == (1**2 + 3**2 + 1**2) * width
    )


CUPY = GpuLibrary(_working_gpus, "Install Flagfall with its [cuda13] or [cuda12] extra", start_seconds=2)
