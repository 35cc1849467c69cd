"""The fitted trees, and their predictions on the CPU or a GPU."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, ClassVar

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.engine.gpu import gpu_memory
from flagfall.engine.gpu.devices import current_gpu
from flagfall.kernels.arrays import Array, Floats
from flagfall.models.boosting import base_score, gpus
from flagfall.models.boosting.inputs import unencoded_rows
from flagfall.models.contract import Model
from flagfall.models.placement import GpuLibrary
from flagfall.store.files import write_whole

TREES_FILE = "xgboost.ubj"
# The cost of predicting a row, beside about a nanosecond for each comparison on a CPU.
CPU_ROW_NANOSECONDS = 50
GPU_ROW_NANOSECONDS = 30
GPU_SPEED_UP = 500


@dataclass(frozen=True)
class BoostedTrees(Model):
    """An XGBoost model as bytes, which are parsed where they are needed."""

    gpu: ClassVar[GpuLibrary | None] = gpus.XGBOOST
    # The booster that this process parsed last, by its bytes. Every task of a pass needs the same one.
    _cpu_boosters: ClassVar[dict[bytes, Any]] = {}
    _cpu_boosters_lock: ClassVar[Lock] = Lock()

    raw: bytes  # in XGBoost's UBJSON format
    class_count: int  # 0 for regression
    comparisons: int  # for each row and output, at most: the rounds times the depth

    def predict(self, block: Block) -> Array:
        """See `Model.predict`."""
        rows = unencoded_rows(block)
        gpu = current_gpu.get()
        if gpu is None or not self.comparisons:  # with no trees, a GPU has nothing to do
            outputs = self._cpu_booster().inplace_predict(rows, validate_features=False)
        else:
            outputs = self._predict_on_gpu(rows, gpu)
        outputs = outputs.reshape(block.size, -1).astype(float)
        if self.class_count == 2:  # XGBoost gives only the second class's probability
            return np.hstack([1 - outputs, outputs])
        return outputs

    def native(self) -> Any:
        """A new `xgboost.Booster` on the CPU, wherever the trees were trained."""
        return parse_booster(self.raw)

    def save(self, folder: Path) -> None:
        """Write the trees into `folder`."""
        write_whole(folder / TREES_FILE, self.raw)

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        return CPU_ROW_NANOSECONDS + self.comparisons * max(self.class_count - 1, 1)

    def gpu_nanoseconds_per_row(self) -> float:
        """See `Model.gpu_nanoseconds_per_row`."""
        return GPU_ROW_NANOSECONDS + self.nanoseconds_per_row() / GPU_SPEED_UP

    def _cpu_booster(self) -> Any:
        with self._cpu_boosters_lock:
            if self.raw not in self._cpu_boosters:
                self._cpu_boosters.clear()
                booster = self.native()
                booster.set_param({"nthread": 1, "device": "cpu"})  # tasks already fill the cores
                self._cpu_boosters[self.raw] = booster
            return self._cpu_boosters[self.raw]

    def _predict_on_gpu(self, rows: Floats, gpu: int) -> Array:
        # XGBoost keeps buffers on the GPU for each thread that calls it, until that thread ends.
        # So one thread makes all of a job's calls to a GPU, and it ends when the job releases the GPU.
        start_thread = partial(ThreadPoolExecutor, max_workers=1, thread_name_prefix="flagfall-xgboost")
        thread = gpu_memory.keep("xgboost thread", start_thread)

        def build_predictor() -> _GpuPredictor:
            return thread.submit(_GpuPredictor, self, gpu).result()

        predictor = gpu_memory.keep(("xgboost", self.raw), build_predictor)
        return thread.submit(predictor.predict, rows).result()


def parse_booster(raw: bytes) -> Any:
    """The `xgboost.Booster` that was saved as `raw`. Raises `ValueError` if the bytes are damaged."""
    import xgboost

    if not raw:  # XGBoost would abort the process
        raise ValueError("the file of trees is empty")
    booster = xgboost.Booster(model_file=bytearray(raw))
    base_score.restore(booster, raw, xgboost.__version__)
    return booster


class _GpuPredictor:
    """A booster on one GPU."""

    def __init__(self, trees: BoostedTrees, gpu: int) -> None:
        gpus.require_gpu(gpu)
        self.gpu = gpu
        self.cupy = gpus.working_cupy(gpu)
        self.booster = trees.native()
        self.booster.set_param({"nthread": 1, "device": f"cuda:{gpu}"})

    def predict(self, rows: Floats) -> Array:
        import xgboost

        if self.cupy is None:
            # `inplace_predict` would make this copy too, and warn that the rows are on another device.
            matrix = xgboost.DMatrix(rows, nthread=1)
            return self.booster.predict(matrix, validate_features=False)
        with self.cupy.cuda.Device(self.gpu):
            return self.booster.inplace_predict(self.cupy.asarray(rows), validate_features=False).get()
