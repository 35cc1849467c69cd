"""The test split, validation rows and folds. All follow `data.split_by` and `data.shuffle`."""

from math import ceil

from flagfall.dataset.quantiles import Quantiles
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.inputs.config import DataSettings

Split = tuple[Subset, Subset]  # the rows to fit on, and the rows held out


def split_rows(dataset: Dataset, data: DataSettings, seed: int, engine: Engine) -> Split:
    """The training and the test rows."""
    manifest = dataset.manifest
    everything = Subset.whole(dataset)
    if data.test_input:
        training_blocks = sum(manifest.partition_blocks[: manifest.training_partitions])
        train, test = everything.cut(dataset.rows[:training_blocks].sum())
    elif data.target and data.test_fraction:
        train, test = hold_out(everything, data.test_fraction, data, seed, engine)
    else:
        return everything.cut(dataset.size)
    if train.size < 2 or not test.size:
        raise UserError(
            f"The split leaves {train.size:,} rows to train on and {test.size:,} to test on. "
            "Give more rows, or change data.test_fraction, data.split_by or data.test_input."
        )
    return train, test


def is_ordered(data: DataSettings) -> bool:
    """Whether held-out rows are the last ones, and not random ones."""
    return bool(data.split_by) or not data.shuffle


def hold_out(rows: Subset, share: float, data: DataSettings, seed: int, engine: Engine) -> Split:
    """Hold out the last `share` of the rows, or a random `share` of each class."""
    if data.split_by:
        column = rows.dataset.manifest.schema.stored_names.index(data.split_by)
        return rows.cut_at(column, Quantiles(rows, column, engine).boundary(1 - share), engine)
    if data.shuffle:
        return rows.hold_out(share, seed, engine)
    return rows.cut(rows.size - ceil(rows.size * share - 1e-9))


def folds(rows: Subset, count: int, data: DataSettings, seed: int, engine: Engine) -> list[Split]:
    """Stratified folds or, for ordered rows, an expanding window: each fold follows the rows fitted for it.

    There are fewer than `count` where some would be empty, as when `split_by` has few values.
    """
    if is_ordered(data):
        found: list[Split] = []
        for stretches in range(count + 1, 1, -1):
            earlier, last = hold_out(rows, 1 / stretches, data, seed, engine)
            found.insert(0, (earlier, last))
            rows = earlier
    else:
        found = rows.folds(count, seed, engine)
    return [(rest, fold) for rest, fold in found if rest.size and fold.size]


def order_text(data: DataSettings) -> str:
    """Which rows `hold_out` takes, to follow a count in a note."""
    if data.split_by:
        return f"the last by {data.split_by}"
    return "chosen at random" if data.shuffle else "the last in the input"
