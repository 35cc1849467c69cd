"""Fill in the templates. They escape all text, so a user's column names and values never become markup."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from flagfall.formatting import number
from flagfall.report import charts, colours
from flagfall.report.pictures import picture_uri
from flagfall.report.tables import TextTable
from flagfall.tasks.baseline import split_notes

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: Any) -> str:
    """The HTML of the file `template` in the `templates` folder, filled in with `values`."""
    return _environment().get_template(template).render(values)


def notebook_html(
    headline: str, tables: list[TextTable], notes: list[str], more_lines: Sequence[str] = ()
) -> str:
    """A notebook's cell: any warning among `notes`, the `headline` and `more_lines`, `tables`, the other notes."""
    return render("notebook.html", headline=headline, tables=tables, notes=notes, more_lines=more_lines)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("flagfall.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        charts=charts, colours=colours, number=number, picture_uri=picture_uri, split_notes=split_notes
    )
    return environment
