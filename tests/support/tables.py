"""Small synthetic tables with a number or a class to predict."""

import numpy as np
import pandas as pd
import zarr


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


def is_test_row(run):
    """A flag for each kept row of a run's input."""
    marks = zarr.open_array(run.path / "data.zarr/split", mode="r")[:].ravel()
    return pd.Series(marks[marks >= 0] == 1)


def make_customers(customers, rows_each):
    """A coin is flipped once for each customer. `a` and `b` give the customer away, and no two rows are equal."""
    rng = np.random.default_rng(0)
    customer = rng.permutation(np.repeat(np.arange(customers), rows_each))
    a, b = rng.normal(size=(2, customers))[:, customer] + rng.normal(0, 1e-5, (2, len(customer)))
    coin = rng.integers(2, size=customers)[customer]
    return pd.DataFrame({"a": a, "b": b, "customer_id": customer + 5000, "coin": coin})
