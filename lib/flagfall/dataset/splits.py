"""The test split, validation rows and folds. All follow `data.split_by`, `data.shuffle` and `data.group_by`."""

from math import ceil

from flagfall.dataset.groups import GroupPartition
from flagfall.dataset.quantiles import Quantiles
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import ROUNDING_SLACK, Subset
from flagfall.dataset.weights import check_weights
from flagfall.engine.passes import Engine
from flagfall.errors import UserError, counted
from flagfall.inputs.config import DataSettings

Split = tuple[Subset, Subset]  # the rows to fit on, and the rows held out


def split_rows(dataset: Dataset, data: DataSettings, seed: int, engine: Engine) -> Split:
    """Split a dataset into its training and its test rows.

    Args:
        dataset: The ingested rows.
        data: The job's `[data]` table. With no target, there are no test rows.
        seed: For a random split.
        engine: Runs the passes that a stratified split, `data.split_by` or `data.group_by` needs.

    Returns:
        The training rows and the test rows.

    Raises:
        UserError: Either would be too few, or the rows' groups or weights cannot be used.
    """
    if data.group_by and _ungrouped_rows(dataset) == dataset.size:
        raise UserError(
            f"data.group_by is {data.group_by!r}, which has no value in any kept row. Choose another column."
        )
    train, test = _split(dataset, data, seed, engine)
    check_weights(dataset, test, engine)
    return train, test


def _split(dataset: Dataset, data: DataSettings, seed: int, engine: Engine) -> Split:
    manifest = dataset.manifest
    everything = Subset.whole(dataset)
    if data.test_input:
        training_blocks = sum(manifest.partition_blocks[: manifest.training_partitions])
        train, test = everything.cut(dataset.rows[:training_blocks].sum())
    elif data.target and data.test_fraction:
        train, test = hold_out(everything, data.test_fraction, data, seed, engine)
        if data.group_by and not test.size:
            raise UserError(
                f"Every kept row has the same {data.group_by}, so no group is left to test on. "
                "Give rows of more groups, or change data.group_by."
            )
    else:
        return everything.cut(dataset.size)
    if train.size < 2 or not test.size:
        raise UserError(
            f"The split leaves {train.size:,} rows to train on and {test.size:,} to test on. "
            "Give more rows, or change data.test_fraction, data.split_by or data.test_input."
        )
    return train, test


def is_ordered(data: DataSettings) -> bool:
    """Whether `data` holds out the last rows, and not random ones."""
    return bool(data.split_by) or not data.shuffle


def hold_out(rows: Subset, share: float, data: DataSettings, seed: int, engine: Engine) -> Split:
    """Hold out the last `share` of `rows`, a random `share` of each class, or whole groups, as `data` says.

    See `split_rows` for `seed` and `engine`.
    """
    if data.split_by:
        column = rows.dataset.manifest.schema.stored_names.index(data.split_by)
        limit = Quantiles(rows, column, engine).boundary(1 - share)
        return rows.cut_at(column, limit, engine)
    if data.group_by:
        groups = GroupPartition.hold_out(rows, share, seed, engine)
        [split] = rows.parts(groups.of_rows, range(1, 2), engine)
        return split
    if data.shuffle:
        return rows.hold_out(share, seed, engine)
    return rows.cut(rows.size - ceil(rows.size * share - ROUNDING_SLACK))


def folds(rows: Subset, count: int, data: DataSettings, seed: int, engine: Engine) -> list[Split]:
    """Stratified folds of `rows`, or of their groups, or, if `data` orders them, an expanding window.

    There are fewer than `count` where some would be empty, as when `split_by` or `group_by` has few values.
    See `split_rows` for `seed` and `engine`.
    """
    if is_ordered(data):
        candidates = _expanding_window(rows, count, data, seed, engine)
    elif data.group_by:
        groups = GroupPartition.folds(rows, count, seed, engine)
        candidates = rows.parts(groups.of_rows, range(groups.count), engine)
    else:
        candidates = rows.folds(count, seed, engine)
    return [(rest, fold) for rest, fold in candidates if rest.size and fold.size]


def _expanding_window(rows: Subset, count: int, data: DataSettings, seed: int, engine: Engine) -> list[Split]:
    """Cut the rows into `count + 1` periods. Each but the first is a fold, fitted on all before it."""
    latest_first = []
    for periods in range(count + 1, 1, -1):
        rows, last_period = hold_out(rows, 1 / periods, data, seed, engine)
        latest_first.append((rows, last_period))
    return latest_first[::-1]


def order_text(data: DataSettings) -> str:
    """Which rows `hold_out` takes under `data`, in words to follow a count in a note."""
    if data.split_by:
        return f"the last by {data.split_by}"
    if data.group_by:
        return f"in whole groups by {data.group_by}"
    return "chosen at random" if data.shuffle else "the last in the input"


def group_notes(data: DataSettings, test: Subset) -> list[str]:
    """The notes that say how `data.group_by` chose the `test` rows, if it is set."""
    if not data.group_by:
        return []
    dataset = test.dataset
    if test.size and not data.test_input:
        notes = [
            f"The rows were split by {data.group_by}: each value is only in the training rows or only in the test "
            f"rows, which are {test.size / dataset.size:.1%} of all."
        ]
    else:
        notes = [f"Each value of {data.group_by} stayed on one side of any split of the training rows."]
    if ungrouped := _ungrouped_rows(dataset):
        notes.append(
            f"{data.group_by} is missing in {counted(ungrouped, 'row')}. Each is a group of its own."
        )
    return notes


def _ungrouped_rows(dataset: Dataset) -> int:
    column = dataset.manifest.schema.group_column
    return 0 if column is None else dataset.size - int(dataset.moments.present[column])
