"""A fitted model with its threshold or its quantiles."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array
from flagfall.models.calibration.quantiles import QuantileModel
from flagfall.models.contract import Model, load_arrays, save_arrays
from flagfall.models.placement import Estimate, GpuLibrary
from flagfall.store.files import make_folder

FOLDER = "calibration"  # beside the inner model's files


@dataclass(frozen=True)
class CalibratedModel(Model):
    """The `inner` model's predictions are unchanged. It has either a threshold or quantiles."""

    inner: Model
    threshold: float | None = None
    quantiles: QuantileModel | None = None

    @classmethod
    def load(cls, inner: Model, folder: Path) -> Self:
        """Wrap the `inner` model in the calibration that was saved with it in `folder`."""
        arrays = load_arrays(folder / FOLDER)
        if "threshold" in arrays:
            return cls(inner, threshold=float(arrays["threshold"]))
        return cls(inner, quantiles=QuantileModel.from_arrays(arrays))

    @property
    def gpu(self) -> GpuLibrary | None:  # type: ignore[override]
        """The inner model's. Quantiles are always added on the CPU."""
        return self.inner.gpu

    def predict(self, block: Block) -> Array:
        """See `Model.predict`. Any quantiles follow the targets' columns: the first target's, then the next's."""
        predictions = self.inner.predict(block)
        if self.quantiles is None:
            return predictions
        return np.hstack([predictions, self.quantiles.predict(block, predictions)])

    def save(self, folder: Path) -> None:
        """Write the inner model into `folder`, and the calibration into a folder within it."""
        self.inner.save(folder)
        arrays = (
            {"threshold": np.array(self.threshold)} if self.quantiles is None else self.quantiles.arrays()
        )
        make_folder(folder / FOLDER)
        save_arrays(folder / FOLDER, **arrays)

    def decision_threshold(self) -> float | None:
        """See `Model.decision_threshold`."""
        return self.threshold

    def predicted_quantiles(self) -> tuple[float, ...]:
        """See `Model.predicted_quantiles`."""
        return () if self.quantiles is None else self.quantiles.quantiles

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        return self.inner.nanoseconds_per_row() + self._own_nanoseconds()

    def gpu_nanoseconds_per_row(self) -> float:
        """See `Model.gpu_nanoseconds_per_row`."""
        return self.inner.gpu_nanoseconds_per_row() + self._own_nanoseconds()

    def estimate(self, rows: int, threads: int) -> Estimate:
        """See `Model.estimate`."""
        inner = self.inner.estimate(rows, threads)
        seconds = rows * self._own_nanoseconds() / 1e9
        return inner._replace(
            cpu_seconds=inner.cpu_seconds + seconds / threads, gpu_seconds=inner.gpu_seconds + seconds
        )

    def running(self) -> AbstractContextManager[Any]:
        """See `Model.running`."""
        return self.inner.running()

    def native(self) -> Any:
        """The inner model's, which knows nothing of the threshold or the quantiles."""
        return self.inner.native()

    def _own_nanoseconds(self) -> float:
        return 0 if self.quantiles is None else self.quantiles.nanoseconds_per_row()
