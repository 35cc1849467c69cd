"""The layout of the TLC's trip records, through which the general code learns all that it needs of them."""

from collections.abc import Iterable, Mapping, Sequence

from flagfall.expressions.rules import Rule
from flagfall.inputs.layout import ColumnDefinition, FindColumn, KnownRole, plain_definitions
from flagfall.taxi import columns, leakage, rules
from flagfall.taxi.codes import code_definitions
from flagfall.taxi.derived import derived_definitions
from flagfall.taxi.positions import ZONE_COLUMNS, position_definitions


class TlcLayout:
    """Yellow and green trips of every era, as a `Layout`."""

    name = "tlc"
    roles: Mapping[str, KnownRole] = columns.ROLES
    code_columns: Sequence[str] = columns.CODE_COLUMNS
    optional_columns: Sequence[str] = ZONE_COLUMNS  # files with coordinates have no need of them
    units: Mapping[str, str] = columns.UNITS

    def standard_name(self, spelling: str) -> str:
        """See `Layout.standard_name`."""
        return columns.standard_name(spelling)

    def define_columns(self, stored: Sequence[str]) -> dict[str, ColumnDefinition]:
        """See `Layout.define_columns`."""
        return {
            **plain_definitions(stored),
            **code_definitions(stored),
            **position_definitions(stored),
            **derived_definitions(stored),
        }

    def keep_rules(self, job_rules: list[Rule], find: FindColumn) -> list[Rule]:
        """See `Layout.keep_rules`."""
        return rules.keep_rules(job_rules, find)

    def leaking_columns(self, targets: Iterable[str]) -> dict[str, str]:
        """See `Layout.leaking_columns`."""
        return leakage.leaking_columns(targets)
