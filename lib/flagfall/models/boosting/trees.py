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
from flagfall.models.boosting.library import import_xgboost
from flagfall.models.contract import Model
from flagfall.models.placement import GpuLibrary
from flagfall.store.files import write_whole

TREES = "xgboost.ubj"


@dataclass(frozen=True)
class Trees(Model):
    gpu: ClassVar[GpuLibrary | None] = gpus.XGBOOST

    raw: bytes
    classes: int
    comparisons: int  # for each row and output, at most
    _parsed: ClassVar[dict[bytes, Any]] = {}  # the last booster, which every task of a pass needs
    _parsing: ClassVar[Lock] = Lock()

    def predict(self, block: Block) -> Array:
        rows = block.unencoded()
        gpu = current_gpu.get() if self.comparisons else None  # with no trees, a card has nothing to do
        outputs = self._predict_on_cpu(rows) if gpu is None else self._predict_on_gpu(rows, gpu)
        outputs = outputs.reshape(block.size, -1).astype(float)
        return np.hstack([1 - outputs, outputs]) if self.classes == 2 else outputs

    def native(self) -> Any:
        """A booster on the CPU, wherever the trees were trained."""
        xgboost = import_xgboost()
        booster = xgboost.Booster(model_file=bytearray(self.raw))
        base_score.restore(booster, self.raw, xgboost.__version__)
        return booster

    def save(self, folder: Path) -> None:
        write_whole(folder / TREES, self.raw)

    def nanoseconds_per_row(self) -> float:
        return 50 + self.comparisons * max(self.classes - 1, 1)

    def gpu_nanoseconds_per_row(self) -> float:
        return 30 + self.nanoseconds_per_row() / 500

    def _predict_on_cpu(self, rows: Floats) -> Array:
        with self._parsing:
            if self.raw not in self._parsed:
                self._parsed.clear()
                self._parsed[self.raw] = self.native()
                self._parsed[self.raw].set_param({"nthread": 1, "device": "cpu"})
            booster = self._parsed[self.raw]
        return booster.inplace_predict(rows, validate_features=False)

    def _predict_on_gpu(self, rows: Floats, gpu: int) -> Array:
        # XGBoost keeps buffers on the card for each thread that calls it, until that thread ends.
        # So one thread makes all of a job's calls to a card, and it ends when the job lets go of it.
        thread = gpu_memory.keep("xgboost thread", partial(ThreadPoolExecutor, 1, "flagfall-xgboost"))
        predictor = gpu_memory.keep(
            ("xgboost", self.raw), lambda: thread.submit(_GpuPredictor, self, gpu).result()
        )
        return thread.submit(predictor.predict, rows).result()


class _GpuPredictor:
    def __init__(self, trees: Trees, gpu: int) -> None:
        gpus.require_gpu(gpu)
        self.gpu = gpu
        self.cupy = gpus.working_cupy(gpu)
        self.booster = trees.native()
        self.booster.set_param({"nthread": 1, "device": f"cuda:{gpu}"})

    def predict(self, rows: Floats) -> Array:
        if self.cupy is None:
            # `inplace_predict` would make this copy too, and warn that the rows are on another device.
            matrix = import_xgboost().DMatrix(rows, nthread=1)
            return self.booster.predict(matrix, validate_features=False)
        with self.cupy.cuda.Device(self.gpu):
            return self.booster.inplace_predict(self.cupy.asarray(rows), validate_features=False).get()
