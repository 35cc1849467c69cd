"""Choose an input's layout."""

from collections.abc import Sequence

from flagfall.errors import UserError
from flagfall.inputs.layout import Layout, PlainLayout
from flagfall.io.table import Table
from flagfall.taxi.columns import are_trip_records
from flagfall.taxi.layout import TlcLayout

_LAYOUTS: dict[str, Layout] = {TlcLayout.name: TlcLayout(), PlainLayout.name: PlainLayout()}


def check_layout(name: str | None) -> None:
    """Raise `UserError` if `name` is given and is no value of `data.layout`."""
    if name is not None and name not in _LAYOUTS:
        raise UserError(f"data.layout cannot be {name[:80]}. It takes {', '.join(_LAYOUTS)}. Correct it.")


def choose_layout(name: str | None, tables: Sequence[Table]) -> Layout:
    """The layout called `name` or, if that is None, the one that all of `tables` are recognised to have."""
    check_layout(name)
    if name is not None:
        return _LAYOUTS[name]
    headers = {tuple(table.columns) for table in tables}
    if all(map(are_trip_records, headers)):
        return TlcLayout()
    return PlainLayout()
