"""The `auto` kind."""

from pathlib import Path
from typing import ClassVar

from flagfall.dataset.problem import Problem
from flagfall.engine.passes import one_blas_thread
from flagfall.models.auto.bagging import fit_bags
from flagfall.models.auto.effort import EFFORTS, EffortName
from flagfall.models.auto.model import BlendedModel
from flagfall.models.auto.sampled_boosting import fit_on_samples
from flagfall.models.contract import Fitted, Model
from flagfall.models.supervised import SupervisedSettings
from flagfall.schema.features import Schema

VALUES_PER_ROW = (
    100  # a table that is wider, with its classes, is bagged only if it has fewer rows in proportion
)
ALWAYS_BAGGED_ROWS = 10_000


class AutoSettings(SupervisedSettings):
    """Fits and loads the blend. docs/auto.md describes it."""

    by_codes: ClassVar[bool] = True
    pools_levels: ClassVar[bool] = False
    reads_hashes: ClassVar[bool] = True
    gives_held_out: ClassVar[bool] = True
    packages: ClassVar[tuple[str, ...]] = ("lightgbm",)

    effort: EffortName = "balanced"

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`."""
        effort = EFFORTS[self.effort]
        width = problem.schema.stored_width + len(problem.schema.classes)
        max_rows = max(effort.max_rows * min(VALUES_PER_ROW / width, 1), ALWAYS_BAGGED_ROWS)
        fit = fit_bags if problem.rows.size <= max_rows else fit_on_samples
        with one_blas_thread():
            return fit(problem, effort)

    def load(self, folder: Path, schema: Schema) -> Model:
        """See `Settings.load`."""
        return BlendedModel.load(folder)
