"""Principal component analysis: one pass for the covariance matrix, and then its eigendecomposition."""

from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.engine.passes import one_blas_thread
from flagfall.errors import UserError, counted
from flagfall.inputs.config import DataSettings
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.contract import Fitted, load_arrays, save_arrays
from flagfall.models.linear.design import Design
from flagfall.models.transformer import Transformer, TransformerSettings
from flagfall.schema.features import Schema

MAX_COLUMNS = 4096  # their covariance matrix fills 128 MB, and each block returns one
MAX_ROWS_SUMMED = 1 << 14  # in the stored precision, before the sums move to float64
SAMPLE_ROWS = 64  # enough to tell whether a column is near its origin
# In standard deviations. Products of values that lie `d` from the origin magnify rounding by `d ** 2`.
MAX_SAMPLE_DISTANCE = 3
MAX_MEAN_DISTANCE = 6
MIN_FLOAT32_SQUARES = 1e-30  # a smaller sum has lost digits to underflow


class PcaSettings(TransformerSettings):
    """PCA of the encoded columns, so the job's imputing, scaling and one-hot encoding apply.

    Attributes:
        components: How many to keep: a count, or the share of the variance that they must exceed.
    """

    components: int | float = 0.95

    def check(self, data: DataSettings) -> None:
        """See `Settings.check`. It also refuses `components` that are neither a count nor a share."""
        super().check(data)
        is_count = isinstance(self.components, int) and self.components >= 1
        is_share = 0 < self.components < 1
        if not (is_count or is_share):
            raise UserError(
                f"model.components cannot be {self.components}. Give a whole number such as 2, "
                "or a share of the variance between 0 and 1, such as 0.95."
            )

    def fit(self, problem: Problem) -> Fitted:
        """Find the principal components of `problem`'s rows in one pass, and return the projection on them."""
        matrix = problem.matrix
        self._check_shape(matrix.size, matrix.width)
        pca = principal_components(matrix, self.components)
        summary = {
            "columns": matrix.encoding.names,
            "components": pca.components.tolist(),
            "explained_variance": pca.explained_variance.tolist(),
            "explained_variance_ratio": pca.explained_variance_ratio.tolist(),
        }
        return Fitted(PcaModel.of(matrix.encoding, pca.mean, pca.components), summary, [])

    def load(self, folder: Path, schema: Schema) -> "PcaModel":
        """See `Settings.load`."""
        arrays = load_arrays(folder)
        return PcaModel.of(Encoding.of(schema), arrays["mean"], arrays["components"])

    def _check_shape(self, rows: int, columns: int) -> None:
        if rows < 2:
            raise UserError(f"PCA needs at least 2 rows to measure variance, and has {rows}. Give more rows.")
        if columns > MAX_COLUMNS:
            raise UserError(
                f"There are {columns:,} columns after encoding; PCA takes {MAX_COLUMNS:,}. "
                "Use fewer features, or smaller images with data.image_size."
            )
        available = min(rows, columns)
        if self.components > available:
            raise UserError(
                f"model.components is {self.components:,}, but {counted(rows, 'row')} of "
                f"{counted(columns, 'encoded column')} have only {counted(available, 'component')}. Lower it."
            )


@dataclass(frozen=True)
class PcaModel(Transformer):
    """The projection of encoded rows on principal components. It is a linear model with an output for each."""

    mean: Doubles  # of the encoded columns
    components: Doubles  # (component, encoded column), each of length 1
    design: Design
    weights: Doubles  # the same projection, as (intercept and column, component) weights on `design`

    @classmethod
    def of(cls, encoding: Encoding, mean: Doubles, components: Doubles) -> Self:
        """The model that subtracts `mean` from `encoding`'s columns, and projects them on `components`."""
        design = Design.of(encoding)
        intercepts = components @ (_origin(design, encoding) - mean)
        return cls(mean, components, design, np.vstack([intercepts, components.T]))

    @property
    def output_names(self) -> list[str]:
        """`component_0`, `component_1`, ..., from the largest variance down."""
        return [f"component_{index}" for index in range(len(self.components))]

    def predict(self, block: Block) -> Doubles:
        """The coordinates of `block`'s rows along the components, as a (row, component) array."""
        return self.design.scores(block, self.weights).T

    def reconstruct(self, outputs: Array) -> Doubles:
        """See `Transformer.reconstruct`. What lay along the components that were not kept is lost."""
        return outputs @ self.components + self.mean

    def save(self, folder: Path) -> None:
        """Write the mean and the components into `folder`."""
        save_arrays(folder, mean=self.mean, components=self.components)

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        return 10 + len(self.mean) + self.components.size / 40


class PrincipalComponents(NamedTuple):
    """The components that were kept, from the largest variance down. Variances divide by `rows - 1`."""

    mean: Doubles  # of the encoded columns
    components: Doubles  # (component, encoded column), each of length 1
    explained_variance: Doubles
    explained_variance_ratio: Doubles
    noise_variance: float  # the mean variance along the components that were not kept


def principal_components(matrix: Matrix, components: int | float) -> PrincipalComponents:
    """Run PCA in one pass.

    Args:
        matrix: At least two rows.
        components: A count, of at most the rows and the columns, or a share of the variance below 1.

    Returns:
        The components, each with its largest entry positive, as in scikit-learn.

    Raises:
        ValueError: A value is not finite.
    """
    scatter = _measure_scatter(matrix)
    eigenvalues, eigenvectors = np.linalg.eigh(scatter.gram / (scatter.rows - 1))
    available = min(scatter.rows, matrix.width)
    variances = eigenvalues[::-1][:available].clip(0)  # rounding can make a zero negative
    ratios = variances / (variances.sum() or 1)
    count = int(components) if components >= 1 else _count_for_share(ratios, components)
    axes = _with_largest_entry_positive(eigenvectors.T[::-1][:count])
    noise_variance = float(variances[count:].mean()) if count < available else 0.0
    return PrincipalComponents(scatter.mean, axes, variances[:count], ratios[:count], noise_variance)


