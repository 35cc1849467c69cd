"""Settle each column's type, file by file.

A type is first guessed from the first rows of one file of each kind, and every batch is then checked
against the guess. When one does not fit, a survey reads all rows, and the work starts again with the types
that they show. So the types are always those of all rows, and clean input is still read only once.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from flagfall.inputs.conversion import dates
from flagfall.inputs.conversion.column_type import (
    INFERRED_ROLES,
    ColumnType,
    Expectation,
    Holding,
    NeedsSurvey,
    Purpose,
    holding,
)
from flagfall.inputs.conversion.converter import Converter
from flagfall.inputs.conversion.evidence import Evidence, Forms, commonest
from flagfall.inputs.conversion.inference import first_year_for, infer_holding, proves_text
from flagfall.inputs.named_table import NamedTable
from flagfall.io import arrays
from flagfall.io.table import ReadOptions
from flagfall.kernels.arrays import LONG_NUMBER


class _Ambiguity(NamedTuple):
    """A way in which text has two possible forms."""

    evidence_field: str  # the `Forms` of an Evidence
    type_field: str  # where a ColumnType records the choice
    kind: str  # of the values that it concerns

    def forms(self, evidence: Evidence) -> Forms:
        return getattr(evidence, self.evidence_field)


DECIMAL_MARK = _Ambiguity("marks", "decimal", "numbers")
DATE_ORDER = _Ambiguity("orders", "date_order", "times")

SAMPLE_ROWS = 4096
NAMED_MONTH = re.compile(r"(?<!\d)(19|20)\d\d-(0[1-9]|1[0-2])(?![\d-])")
MIN_SHARE_IN_NAMED_MONTH = 0.9  # of a file's dates, for its name to settle their order
MARK_FOR_SEPARATOR = {",": ".", ";": ","}  # the decimal mark that a CSV file usually has


def named_month(table: NamedTable) -> str:
    """The month in the file name of `table`, like 2016-03 for trips_2016-03.csv, or "" if it has none."""
    match = NAMED_MONTH.search(PurePosixPath(table.table.file.path).name)
    return match[0] if match else ""


class Resolver:
    """Gathers the evidence of the columns that need conversion, and makes their converters from it.

    A table is known here by its index in `tables`. The parameters are those of `InputTypes`.
    """

    def __init__(
        self, tables: Sequence[NamedTable], expected: Mapping[str, Expectation], options: ReadOptions
    ) -> None:
        self.tables = tables
        self.expected = expected
        self.options = options
        self._evidence: dict[str, dict[int, Evidence]] = {}  # by column and table
        self._surveyed: set[str] = set()  # the columns whose evidence is of all rows
        self._pending: set[str] = set()  # the columns that the next survey reads
        self._proofs: dict[_Ambiguity, dict[int, set[str]]] = {}  # a cache, cleared when evidence changes
        self._like_proofs: dict[tuple[str, str, _Ambiguity], set[str]] = {}  # likewise

    def ask_for(self, names: Collection[str]) -> None:
        """Sample the columns `names` together, and have any later survey read them."""
        self._sample(names)
        self._pending.update(names)

    @property
    def unsurveyed(self) -> list[str]:
        """The columns that a survey should read now."""
        return sorted(self._pending - self._surveyed)

    def add_survey(self, names: Sequence[str], found: Iterable[tuple[int, str, Evidence]]) -> None:
        """Replace the evidence of the columns `names` with that of every row.

        `found` gives it in parts, each after its table's index and its column.
        """
        for name in names:
            self._evidence[name] = {index: Evidence() for index in self._tables_with(name)}
        for index, name, evidence in found:
            self._evidence[name][index].merge(evidence)
        self._surveyed.update(names)
        self._forget_proofs()

    def converters(self, name: str, purpose: Purpose) -> dict[int, Converter]:
        """Make the converters of a column.

        Args:
            name: A column that `ask_for` has been given.
            purpose: What it is read for.

        Returns:
            A converter for each table that has the column, by the table's index.

        Raises:
            NeedsSurvey: The first rows do not settle its type.
        """
        expected = self._expectation(name, purpose)
        total = Evidence()
        for evidence in self._evidence[name].values():
            total.merge(evidence)
        holds = infer_holding(name, total, expected, self._states_text(name))
        is_guess = name not in self._surveyed
        if is_guess and expected.role in INFERRED_ROLES and not _is_safe_guess(holds, total):
            raise NeedsSurvey
        if holds == "text" and "codes" in total.traits:
            is_guess = False  # one code is enough

        common = self._common_type(name, holds, total, expected.saved)
        types = {
            index: self._type_in_table(index, name, common, expected.saved, purpose)
            for index in self._evidence[name]
        }
        if purpose == "copy" and holds != "other":
            is_mixed = len(total.kinds) > 1
            if is_mixed or any(_is_in_doubt(self._evidence[name][index], types[index]) for index in types):
                types = dict.fromkeys(types, ColumnType("text"))  # which loses nothing

        converters = {
            index: Converter(type_, expected.role, self.options, is_guess) for index, type_ in types.items()
        }
        return {
            index: converters.get(index) or converters[representative]
            for index, representative in self._representatives(name).items()
        }

    def notes(self, name: str, type_: ColumnType) -> list[str]:
        """What was assumed in reading the column `name` as `type_`, where the user may not expect it."""
        by_table = self._evidence.get(name, {})
        short_years = {year for evidence in by_table.values() for year in evidence.short_years}
        if type_.holds != "times" or not short_years:
            return []
        years = [dates.full_year(year, type_.first_year) for year in short_years]
        span = f"{min(years)} to {max(years)}" if len(years) > 1 else years[0]
        return [f"The two-digit years of {name} are read as {span}. Write four digits if that is wrong."]

    def _sample(self, names: Iterable[str]) -> None:
        """Gather evidence from the first rows, for the columns that have none."""
        columns_by_table: dict[int, list[str]] = {}
        for name in names:
            if name not in self._evidence:
                self._evidence[name] = {}
                for index in dict.fromkeys(self._representatives(name).values()):
                    columns_by_table.setdefault(index, []).append(name)
        for index, columns in columns_by_table.items():
            table = self.tables[index]
            head = table.head(columns)
            for name in columns:
                raw = head.get(name, pa.nulls(0)).slice(0, SAMPLE_ROWS)
                self._evidence[name][index] = Evidence.of(raw, self.options, named_month(table))
            self._forget_proofs()

    def _forget_proofs(self) -> None:
        self._proofs.clear()
        self._like_proofs.clear()

    def _tables_with(self, name: str) -> dict[int, NamedTable]:
        return {index: table for index, table in enumerate(self.tables) if name in table}

    def _representatives(self, name: str) -> dict[int, int]:
        """For each table that has the column, the first that stores it in the same way. Only those are sampled."""
        first_by_storage: dict[tuple[str, bool, Holding], int] = {}
        representatives = {}
        for index, table in self._tables_with(name).items():
            storage = (table.table.separator, table.states_type(name), holding(table.type(name)))
            representatives[index] = first_by_storage.setdefault(storage, index)
        return representatives

    def _expectation(self, name: str, purpose: Purpose) -> Expectation:
        expected = self.expected.get(name, Expectation())
        if purpose == "copy" and expected.role != "text":
            return expected._replace(role="infer")
        return expected

    def _states_text(self, name: str) -> bool:
        """Whether the writer of every file chose text for the column."""
        for table in self._tables_with(name).values():
            if not table.states_type(name) or holding(table.type(name)) not in ("text", "nothing"):
                return False
            if all(map(arrays.is_text, table.table.columns.values())):
                return False  # such a file says no more about its columns than a CSV file does
        return True

    def _common_type(
        self, name: str, holds: Holding, total: Evidence, saved: ColumnType | None
    ) -> ColumnType:
        """The parts of the type that are the same for every file."""
        if holds == "numbers":
            saved_currency = saved.currency if saved else ""
            return ColumnType(holds, currency=saved_currency or commonest(total.currencies))
        if holds == "times":
            first_year = self._first_year(name, total, saved)
            return ColumnType(holds, first_year=first_year, zones=self._zones(name, total, saved))
        return ColumnType(holds)

    def _first_year(self, name: str, total: Evidence, saved: ColumnType | None) -> int:
        if saved and saved.first_year:
            return saved.first_year
        if self.options.is_fitted and not saved:
            return dates.DEFAULT_FIRST_YEAR  # as format 1 read them
        if not total.short_years:
            return 0
        if name not in self._surveyed:
            raise NeedsSurvey
        return first_year_for(total.short_years)

    def _zones(self, name: str, total: Evidence, saved: ColumnType | None) -> tuple[str, ...]:
        """Training's zones, or else the first that a file's type states, or else the offsets in the text."""
        if self.options.is_fitted:
            return saved.zones if saved else ()
        for table in self._tables_with(name).values():
            if zone := getattr(arrays.value_type(table.type(name)), "tz", None):
                return (zone,)
        return tuple(sorted(total.offsets))

    def _type_in_table(
        self, index: int, name: str, common: ColumnType, saved: ColumnType | None, purpose: Purpose
    ) -> ColumnType:
        """The common type, with how this table writes its values."""
        evidence = self._evidence[name][index]
        saved = saved or ColumnType(common.holds)
        if common.holds == "numbers":
            decimal = self.options.decimal or self._decimal_mark(index, name, saved.decimal)
            is_whole = purpose != "model" and _are_whole(evidence, decimal or ".")
            written_as = "booleans" if evidence.kinds == {"booleans"} else ""
            return replace(common, decimal=decimal, whole=is_whole, written_as=written_as)
        if common.holds == "times":
            stated_order = dates.order_in(self.options.date_format)
            order = stated_order or self._date_order(index, name, saved.date_order)
            return replace(
                common, date_order=order, written_as=self._epoch_unit(evidence) or saved.written_as
            )
        return common

    def _epoch_unit(self, evidence: Evidence) -> str:
        if self.options.date_format == "%s":
            return "s"
        return dates.epoch_unit(evidence.low, evidence.high) if evidence.counts["numbers"] else ""

    def _decimal_mark(self, index: int, name: str, saved_mark: str) -> str:
        """The table's mark, or "" if only values that both marks read alike can be read."""
        if proven := self._proven_form(index, name, DECIMAL_MARK):
            return proven
        separator = self.tables[index].table.separator
        if not saved_mark:
            return "" if separator == ";" else "."
        separators_mark = MARK_FOR_SEPARATOR.get(separator, saved_mark)
        if saved_mark == separators_mark:
            return saved_mark
        doubtful = self._evidence[name][index].marks.doubtful
        if not doubtful:
            return ""
        # Training's mark holds, unless it would read this separator's usual mark as one of thousands.
        if separators_mark not in doubtful:
            return saved_mark
        return "" if separator == ";" else separators_mark

    def _date_order(self, index: int, name: str, saved_order: str) -> str:
        """The table's order, or "" if only dates that both orders read alike can be read."""
        if proven := self._proven_form(index, name, DATE_ORDER):
            return proven
        evidence = self._evidence[name][index]
        if not evidence.orders.doubtful:
            return ""
        enough = MIN_SHARE_IN_NAMED_MONTH * evidence.counts["times"]
        fitting = [order for order, count in evidence.in_named_month.items() if count > enough]
        return fitting[0] if len(fitting) == 1 else saved_order

    def _proven_form(self, index: int, name: str, ambiguity: _Ambiguity) -> str:
        """The form that values prove: the column's own, or else the nearest others'. It is "" if none do."""
        table = self.tables[index]
        forms = ambiguity.forms(self._evidence[name][index])
        if forms.proven or holding(table.type(name)) != "text":
            return forms.proven
        if not forms.doubtful:
            # No value depends on the form so far, but a row beyond the sample may.
            return "" if name in self._surveyed else self._proven_nearby(index, name, ambiguity)

        text_columns = [other for other in table.own_names if arrays.is_text(table.type(other))]
        self._sample(text_columns)
        if proven := self._proven_nearby(index, name, ambiguity):
            return proven
        if not self._surveyed.issuperset([name, *text_columns]):
            self._pending.update(text_columns)
            raise NeedsSurvey
        return ""

    def _proven_nearby(self, index: int, name: str, ambiguity: _Ambiguity) -> str:
        """The form that the nearest other values prove, if they agree on one."""
        separator = self.tables[index].table.separator
        in_this_table = self._proofs_by_table(ambiguity).get(index)
        nearest = in_this_table or self._proven_in_like_tables(name, separator, ambiguity)
        return min(nearest) if len(nearest) == 1 else ""

    def _proven_in_like_tables(self, name: str, separator: str, ambiguity: _Ambiguity) -> set[str]:
        """The forms that the tables with this separator prove: in this column, or else in any."""
        key = (name, separator, ambiguity)
        if key not in self._like_proofs:
            by_table = self._evidence[name]
            like_tables = [other for other in by_table if self.tables[other].table.separator == separator]
            proofs = self._proofs_by_table(ambiguity)
            in_this_column = {ambiguity.forms(by_table[other]).proven for other in like_tables} - {""}
            in_any_column = {form for other in like_tables for form in proofs.get(other, ())}
            self._like_proofs[key] = in_this_column or in_any_column
        return self._like_proofs[key]

    def _proofs_by_table(self, ambiguity: _Ambiguity) -> dict[int, set[str]]:
        """The forms that each table's columns prove."""
        if ambiguity not in self._proofs:
            self._proofs[ambiguity] = self._gather_proofs(ambiguity)
        return self._proofs[ambiguity]

    def _gather_proofs(self, ambiguity: _Ambiguity) -> dict[int, set[str]]:
        proofs: dict[int, set[str]] = {}
        for by_table in self._evidence.values():
            for index, evidence in by_table.items():
                proven = ambiguity.forms(evidence).proven
                if proven and evidence.share(ambiguity.kind) > 0.5:
                    proofs.setdefault(index, set()).add(proven)

        # If one table has both forms, or training had, then a column says nothing of the others.
        saved_types = [expectation.saved for expectation in self.expected.values() if expectation.saved]
        in_training = {getattr(saved, ambiguity.type_field) for saved in saved_types} - {""}
        is_mixed = any(len(forms) > 1 for forms in [in_training, *proofs.values()])
        return {} if is_mixed else proofs


def _are_whole(evidence: Evidence, decimal_mark: str) -> bool:
    """Whether the numbers can be written as integers."""
    return decimal_mark not in evidence.fractions and max(-evidence.low, evidence.high) < LONG_NUMBER


def _is_in_doubt(evidence: Evidence, type_: ColumnType) -> bool:
    """Whether some value of a table has two readings under this type, or is written unlike the rest."""
    if evidence.marks.doubtful and not type_.decimal:
        return True
    if evidence.orders.doubtful and not type_.date_order:
        return True
    return any(
        len(+counts) > 1 for counts in (evidence.currencies, evidence.marks.only, evidence.orders.only)
    )


def _is_safe_guess(holds: Holding, sample: Evidence) -> bool:
    """Whether checking each batch is enough to know that all rows would give the same."""
    if holds == "text":
        only_words = "text" in sample.kinds and not sample.kinds & {"numbers", "times"}
        return only_words or "codes" in sample.traits or proves_text(sample, sample.counts.total())
    return holds == "other" or sample.kinds <= {holds}
