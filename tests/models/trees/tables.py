"""Synthetic tables to grow trees on, and awkward rows to compare predictions on."""

import numpy as np

CATEGORIES = [3, 4]


def training_table(rng, size=1500, levels=300):
    """Three numbers, one with gaps and one often zero, then two categories. Returns the rows and a target."""
    rows = rng.normal(size=(size, 5)).astype(np.float32)
    rows[rng.random(size) < 0.3, 1] = 0
    rows[:, 3] = rng.integers(6, size=size)
    rows[:, 4] = rng.choice(np.append(0, rng.integers(levels, size=40)), size)
    effects = rng.normal(size=levels)
    target = rows[:, 0] * rows[:, 2] + np.sin(3 * rows[:, 1]) + 2 * (rows[:, 1] == 0) + rows[:, 3] % 2
    target += effects[rows[:, 4].astype(int)]
    for column in (0, 4):
        is_missing = rng.random(size) < 0.1
        rows[is_missing, column] = np.nan
        target[is_missing] += 2
    return rows, target


def awkward_rows(rng, rows, ensemble, size=2500):
    """Rows of the table, with many values replaced by extremes, by cuts, and by the floats next to cuts."""
    awkward = rows[rng.integers(len(rows), size=size)]
    extremes = [
        np.nan,
        np.inf,
        -np.inf,
        0,
        -0.0,
        1e-35,
        -1e-35,
        1e-40,
        -1e-40,
        -0.5,
        -1,
        -7,
        2.5,
        20_000,
        3e38,
    ]
    arrays = ensemble.arrays()
    for column, values in enumerate(awkward.T):
        cuts = arrays["cuts"][arrays["cut_columns"] == column]
        with np.errstate(over="ignore"):
            near_cuts = np.concatenate([cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf), [0]])
        for choices in (near_cuts, extremes):
            is_replaced = rng.random(size) < 0.2
            values[is_replaced] = rng.choice(choices, is_replaced.sum())
    return awkward
