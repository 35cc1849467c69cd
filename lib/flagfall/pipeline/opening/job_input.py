"""Open the input that a job's `[data]` table names."""

from collections.abc import Sequence

import msgspec

from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.inputs.config import DataSettings, Reading, listed
from flagfall.inputs.source import Input
from flagfall.io.table import ReadOptions, Table
from flagfall.pipeline.opening.layouts import check_layout, choose_layout
from flagfall.pipeline.opening.locate import absolute, find_tables
from flagfall.store.files import identity


def open_input(data: DataSettings, listener: Listener = ignore, reading: Reading | None = None) -> Input:
    """Find and open a job's files. Only their heads are read.

    Args:
        data: Names the input, and the test input if there is one.
        listener: Hears of any download, and of the progress with many files.
        reading: How to read the files, in place of what `data` says.

    Returns:
        The input's tables followed by the test input's, as one `Input`.
    """
    reading = reading or data.reading()
    tables, skipped, listings = find_tables(listed(data.input), reading.options, listener)
    if data.image_size and not reading.options.is_fitted and not all(table.resizes for table in tables):
        raise UserError("data.image_size resizes image files, and this input has other files. Leave it out.")
    first_test = len(tables)
    if data.test_input:
        test_options = _test_options(reading.options, tables[0])
        test_tables, test_skipped, test_listings = find_tables(
            listed(data.test_input), test_options, listener
        )
        _check_disjoint(tables, test_tables)
        tables += test_tables
        skipped += test_skipped
        listings += test_listings
    return Input(tables, reading, choose_layout(reading.layout, tables), first_test, skipped, listings)


def open_variant(data: DataSettings, opened: Input, opened_data: DataSettings) -> Input:
    """The input of `data`, given the one that was `opened` for `opened_data`. Its files are reused if they can be."""
    if data == opened_data:
        return opened
    reading = data.reading()
    has_same_files = (data.input, data.test_input) == (opened_data.input, opened_data.test_input)
    if not has_same_files or reading.options != opened_data.reading().options:
        return open_input(data)
    return opened.read_as(reading, choose_layout(reading.layout, opened.tables))


def with_absolute_paths(data: DataSettings, origin: str) -> DataSettings:
    """A copy of `data` that can be run from any folder. `origin` names the job in an error. No file is read."""
    if not data.input:
        raise UserError(f"There is no input in {origin}. Name one, or set data.input.")
    check_layout(data.layout)
    return msgspec.structs.replace(
        data,
        input=[absolute(location) for location in listed(data.input)],
        test_input=[absolute(location) for location in listed(data.test_input)] or None,
        labels=data.labels and absolute(data.labels),
    )


def _test_options(options: ReadOptions, training_table: Table) -> ReadOptions:
    """Test images take the training images' shape, and `data.labels` belongs to the training array."""
    shapes = (tuple(type_.shape) for type_ in training_table.columns.values() if hasattr(type_, "shape"))
    return options._replace(labels=None, image_shape=next(shapes, ()))


def _check_disjoint(training_tables: Sequence[Table], test_tables: Sequence[Table]) -> None:
    trained_on = {identity(table.file.path) for table in training_tables}
    for table in test_tables:
        if identity(table.file.path) in trained_on:
            raise UserError(
                f"{table.file.path} is in both data.input and data.test_input. Take it out of one."
            )
