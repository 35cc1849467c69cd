"""Random trees of any shape, and their sums by the obvious walk."""

import numpy as np

from flagfall.models.trees.linked import LinkedTrees

WIDTH = 4
OUTPUTS = 2
GRID = np.linspace(-3, 3, 301).astype(np.float32)  # cuts and values are drawn from it, so they often meet


def grow(rng, leaf_counts, is_chain=False):
    """Trees with these numbers of leaves. Column 1 is never tested, and a split has from 0 to 11 cuts."""
    children = []
    leaves = iter(rng.permutation(sum(leaf_counts)))
    roots = []
    for leaf_count in leaf_counts:
        links = [~next(leaves) for _ in range(leaf_count)]
        while len(links) > 1:
            place = 0 if is_chain else rng.integers(len(links) - 1)
            children.append(links[place : place + 2])
            links[place : place + 2] = [len(children) - 1]
        roots.append(links[0])
    split_count = len(children)
    cut_splits = rng.permutation(
        np.repeat(range(split_count), rng.choice([0, 1, 1, 1, 2, 3, 6, 11], split_count))
    )
    return LinkedTrees(
        base=rng.normal(size=OUTPUTS),
        outputs=rng.integers(OUTPUTS, size=len(roots)),
        roots=np.array(roots, int),
        children=np.array(children, int).reshape(-1, 2),
        columns=rng.choice([0, 2, 3], split_count),
        missing_goes_right=rng.random(split_count) < 0.5,
        cuts=rng.choice(GRID, len(cut_splits)),
        cut_splits=cut_splits.astype(int),
        leaf_values=rng.normal(size=sum(leaf_counts)),
    )


def columns(rng, size):
    values = rng.choice(GRID, (WIDTH, size))
    gaps = rng.choice(np.array([np.nan, np.inf, -np.inf], np.float32), values.shape)
    return np.where(rng.random(values.shape) < 0.2, gaps, values)


def sums(trees, columns):
    totals = np.repeat(trees.base[:, None], columns.shape[1], axis=1)
    for root, output in zip(trees.roots, trees.outputs, strict=True):
        waiting = [(root, np.arange(columns.shape[1]))]
        while waiting:
            link, rows = waiting.pop()
            if link < 0:
                totals[output, rows] += trees.leaf_values[~link]
            elif len(rows):
                values = columns[trees.columns[link], rows]
                is_odd = (values[:, None] > trees.cuts[trees.cut_splits == link]).sum(1) % 2 == 1
                goes_right = np.where(np.isnan(values), trees.missing_goes_right[link], is_odd)
                waiting += zip(trees.children[link], (rows[~goes_right], rows[goes_right]), strict=True)
    return totals
