"""One pass that counts the words of text columns, to decide how many of them to store."""

from functools import partial
from math import ceil
from operator import add

import numpy as np
from msgspec.structs import replace

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.inputs.partitions import Partition
from flagfall.inputs.passes import reduce_partitions
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.kernels.arrays import Array
from flagfall.schema.features import Feature
from flagfall.schema.words import word_counts

MAX_WORDS = 1024
WIDTH_STEP = 16
SHARE_WHOLE = 0.995  # of the texts, at least, unless they are longer than MAX_WORDS
HEADROOM = 1.25  # new texts may be longer than training's


def with_text_widths(
    features: list[Feature], source: Input, row_filter: RowFilter, engine: Engine, listener: Listener
) -> list[Feature]:
    """Set `max_words` for those of `features` that are text. With none, there is no pass.

    Args:
        features: Columns of `source`.
        source: The input. Its test files are not read.
        row_filter: Only the rows that it keeps count.
        engine: Runs the pass.
        listener: Is told of its progress.

    Returns:
        All the features, in order.
    """
    names = [feature.name for feature in features if feature.kind == "text"]
    if not names:
        return features
    partitions = source.partitions([*names, *row_filter.columns])[: source.training_partitions]
    count = partial(_length_histograms, names, row_filter)
    histograms = reduce_partitions("profile", count, add, partitions, engine, listener)
    widths = dict(zip(names, map(_width, histograms), strict=True))
    return [replace(feature, max_words=widths.get(feature.name, 0)) for feature in features]


def _length_histograms(names: list[str], row_filter: RowFilter, partition: Partition) -> Array:
    """A (column, number of words) array of rows."""
    histograms = np.zeros((len(names), MAX_WORDS + 1), np.int64)
    for batch in partition.batches():
        kept, _ = row_filter.apply(batch)
        for name, histogram in zip(names, histograms, strict=True):
            counts = word_counts(batch, name)[kept]
            lengths = counts[counts > 0].clip(max=MAX_WORDS).astype(int)
            histogram += np.bincount(lengths, minlength=len(histogram))
    return histograms


def _width(histogram: Array) -> int:
    long_text = np.searchsorted(np.cumsum(histogram), SHARE_WHOLE * histogram.sum())
    steps = max(1, ceil(long_text * HEADROOM / WIDTH_STEP))
    return min(steps * WIDTH_STEP, MAX_WORDS)
