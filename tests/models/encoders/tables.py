"""A synthetic table whose targets depend on a text, on a code with many values, and on a number."""

import numpy as np
import pandas as pd


def make_reviews(size, seed=0):
    rng = np.random.default_rng(seed)
    shops = size * 2 // 3
    shop = rng.integers(shops, size=size)
    praise = rng.choice([-1, 1], size)
    is_negated = rng.random(size) < 0.4  # so only a pair of words tells
    reviews = []
    for sign, negated in zip(praise, is_negated, strict=True):
        word = "good" if (sign > 0) != negated else "bad"
        filler = " ".join(f"w{each}" for each in rng.integers(60, size=rng.integers(3, 9)))
        reviews.append(f"{filler} {'not' if negated else 'very'} {word}")
    x = rng.normal(size=size)
    amount = 2 * praise + 2 * np.sin(shop * 12.9898) + x + rng.normal(0, 0.3, size)
    return pd.DataFrame(
        {
            "review": reviews,
            "x": x,
            "shop": [f"s{each}" for each in shop],
            "amount": amount,
            "liked": np.where(amount > 0, "yes", "no"),
        }
    )
