"""Whether torch can use a GPU, and how much hardware and time a training needs with and without one.

"Work" is a number of multiplications in a forward pass.
"""

from flagfall.engine.gpu import devices
from flagfall.errors import first_line
from flagfall.models.placement import Estimate, GpuLibrary

# With less work than this in a step, one more rank or thread costs more than it saves.
WORK_PER_CPU_RANK = 5e7
WORK_PER_GPU_RANK = 2e10
WORK_PER_THREAD = 2e6

CPU_STEP_SECONDS = 0.0004  # for a step's calls, whatever its work
CPU_WORK_SECONDS = 1e-10  # for each multiplication
GPU_STEP_SECONDS = 0.001  # for a step's kernel launches
GPU_WORK_SECONDS = 3e-13
THREAD_SCALING = 0.7  # a step's many small operations parallelise badly


def _torch_gpus() -> list[str] | str:
    """The names of the GPUs, or why torch cannot use them."""
    import torch

    if not torch.version.cuda:
        return "this build of torch is only for CPUs"
    try:
        # A build for another driver, or without code for this GPU, fails only when it runs something.
        torch.ones(1, device=f"cuda:{devices.current_gpu.get() or 0}").item()
    except RuntimeError as error:
        return f"torch cannot use it ({first_line(error)})"
    return devices.gpu_names()


TORCH = GpuLibrary(_torch_gpus, "Install a build of torch for your driver's CUDA version", start_seconds=2)


def useful_ranks(work_per_step: int, on_gpus: bool) -> int:
    """How many ranks, `on_gpus` or on CPUs, a step of `work_per_step` can keep busy. It can be 0."""
    work_per_rank = WORK_PER_GPU_RANK if on_gpus else WORK_PER_CPU_RANK
    return int(work_per_step / work_per_rank)


def useful_threads(work_per_step: float, threads: int) -> float:
    """How many of `threads` a step of `work_per_step` can keep busy. It is at least 1."""
    return max(1, min(threads, work_per_step / WORK_PER_THREAD))


def training_time(steps: float, work_per_step: float, threads: int) -> Estimate:
    """How long `steps` steps of `work_per_step` should take on `threads` threads, and on one GPU."""
    speed_up = useful_threads(work_per_step, threads) ** THREAD_SCALING
    cpu_step = CPU_STEP_SECONDS + work_per_step * CPU_WORK_SECONDS / speed_up
    gpu_step = GPU_STEP_SECONDS + work_per_step * GPU_WORK_SECONDS
    return Estimate(steps * cpu_step, steps * gpu_step)
