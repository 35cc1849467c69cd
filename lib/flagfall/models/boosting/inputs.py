"""A block as XGBoost takes it. It handles missing values and category codes itself, and needs no scaling."""

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Floats


def unencoded_rows(block: Block) -> Floats:
    """The stored inputs of `block` as a (row, column) array, with NaN for a missing value or an unseen category."""
    width = block.encoding.targets[0]
    rows = np.empty((block.size, width), np.float32)
    np.add(block.values[:width, : block.size].T, block.offsets[:width], out=rows, casting="same_kind")
    for one_hot in block.encoding.one_hots:
        is_unseen = rows[:, one_hot.source] < 0
        rows[is_unseen, one_hot.source] = np.nan
    return rows
