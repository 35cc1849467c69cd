"""Open the input that a job's `[data]` table names."""

import msgspec

from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.inputs.config import DataSettings, listed
from flagfall.inputs.source import Input, Reading
from flagfall.pipeline.opening.locate import absolute, find_tables
from flagfall.store.files import identity


def open_input(data: DataSettings, listener: Listener = ignore, reading: Reading | None = None) -> Input:
    """The input, followed by the test input if there is one."""
    reading = reading or data.reading()
    tables, skipped = find_tables(listed(data.input), reading.options, listener)
    if data.image_size and not reading.options.is_fitted and not all(each.resizes for each in tables):
        raise UserError("data.image_size resizes image files, and this input has other files. Leave it out.")
    if not data.test_input:
        return Input(tables, reading, skipped=skipped)
    shapes = [tuple(type_.shape) for type_ in tables[0].columns.values() if hasattr(type_, "shape")]
    options = reading.options._replace(labels=None, image_shape=shapes[0] if shapes else ())
    tests, also_skipped = find_tables(listed(data.test_input), options, listener)
    trained_on = {identity(table.file.path) for table in tables}
    for table in tests:
        if identity(table.file.path) in trained_on:
            raise UserError(
                f"{table.file.path} is in both data.input and data.test_input. Take it out of one."
            )
    return Input(tables + tests, reading, len(tables), skipped + also_skipped)


def with_absolute_paths(data: DataSettings, origin: str) -> DataSettings:
    if not data.input:
        raise UserError(f"There is no input in {origin}. Name one, or set data.input.")
    return msgspec.structs.replace(
        data,
        input=[absolute(location) for location in listed(data.input)],
        test_input=[absolute(location) for location in listed(data.test_input)] or None,
        labels=data.labels and absolute(data.labels),
    )
