import numpy as np

from flagfall.dataset.matrix import Block


def test_the_parts_of_a_block_keep_their_rows_and_weights():
    rows = np.arange(10.0).reshape(5, 2)
    weights = np.arange(5.0)
    parts = list(Block.of(rows, weights).split(2))
    assert [part.size for part in parts] == [2, 2, 1]
    np.testing.assert_array_equal(np.vstack([part.dense() for part in parts]), rows)
    np.testing.assert_array_equal(np.concatenate([part.weights for part in parts]), weights)