def _count_for_share(ratios: Doubles, share: float) -> int:
    """The fewest components that explain more than `share` of the variance."""
    count = 1 + int(np.searchsorted(ratios.cumsum(), share, side="right"))
    with_variance = max(int(np.count_nonzero(ratios)), 1)
    return min(count, with_variance)


def _with_largest_entry_positive(axes: Doubles) -> Doubles:
    largest = np.take_along_axis(axes, np.abs(axes).argmax(1)[:, None], 1)
    return np.ascontiguousarray(axes * np.sign(largest))


class _Scatter(NamedTuple):
    """Some rows' mean, and the Gram matrix of their deviations from it."""

    rows: int
    mean: Doubles
    gram: Doubles

    @classmethod
    def from_sums(cls, rows: int, sums: Array, gram: Array) -> Self:
        """From the columns' `sums` and their uncentred `gram` matrix, in any precision."""
        mean = sums.astype(float) / rows
        return cls(rows, mean, gram - np.outer(rows * mean, mean))

    def shifted(self, shift: Array) -> Self:
        return self._replace(mean=self.mean + shift)

    def merge(self, other: "_Scatter") -> "_Scatter":
        """Chan's update. It never squares a mean, so large means cost no precision."""
        rows = self.rows + other.rows
        gap = other.mean - self.mean
        gram = np.outer(gap * (self.rows * other.rows / rows), gap)
        gram += self.gram
        gram += other.gram
        return _Scatter(rows, self.mean + gap * (other.rows / rows), gram)


def _measure_scatter(matrix: Matrix) -> _Scatter:
    """One pass."""
    of_block = partial(_block_scatter, Design.of(matrix.encoding))
    result_cost = 5 * matrix.width**2 * len(matrix.blocks) / matrix.size
    nanoseconds_per_row = 10 + matrix.width + matrix.width**2 / 100 + result_cost
    with one_blas_thread():
        scatter = matrix.reduce(
            "fit", of_block, _Scatter.merge, nanoseconds_per_row, result_bytes=8 * matrix.width**2
        )
    if not np.isfinite(scatter.gram).all():
        raise ValueError("Input contains NaN, infinity or a value too large.")
    return scatter


def _block_scatter(design: Design, block: Block) -> _Scatter:
    """The scatter of the block's encoded columns."""
    if block.is_plain:
        return _plain_block_scatter(block)
    return _tiled_block_scatter(design, block)


def _tiled_block_scatter(design: Design, block: Block) -> _Scatter:
    """By the linear models' tiles, which impute in float64 and never fill in the indicators."""
    side = 1 + block.encoding.width
    half = np.zeros((side, side))
    for tile in design.tiles(block):
        tile.add_gram(half)
    gram = half + half.T
    sums = gram[0, 1:]  # a tile's first column is all ones
    return _Scatter.from_sums(block.size, sums, gram[1:, 1:]).shifted(_origin(design, block.encoding))


def _origin(design: Design, encoding: Encoding) -> Doubles:
    """The encoded row at which every column of the design is 0."""
    return encoding.to_scaled(np.array(design.centre))


def _plain_block_scatter(block: Block) -> _Scatter:
    """Straight from the stored values. The encoding only scales them, so it is applied to the result."""
    encoding = block.encoding
    values = block.values[: encoding.width, : block.size]
    parts = [values[:, start : start + MAX_ROWS_SUMMED] for start in range(0, block.size, MAX_ROWS_SUMMED)]
    with np.errstate(all="ignore"):  # values that are not finite are refused after the pass
        stored = reduce(_Scatter.merge, map(_stored_scatter, parts))
    shift = block.offsets[: encoding.width] - encoding.centre
    mean = (stored.mean + shift) / encoding.spread
    return _Scatter(stored.rows, mean, stored.gram / np.outer(encoding.spread, encoding.spread))


def _stored_scatter(values: Array) -> _Scatter:
    """Of a (column, row) array: in its own precision if that proves enough, and otherwise in float64."""
    origin = _origin_near(values)
    scatter = _blas_scatter(values - origin[:, None] if origin.any() else values)
    if not _is_precise(scatter):
        origin = values.mean(1, dtype=float)
        scatter = _blas_scatter(values - origin[:, None])
    return scatter.shifted(origin)


def _origin_near(values: Array) -> Array:
    """A point among the rows, or zeros if those are near enough. Stored offsets usually see to that."""
    sample = np.array(values[:, :: max(1, values.shape[1] // SAMPLE_ROWS)], float)
    is_far = np.abs(sample.mean(1)) > MAX_SAMPLE_DISTANCE * sample.std(1)
    if not is_far.any():
        return np.zeros(len(values), values.dtype)
    return np.median(sample, 1).astype(values.dtype)  # unlike a mean, it leaves a constant exactly 0


def _blas_scatter(values: Array) -> _Scatter:
    rows = values.shape[1]
    sums = values @ np.ones(rows, values.dtype)
    # NumPy sees that this product is symmetric and calls syrk, which does half the work.
    return _Scatter.from_sums(rows, sums, values @ values.T)


def _is_precise(scatter: _Scatter) -> bool:
    """Whether its sums escaped cancellation, overflow and underflow."""
    squares = scatter.gram.diagonal()
    is_centred = scatter.rows * scatter.mean**2 <= MAX_MEAN_DISTANCE**2 * squares
    is_in_range = np.isfinite(squares) & ((squares == 0) | (squares > MIN_FLOAT32_SQUARES))
    return bool((is_centred & is_in_range).all())
