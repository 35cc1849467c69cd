"""Whether XGBoost and CuPy can use a GPU."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from flagfall.engine.gpu import devices
from flagfall.errors import UserError, first_line
from flagfall.models.boosting.library import import_xgboost
from flagfall.models.placement import GpuLibrary

# XGBoost's builds share one folder, so adding one over another leaves a mixture.
CUDA_BUILD_ADVICE = (
    "Run `pip uninstall xgboost-cpu xgboost xgboost-cu13` and install Flagfall with its [cuda13] extra "
    "([cuda12] if NVIDIA's driver is older than 580)"
)


def xgboost_gpus() -> list[str] | str:
    return _fault(devices.current_gpu.get() or 0) or devices.gpu_names()


XGBOOST = GpuLibrary(xgboost_gpus, CUDA_BUILD_ADVICE, start_seconds=2)


def require_gpu(gpu: int) -> None:
    if fault := _fault(gpu):
        raise UserError(
            f"The job was given GPU {gpu}, but {fault}. {CUDA_BUILD_ADVICE}, or use --device cpu."
        )


def _fault(gpu: int) -> str:
    """Found by boosting two rows, because XGBoost moves to the CPU when it cannot use a card."""
    xgboost = import_xgboost()
    if not xgboost.build_info()["USE_CUDA"]:
        return "this build of XGBoost cannot use it"
    device = f"cuda:{gpu}"
    rows = xgboost.DMatrix(np.eye(2), label=[0, 1], nthread=1)
    try:
        with xgboost.config_context(verbosity=0):
            booster = xgboost.train({"device": device}, rows, num_boost_round=1)
    except xgboost.core.XGBoostError as error:
        return f"XGBoost cannot use it ({first_line(error)})"
    if json.loads(booster.save_config())["learner"]["generic_param"]["device"] != device:
        cuda_major = xgboost.build_info()["CUDA_VERSION"][0]
        return f"XGBoost cannot see it (this build needs a driver for CUDA {cuda_major})"
    return ""


def working_cupy(gpu: int) -> Any:
    """The `cupy` module if it works on the card, and otherwise None."""
    try:
        import cupy

        with cupy.cuda.Device(gpu):
            cupy.ones(1).get()
    except Exception:  # a missing or broken CUDA installation can fail in any way
        return None
    return cupy


@contextmanager
def training_on(gpu: int | None) -> Iterator[Any]:
    """Yields `working_cupy`, or None on the CPU. CuPy's pooled memory is given back at the end."""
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
