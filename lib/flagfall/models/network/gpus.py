"""Whether torch can use a GPU, and how long training should take with and without one."""

from flagfall.engine.gpu import devices
from flagfall.errors import first_line
from flagfall.models.placement import Estimate, GpuLibrary

# Multiplications in a forward step. With fewer, exchanging gradients costs more than it saves.
WORK_PER_CPU_RANK, WORK_PER_GPU_RANK = 5e7, 2e10
WORK_PER_THREAD = 2e6

# Seconds for a whole step's launches or calls, and for each multiplication of its forward part.
CPU_STEP_SECONDS, CPU_WORK_SECONDS = 0.0004, 1e-10
GPU_STEP_SECONDS, GPU_WORK_SECONDS = 0.001, 3e-13
THREAD_SCALING = 0.7  # a step's many small operations share out badly


def torch_gpus() -> list[str] | str:
    import torch

    if not torch.version.cuda:
        return "this build of torch is only for CPUs"
    try:
        # A build for another driver, or without code for this card, fails only when it runs something.
        torch.ones(1, device=f"cuda:{devices.current_gpu.get() or 0}").item()
    except RuntimeError as error:
        return f"torch cannot use it ({first_line(error)})"
    return devices.gpu_names()


TORCH = GpuLibrary(torch_gpus, "Install a build of torch for your driver's CUDA version", start_seconds=2)


def training_time(steps: float, work_per_step: float, threads: int) -> Estimate:
    useful_threads = max(1, min(threads, work_per_step / WORK_PER_THREAD))
    cpu_step = CPU_STEP_SECONDS + work_per_step * CPU_WORK_SECONDS / useful_threads**THREAD_SCALING
    gpu_step = GPU_STEP_SECONDS + work_per_step * GPU_WORK_SECONDS
    return Estimate(steps * cpu_step, steps * gpu_step)
