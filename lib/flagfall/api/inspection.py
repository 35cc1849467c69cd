"""The verbs that look at an input without fitting anything. They do without the other verbs' imports."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flagfall.api.inputs import locations
from flagfall.api.outputs import output_path, page_path, write_page
from flagfall.api.schemas import TableSchema
from flagfall.engine.options import ClusterOptions
from flagfall.engine.selection import light_engine
from flagfall.events import Listener, ignore
from flagfall.pipeline.applying.table_output import Written, check_output
from flagfall.pipeline.config.validation import data_settings
from flagfall.pipeline.description import describe_input
from flagfall.pipeline.opening import catalogue
from flagfall.pipeline.opening.job_input import open_input
from flagfall.pipeline.preparation import prepare_table
from flagfall.report.description import Description


def describe(
    *inputs: Any,
    set: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    listener: Listener = ignore,
    **cluster: Any,
) -> Description:
    """Measure each column over every row, and say what kind a job would take it for.

    Args:
        *inputs: Paths, globs, URLs, catalogue names, or pandas or Dask frames.
        set: Fields of a job's `[data]` table that say how to read the input: `{"data.decimal": ","}`.
        out: An HTML page to write, which adds histograms.
        overwrite: Whether `out` may replace a file.
        listener: Called with each progress event.
        **cluster: `workers` and the other cluster options of `flagfall.run`.

    Returns:
        A description with the number of `rows`, a dictionary for each of the `columns`, and `notes`.
        `as_json()` gives all of it as plain data, and a notebook shows it as tables.

    Example:
        >>> described = flagfall.describe("penguins")
        >>> {column["name"]: column["missing"] for column in described.columns}
    """
    with locations(inputs) as names:
        data = data_settings(names, set or {})
        source = open_input(data, listener)
        page = page_path(out, overwrite, [*data.locations, *source.paths]) if out else None
        with light_engine(ClusterOptions(**cluster), listener) as engine:
            described = describe_input(source, data, engine, listener)
    if page:
        write_page(page, described.page())
    return described


def prepare(
    *inputs: Any,
    out: str | Path,
    features: Sequence[str] = (),
    set: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    listener: Listener = ignore,
    **cluster: Any,
) -> Written:
    """Write the input as one cleaned table.

    Args:
        *inputs: Paths, globs, URLs, catalogue names, or pandas or Dask frames.
        out: A .csv, .parquet or .zarr file, or a path with no suffix for a folder of Parquet parts.
        features: The columns to write. By default, all that suit.
        set: Fields of a job's `[data]` table, such as its keep rules.
        overwrite: Whether `out` may replace a file, or a folder of parts.
        listener: Called with each progress event.
        **cluster: `workers` and the other cluster options of `flagfall.run`.

    Returns:
        What was written: its `path`, its `rows`, the `counts` of rows dropped by reason, and `notes`.

    Example:
        >>> flagfall.prepare("sales/*.csv", out="sales.parquet", set={"data.keep": ["price > 0"]})
    """
    path = output_path(out)
    with locations(inputs, path) as names:
        data = data_settings(names, {"data.features": list(features), **(set or {})})
        source = open_input(data, listener)
        check_output(path, overwrite, [*data.locations, *source.paths])
        with light_engine(ClusterOptions(**cluster), listener) as engine:
            return prepare_table(source, data, path, engine, listener)


def infer_schema(*inputs: Any, listener: Listener = ignore, **data: Any) -> TableSchema:
    """Find each column's kind and statistics, as a job would.

    Args:
        *inputs: Paths, globs, URLs, catalogue names, or pandas or Dask frames.
        listener: Called with each progress event.
        **data: Keys of a job's `[data]` table, like `hints` or `target`.

    Returns:
        The schema, which can encode this input or any other with the same columns.

    Example:
        >>> schema = flagfall.infer_schema(homes, hints={"town": "categorical"})
        >>> schema["area"].mean
    """
    overrides = {f"data.{key}": value for key, value in data.items()}
    with locations(inputs) as names, light_engine(ClusterOptions(), listener) as engine:
        return TableSchema.infer(data_settings(names, overrides), engine, listener)


def fetch(*names: str, listener: Listener = ignore) -> list[Path]:
    """Download data sets of the catalogue, unless they are already here.

    Args:
        *names: Catalogue names, like "penguins" or "yellow:2024-01..2024-12".
        listener: Called with each progress event.

    Returns:
        The paths of all their files.

    Example:
        >>> pandas.read_csv(flagfall.fetch("penguins")[0])
    """
    return [path for name in names for path in catalogue.fetch(name, listener)]
