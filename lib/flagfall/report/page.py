"""Self-contained HTML pages."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from flagfall.engine.passes import Engine
from flagfall.errors import UserError, writing_to
from flagfall.events import Listener
from flagfall.features.dataset import Dataset
from flagfall.report import charts, colours, tables
from flagfall.report.charts import Bars
from flagfall.report.clusters import cluster_sections
from flagfall.report.settings import ReportSettings
from flagfall.report.tables import Result
from flagfall.store.files import write_whole


def run_page(
    result: Result, dataset: Dataset, settings: ReportSettings, engine: Engine, listener: Listener
) -> str:
    sections = cluster_sections(result, dataset, settings, engine, listener)
    bars = [
        (stage + " (reused)" * (stage in result["reused"]), seconds, f"{seconds:,.2f} s")
        for stage, seconds in result["seconds"].items()
    ]
    return render("clusters.html", result=result, timings=Bars("Time by stage", bars), **sections)


def notebook_summary(result: Result) -> str:
    return render(
        "notebook.html",
        headline=tables.headline(result),
        contents=tables.result_tables(result),
        notes=result["notes"],
    )


def check_page(out: str | Path | None, overwrite: bool) -> Path | None:
    path = None if out is None else Path(out).expanduser().absolute()
    if path and path.exists() and not (overwrite and path.is_file()):
        raise UserError(f"{path} already exists. Add --overwrite to replace a file, or choose another --out.")
    return path


def write_page(path: Path | None, template: str, **values: Any) -> None:
    if path:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, render(template, **values).encode())


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    loader = PackageLoader("flagfall.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(tables=tables, charts=charts, colours=colours)
    return environment
