"""Whether XGBoost and CuPy can use a GPU, and how long training should take with and without one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from flagfall.engine.gpu import devices
from flagfall.errors import UserError, first_line
from flagfall.models.placement import Estimate, GpuLibrary

# XGBoost's builds share one folder, so adding one over another leaves a mixture.
CUDA_BUILD_ADVICE = (
    "Run `pip uninstall xgboost-cpu xgboost xgboost-cu13` and install Flagfall with its [cuda13] extra "
    "([cuda12] if NVIDIA's driver is older than 580)"
)

# The rates are of histogram building, which is most of a tree's cost.
OVERHEAD_VALUES_PER_ROW = 10  # a row's gradient and its move down the tree cost as much as this many columns
CPU_VALUE_SECONDS = 0.25e-9  # for each level of each tree
THREAD_SCALING = 0.8  # threads share the memory's bandwidth
GPU_VALUE_SECONDS = 0.002e-9
GPU_LEVEL_SECONDS = 0.0003  # for a level's kernel launches
UPLOAD_VALUE_SECONDS = 5e-9


def xgboost_gpus() -> list[str] | str:
    """The names of the GPUs, or why XGBoost cannot use them."""
    if fault := _fault(devices.current_gpu.get() or 0):
        return fault
    return devices.gpu_names()


XGBOOST = GpuLibrary(xgboost_gpus, CUDA_BUILD_ADVICE, start_seconds=2)


def training_time(rows: int, columns: int, levels: int, threads: int) -> Estimate:
    """How long `levels` levels of trees on `rows` × `columns` should take on `threads` threads, and on a GPU."""
    values = rows * (columns + OVERHEAD_VALUES_PER_ROW)
    cpu_seconds = levels * values * CPU_VALUE_SECONDS / threads**THREAD_SCALING
    gpu_level_seconds = GPU_LEVEL_SECONDS + values * GPU_VALUE_SECONDS
    gpu_seconds = values * UPLOAD_VALUE_SECONDS + levels * gpu_level_seconds
    return Estimate(cpu_seconds, gpu_seconds)


def require_gpu(gpu: int) -> None:
    """Raise `UserError` if XGBoost cannot use the GPU of index `gpu`."""
    if fault := _fault(gpu):
        raise UserError(
            f"The job was given GPU {gpu}, but {fault}. {CUDA_BUILD_ADVICE}, or use --device cpu."
        )


def _fault(gpu: int) -> str:
    """Why XGBoost cannot use the GPU, or "" if it can."""
    import xgboost

    if not xgboost.build_info()["USE_CUDA"]:
        return "this build of XGBoost cannot use it"
    # XGBoost falls back to the CPU without an error, so boost two rows and ask where it ran.
    device = f"cuda:{gpu}"
    rows = xgboost.DMatrix(np.eye(2), label=[0, 1], nthread=1)
    try:
        with xgboost.config_context(verbosity=0):
            booster = xgboost.train({"device": device}, rows, num_boost_round=1)
    except xgboost.core.XGBoostError as error:
        return f"XGBoost cannot use it ({first_line(error)})"
    device_used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if device_used != device:
        cuda_major = xgboost.build_info()["CUDA_VERSION"][0]
        return f"XGBoost cannot see it (this build needs a driver for CUDA {cuda_major})"
    return ""


def working_cupy(gpu: int) -> Any:
    """The `cupy` module if it works on the GPU of index `gpu`, and otherwise None."""
    try:
        import cupy

        with cupy.cuda.Device(gpu):
            cupy.ones(1).get()
    except Exception:  # a missing or broken CUDA installation can fail in any way
        return None
    return cupy


@contextmanager
def training_on(gpu: int | None) -> Iterator[Any]:
    """Check that XGBoost can use `gpu`, make it CuPy's current device, and free CuPy's pools at the end.

    Yields:
        The `cupy` module, or None if it does not work or `gpu` is None.
    """
    if gpu is None:
        yield None
        return
    require_gpu(gpu)
    cupy = working_cupy(gpu)
    if cupy is None:
        yield None
        return
    with cupy.cuda.Device(gpu):
        try:
            yield cupy
        finally:
            cupy.get_default_memory_pool().free_all_blocks()
            cupy.get_default_pinned_memory_pool().free_all_blocks()
