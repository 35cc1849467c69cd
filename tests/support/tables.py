"""A small synthetic table with a number and a class to predict."""

import numpy as np
import pandas as pd


def make_table(size, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.normal(50, 10, size)
    b = rng.normal(size=size)
    colour = rng.choice(["red", "green", "blue"], size, p=[0.5, 0.3, 0.2])
    amount = 100 + 0.5 * a - 4 * b + 6 * (colour == "green") + rng.normal(size=size)
    grade = np.array(["low", "middle", "top"])[np.digitize(amount, [123, 131])]
    return pd.DataFrame(
        {
            "row_id": rng.permutation(size) + 1000,
            "a": a,
            "b": b,
            "colour": colour,
            "amount": amount,
            "grade": grade,
        }
    )
