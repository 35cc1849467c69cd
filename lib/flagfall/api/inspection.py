"""Look at an input without fitting anything. Kept apart from the other verbs, whose imports are slow."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flagfall.api.inputs import locations, output_path
from flagfall.engine.options import ClusterOptions
from flagfall.engine.selection import light_engine
from flagfall.events import Listener, ignore
from flagfall.pipeline.config.validation import data_settings
from flagfall.pipeline.description import describe_input
from flagfall.pipeline.opening.job_input import open_input
from flagfall.report.description import Description

if TYPE_CHECKING:
    from flagfall.api.schemas import TableSchema
    from flagfall.pipeline.applying.table_output import Written


def describe(
    *inputs: Any,
    set: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    listener: Listener = ignore,
    **cluster: Any,
) -> Description:
    """Each column's statistics and kind, over every row. `out` names an HTML page with histograms."""
    with locations(inputs) as names:
        data = data_settings(names, set or {})
        source = open_input(data, listener)
        if out:
            from flagfall.report.html import check_page, write_page

            page = check_page(out, overwrite, [*data.locations, *source.paths])
        with light_engine(ClusterOptions(**cluster), listener) as engine:
            described = describe_input(source, data, engine, listener)
    if out:
        write_page(page, "description.html", described=described)
    return described


def prepare(
    *inputs: Any,
    out: str | Path,
    features: Sequence[str] = (),
    set: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    listener: Listener = ignore,
    **cluster: Any,
) -> "Written":
    """Write the cleaned table to a .csv, .parquet or .zarr file."""
    from flagfall.pipeline.applying.table_output import check_output
    from flagfall.pipeline.preparation import prepare_table

    path = output_path(out)
    with locations(inputs, path) as names:
        data = data_settings(names, {"data.features": list(features), **(set or {})})
        source = open_input(data, listener)
        check_output(path, overwrite, [*data.locations, *source.paths])
        with light_engine(ClusterOptions(**cluster), listener) as engine:
            return prepare_table(source, data, path, engine, listener)


def infer_schema(*inputs: Any, listener: Listener = ignore, **data: Any) -> "TableSchema":
    """The input's schema, with statistics. `data` takes the keys of a job's `[data]` table, like `hints`."""
    from flagfall.api.schemas import TableSchema

    with locations(inputs) as names, light_engine(ClusterOptions(), listener) as engine:
        return TableSchema.infer(
            data_settings(names, {f"data.{key}": value for key, value in data.items()}), engine, listener
        )


def fetch(*names: str, listener: Listener = ignore) -> list[Path]:
    """The files of catalogue data sets, downloaded unless they are already here."""
    from flagfall.pipeline.opening import catalogue

    return [path for name in names for path in catalogue.fetch(name, listener)]
