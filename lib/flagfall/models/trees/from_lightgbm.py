"""LightGBM's trees as a `TreeEnsemble`, from the text that it saves them as."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.trees.cuts import cuts_around_codes, just_below, rounded_down
from flagfall.models.trees.ensemble import TreeEnsemble
from flagfall.models.trees.linked import LinkedTrees

# A split's decision type has two flags, and above them what counts as missing: nothing, zero and NaN, or NaN.
_CATEGORICAL = 1
_DEFAULT_LEFT = 2
_MISSING_SHIFT = 2
_NOTHING_IS_MISSING = 0
_ZERO_IS_MISSING = 1
# LightGBM reads a value no larger than this as zero.
_TINY = np.float32(1e-35)
_BELOW_ZERO = just_below(np.array(-_TINY))
_WORD_BITS = 32


def from_lightgbm(booster: Any, rounds: int | None = None) -> TreeEnsemble:
    """The ensemble whose sums are `booster.predict(rows, raw_score=True, num_iteration=rounds)`.

    As in LightGBM, `rounds=None` means up to the best round if training stopped early, and 0 means all.
    """
    text = _ModelText(booster.model_to_string(num_iteration=rounds))
    if text.numbers("is_linear").any():
        raise ValueError("Trees with linear models in their leaves are not supported.")
    split_counts = text.numbers("num_leaves") - 1
    trees = np.arange(len(split_counts))
    first_splits = np.cumsum(split_counts) - split_counts
    first_leaves = first_splits + trees
    split_trees = np.repeat(trees, split_counts)
    links = np.column_stack([text.numbers("left_child"), text.numbers("right_child")])
    children = links + np.where(links >= 0, first_splits[split_trees, None], -first_leaves[split_trees, None])

    decisions = text.numbers("decision_type")
    thresholds = text.numbers("threshold", np.float64)
    is_categorical = (decisions & _CATEGORICAL) > 0
    numeric = np.flatnonzero(~is_categorical)
    categorical = np.flatnonzero(is_categorical)
    number_splits, number_cuts = _numeric_cuts(thresholds[numeric], decisions[numeric])
    code_splits, code_cuts = _categorical_cuts(text, split_trees[categorical], thresholds[categorical])
    # LightGBM sends a set's members left, and all else right. Cuts do the opposite.
    children[categorical] = children[categorical, ::-1]

    output_count = int(text.numbers("num_tree_per_iteration")[0])
    linked = LinkedTrees(
        base=np.zeros(output_count),
        outputs=trees % output_count,
        roots=np.where(split_counts > 0, first_splits, ~first_leaves),
        children=children,
        columns=text.numbers("split_feature"),
        missing_goes_right=_missing_goes_right(thresholds, decisions) & ~is_categorical,
        cuts=np.concatenate([number_cuts, code_cuts]),
        cut_splits=np.concatenate([numeric[number_splits], categorical[code_splits]]),
        leaf_values=text.numbers("leaf_value", np.float64),
    )
    return linked.ensemble()


class _ModelText:
    """Lines of `name=numbers`: some for the model, and then the same names for each tree."""

    def __init__(self, text: str) -> None:
        self._lines = defaultdict(list)
        for line in text[: text.index("\nend of trees")].split("\n"):
            name, _, numbers = line.partition("=")
            if numbers:
                self._lines[name].append(numbers)

    def numbers(self, name: str, dtype: type = np.int64) -> Array:
        """The numbers of all lines with this name. Arrow parses them several times as fast as NumPy."""
        words = pc.split_pattern(pa.array(self._lines[name], pa.large_string()), " ").flatten()
        return words.cast(pa.from_numpy_dtype(dtype)).to_numpy()


def _missing_goes_right(thresholds: Doubles, decisions: Array) -> Array:
    is_read_as_zero = decisions >> _MISSING_SHIFT == _NOTHING_IS_MISSING
    return np.where(is_read_as_zero, thresholds < 0, (decisions & _DEFAULT_LEFT) == 0)


def _numeric_cuts(thresholds: Doubles, decisions: Array) -> tuple[Array, Floats]:
    """The split of each cut, and the cuts."""
    zero_is_above = thresholds < 0
    cuts = rounded_down(thresholds)
    cuts = np.where(zero_is_above, np.minimum(cuts, _BELOW_ZERO), np.maximum(cuts, _TINY))
    # A cut on each side of zero sends it the other way.
    zero_is_missing = decisions >> _MISSING_SHIFT == _ZERO_IS_MISSING
    turned = np.flatnonzero(zero_is_missing & (_missing_goes_right(thresholds, decisions) != zero_is_above))
    around_zero = np.tile(np.array([_BELOW_ZERO, _TINY]), len(turned))
    return np.concatenate([np.arange(len(cuts)), np.repeat(turned, 2)]), np.concatenate([cuts, around_zero])


def _categorical_cuts(text: _ModelText, trees: Array, thresholds: Doubles) -> tuple[Array, Floats]:
    """The split of each cut, and the cuts. Such a split's threshold is the number of a bitset in its tree."""
    set_counts = text.numbers("num_cat")
    set_splits = np.empty(len(trees), np.int64)
    set_splits[(np.cumsum(set_counts) - set_counts)[trees] + thresholds.astype(np.int64)] = np.arange(
        len(trees)
    )
    # Each tree's boundaries start again from 0, and no bitset is empty.
    steps = np.diff(text.numbers("cat_boundaries"))
    word_counts = steps[steps > 0]
    set_ends = np.cumsum(word_counts)

    words = text.numbers("cat_threshold", np.uint32)
    filled = np.flatnonzero(words)
    filled_sets = np.searchsorted(set_ends, filled, side="right")
    first_codes = (filled - (set_ends - word_counts)[filled_sets]) * _WORD_BITS
    bits = np.unpackbits(words[filled].astype("<u4").view(np.uint8), bitorder="little")
    word, bit = np.divmod(np.flatnonzero(bits.view(bool)), _WORD_BITS)
    splits, cuts = cuts_around_codes(set_splits[filled_sets[word]], first_codes[word] + bit)
    # LightGBM rounds a value towards zero, so code 0 starts above -1.
    return splits, np.where(cuts < 0, np.float32(-1), cuts)
