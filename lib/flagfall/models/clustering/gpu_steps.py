"""Lloyd steps on a GPU. A block stays there while there is room, and is streamed when there is not."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from flagfall.engine.devices import current_gpu, installed_gpus
from flagfall.errors import first_line
from flagfall.features.matrix import Block
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.nearest import NO_LABELS, Totals
from flagfall.kernels.rows import Rows
from flagfall.models.clustering.steps import Plain
from flagfall.models.placement import NO_GPU

SPARE_BYTES = 2 << 30  # for streamed blocks and the tiles of a product


class OnGpu(Plain):
    name = "gpu"

    def nanoseconds_per_row(self, k: int, width: int) -> float:
        return width / 4  # the same for every pass, so that a block goes back to the worker that holds it

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> Totals:
        from flagfall.kernels import gpu

        with _on_device(block) as rows:
            return gpu.lloyd_totals(rows, centers, labels)

    def draw(self, block: Block, base: float, slope: float, phase: float) -> tuple[Floats, Floats]:
        from flagfall.kernels import gpu

        with _on_device(block) as rows:
            return gpu.draw_rows(rows, base, slope, phase)


def gpu_steps(k: int, width: int, rows: int, steps: int) -> Plain:
    return OnGpu()


def working_gpus() -> list[str] | str:
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        return ["simulator"]
    if not installed_gpus():
        return NO_GPU
    try:
        import cupy

        OnGpu().totals(Block.of(cupy.ones((1, 1)).get()), cupy.zeros((1, 1)).get())
        runtime = cupy.cuda.runtime
        return [
            runtime.getDeviceProperties(each)["name"].decode() for each in range(runtime.getDeviceCount())
        ]
    except Exception as error:  # a broken CUDA installation can fail in any way
        return f"CuPy cannot use it ({first_line(error)})"


@contextmanager
def _on_device(block: Block) -> Iterator[Rows]:
    from numba import cuda

    from flagfall.kernels import gpu

    resident, index = block.scratch.resident(), current_gpu.get() or 0
    if gpu.SIMULATED:
        yield resident.setdefault(index, gpu.upload(block.rows()))
        return
    import cupy

    with cupy.cuda.Device(index) as device, cuda.gpus[index]:
        rows = resident.get(index) or gpu.upload(block.rows())
        if (
            index not in resident
            and device.mem_info[0] + cupy.get_default_memory_pool().free_bytes() > SPARE_BYTES
        ):
            resident[index] = rows
        yield rows
