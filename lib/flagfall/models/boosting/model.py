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
from flagfall.errors import UserError
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.boosting import base_score, gpus
from flagfall.models.boosting.inputs import unencoded_columns, unencoded_rows
from flagfall.models.contract import Model
from flagfall.models.placement import GpuLibrary
from flagfall.models.trees.ensemble import TreeEnsemble
from flagfall.models.trees.from_xgboost import from_xgboost
from flagfall.store.files import write_whole

TREES_FILE = "xgboost.ubj"
# The cost of predicting a row, beside that of its comparisons.
CPU_ROW_NANOSECONDS = 50
GPU_ROW_NANOSECONDS = 30
CPU_COMPARISON_NANOSECONDS = 0.2
GPU_COMPARISON_NANOSECONDS = 0.002


@dataclass(frozen=True)
class BoostedTrees(Model):
    """An XGBoost model as bytes. XGBoost predicts with them on a GPU, and Flagfall's own kernels on the CPU."""

    gpu: ClassVar[GpuLibrary | None] = gpus.XGBOOST
    # The trees that this process converted last, by their bytes. Every task of a pass needs the same ones.
    _ensembles: ClassVar[dict[bytes, TreeEnsemble]] = {}
    _ensembles_lock: ClassVar[Lock] = Lock()

    raw: bytes  # in XGBoost's UBJSON format
    class_count: int  # 0 for regression
    comparisons: int  # for each row and output, at most: the rounds times the depth

    def predict(self, block: Block) -> Array:
        """See `Model.predict`."""
        gpu = current_gpu.get()
        if gpu is None or not self.comparisons:  # with no trees, a GPU has nothing to do
            outputs = self._predict_on_cpu(unencoded_columns(block))
        else:
            outputs = self._predict_on_gpu(unencoded_rows(block), gpu).reshape(block.size, -1).astype(float)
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
        return CPU_ROW_NANOSECONDS + CPU_COMPARISON_NANOSECONDS * self._all_comparisons

    def gpu_nanoseconds_per_row(self) -> float:
        """See `Model.gpu_nanoseconds_per_row`."""
        return GPU_ROW_NANOSECONDS + GPU_COMPARISON_NANOSECONDS * self._all_comparisons

    @property
    def _all_comparisons(self) -> int:
        return self.comparisons * max(self.class_count - 1, 1)

    def _predict_on_cpu(self, columns: Floats) -> Doubles:
        """What XGBoost's own `predict` gives, as a (row, output) array."""
        margins = self._ensemble().sums(columns)
        if not self.class_count:
            return margins.T
        if self.class_count == 2:
            return np.exp(-np.logaddexp(0, -margins)).T
        odds = np.exp(margins - margins.max(axis=0))
        return (odds / odds.sum(axis=0)).T

    def _ensemble(self) -> TreeEnsemble:
        with self._ensembles_lock:
            if self.raw not in self._ensembles:
                self._ensembles.clear()
                try:
                    self._ensembles[self.raw] = from_xgboost(self.raw)
                except ValueError as error:
                    raise UserError(
                        f"Cannot predict with {TREES_FILE}: {error}. Run the job again."
                    ) from error
            return self._ensembles[self.raw]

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
