"""A block as XGBoost takes it. It handles missing values and category codes itself, and needs no scaling."""

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Floats


def unencoded_rows(block: Block) -> Floats:
    """The stored inputs of `block` as a (row, column) array, with NaN for a missing value or an unseen category."""
    rows = np.empty((block.size, block.encoding.targets[0]), np.float32)
    _fill(rows.T, block)
    return rows


def unencoded_columns(block: Block) -> Floats:
    """The same values as `unencoded_rows`, as a (column, row) array."""
    columns = np.empty((block.encoding.targets[0], block.size), np.float32)
    _fill(columns, block)
    return columns


def _fill(columns: Floats, block: Block) -> None:
    width = len(columns)
    np.add(block.values[:width, : block.size], block.offsets[:width, None], out=columns, casting="same_kind")
    for one_hot in block.encoding.one_hots:
        is_unseen = columns[one_hot.source] < 0
        columns[one_hot.source, is_unseen] = np.nan
