"""Fill in the templates."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from flagfall.errors import UserError, writing_to
from flagfall.report import charts, colours, description, result_tables, tables
from flagfall.store.files import write_whole
from flagfall.store.outputs import check_file_output


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def check_page(out: str | Path | None, overwrite: bool, inputs: Iterable[str]) -> Path | None:
    path = None if out is None else Path(out).expanduser().absolute()
    if path:
        check_file_output(path, inputs)
    if path and path.exists() and not (overwrite and path.is_file()):
        raise UserError(f"{path} already exists. Add --overwrite to replace a file, or choose another --out.")
    return path


def write_page(path: Path | None, template: str, **values: Any) -> None:
    if path:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, render(template, **values).encode())


@cache
def _environment() -> Environment:
    loader = PackageLoader("flagfall.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(
        tables=tables, results=result_tables, charts=charts, colours=colours, description=description
    )
    return environment
