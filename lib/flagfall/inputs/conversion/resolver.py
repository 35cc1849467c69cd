"""Settle each column's type, file by file.

A type is first guessed from the first rows of one file of each kind, and every batch is then checked
against the guess. When one does not fit, a survey reads all rows, and the work starts again with the types
that they show. So the types are always those of all rows, and clean input is still read only once.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Literal

import pyarrow as pa
from msgspec.structs import replace

from flagfall.inputs.conversion import dates
from flagfall.inputs.conversion.column_type import (
    ColumnType,
    Expectation,
    Holding,
    NeedsSurvey,
    Purpose,
    holding,
)
from flagfall.inputs.conversion.converter import Converter
from flagfall.inputs.conversion.evidence import Evidence
from flagfall.inputs.conversion.inference import first_year_for, infer_holding, proves_text
from flagfall.inputs.layout import NamedTable
from flagfall.io import arrays
from flagfall.io.table import ReadOptions
from flagfall.kernels.arrays import LONG_NUMBER

Spelling = Literal["marks", "orders"]  # the fields of Evidence that hold a choice of two forms

SAMPLE_ROWS = 4096
NAMED_MONTH = re.compile(r"(?<!\d)(19|20)\d\d-(0[1-9]|1[0-2])(?![\d-])")
IN_NAMED_MONTH = 0.9
USUAL_MARKS = {",": ".", ";": ","}  # by separator


def named_month(table: NamedTable) -> str:
    """The month of a file named like trips_2016-03.csv."""
    found = NAMED_MONTH.search(PurePosixPath(table.table.file.path).name)
    return found[0] if found else ""


class Resolver:
    def __init__(
        self, tables: Sequence[NamedTable], expected: Mapping[str, Expectation], options: ReadOptions
    ) -> None:
        self.tables = tables
        self.expected = expected
        self.options = options
        self._evidence: dict[str, dict[int, Evidence]] = {}  # by column and table
        self._surveyed: set[str] = set()
        self._pending: set[str] = set()  # the columns that the next survey reads
        self._proofs: dict[Spelling, dict[int, set[str]]] = {}

    def sample(self, names: Iterable[str]) -> None:
        """Gather evidence from the first rows, for the columns that have none."""
        wanted: dict[int, list[str]] = {}
        for name in names:
            if name not in self._evidence:
                self._evidence[name] = {}
                for number in dict.fromkeys(self._stand_ins(name).values()):
                    wanted.setdefault(number, []).append(name)
        for number, columns in wanted.items():
            table = self.tables[number]
            head = table.head(columns)
            for name in columns:
                raw = head.get(name, pa.nulls(0)).slice(0, SAMPLE_ROWS)
                self._evidence[name][number] = Evidence.of(raw, self.options, named_month(table))
            self._proofs.clear()

    @property
    def unsurveyed(self) -> list[str]:
        return sorted(self._pending - self._surveyed)

    def add_survey(self, names: Sequence[str], found: Iterable[tuple[int, str, Evidence]]) -> None:
        """`found` is the evidence of every row, in parts, each with its table and column."""
        for name in names:
            self._evidence[name] = {number: Evidence() for number in self._stand_ins(name)}
        for number, name, evidence in found:
            self._evidence[name][number].merge(evidence)
        self._surveyed.update(names)
        self._proofs.clear()

    def ask_for(self, names: Collection[str]) -> None:
        """Sample these columns together, and have any later survey read them."""
        self.sample(names)
        self._pending.update(names)

    def converters(self, name: str, purpose: Purpose) -> dict[int, Converter]:
        """For each table that has a column asked for. Raises NeedsSurvey if its first rows do not settle it."""
        expected = self._expectation(name, purpose)
        whole = Evidence()
        for evidence in self._evidence[name].values():
            whole.merge(evidence)
        holds = infer_holding(name, whole, expected, self._states_text(name))
        is_guess = name not in self._surveyed
        is_mixed = len(whole.kinds) > 1
        if is_guess and expected.role in ("infer", "codes") and not _is_safe_guess(holds, whole):
            raise NeedsSurvey
        common = self._common_type(name, holds, whole, expected.saved)
        types = {
            number: self._type_in(number, name, common, expected.saved, purpose)
            for number in self._evidence[name]
        }
        if purpose == "copy" and holds != "other" and (is_mixed or self._stays_in_doubt(name, types)):
            types = dict.fromkeys(types, ColumnType("text"))  # which loses nothing
        if holds == "text" and "codes" in whole.traits:
            is_guess = False  # one code is enough
        converters = {
            number: Converter(type_, expected.role, self.options, is_guess) for number, type_ in types.items()
        }
        return {
            number: converters.get(number) or converters[stand_in]
            for number, stand_in in self._stand_ins(name).items()
        }

    def notes(self, name: str, type_: ColumnType) -> list[str]:
        """What was assumed in reading the column, where the user may not expect it."""
        short_years = {year for each in self._evidence.get(name, {}).values() for year in each.short_years}
        if type_.holds != "times" or not short_years:
            return []
        years = [type_.first_year + (year - type_.first_year) % 100 for year in short_years]
        span = f"{min(years)} to {max(years)}" if len(years) > 1 else years[0]
        return [f"The two-digit years of {name} are read as {span}. Write four digits if that is wrong."]

    def _stand_ins(self, name: str) -> dict[int, int]:
        """For each table that has the column, the first that stores it in the same way."""
        firsts: dict[tuple[str, bool, Holding], int] = {}
        return {
            number: firsts.setdefault(
                (table.table.separator, table.states_type(name), holding(table.type(name))), number
            )
            for number, table in enumerate(self.tables)
            if name in table
        }

    def _expectation(self, name: str, purpose: Purpose) -> Expectation:
        expected = self.expected.get(name, Expectation())
        if purpose == "copy" and expected.role != "text":
            return expected._replace(role="infer")
        return expected

    def _states_text(self, name: str) -> bool:
        """A file whose columns are all text says no more about them than a CSV file does."""
        return all(
            table.states_type(name)
            and holding(table.type(name)) in ("text", "nothing")
            and not all(map(arrays.is_text, table.table.columns.values()))
            for table in self.tables
            if name in table
        )

    def _common_type(
        self, name: str, holds: Holding, whole: Evidence, saved: ColumnType | None
    ) -> ColumnType:
        """What is the same for every file."""
        if holds == "numbers":
            commonest = max(sorted(+whole.currencies), key=whole.currencies.__getitem__, default="")
            return ColumnType(holds, currency=(saved and saved.currency) or commonest)
        if holds != "times":
            return ColumnType(holds)
        return ColumnType(
            holds, first_year=self._first_year(name, whole, saved), zones=self._zones(name, whole, saved)
        )

    def _first_year(self, name: str, whole: Evidence, saved: ColumnType | None) -> int:
        if saved and saved.first_year:
            return saved.first_year
        if self.options.is_fitted and not saved:
            return dates.USUAL_FIRST_YEAR  # as format 1 read them
        if whole.short_years and name not in self._surveyed:
            raise NeedsSurvey
        return first_year_for(whole.short_years) if whole.short_years else 0

    def _zones(self, name: str, whole: Evidence, saved: ColumnType | None) -> tuple[str, ...]:
        if self.options.is_fitted:
            return saved.zones if saved else ()
        types = (arrays.value_type(table.type(name)) for table in self.tables if name in table)
        stated = next((type_.tz for type_ in types if getattr(type_, "tz", None)), None)
        return (stated,) if stated else tuple(sorted(whole.offsets))

    def _type_in(
        self, number: int, name: str, common: ColumnType, saved: ColumnType | None, purpose: Purpose
    ) -> ColumnType:
        own = self._evidence[name][number]
        saved = saved or ColumnType(common.holds)
        if common.holds == "numbers":
            decimal = self.options.decimal or self._decimal_mark(number, name, saved.decimal)
            is_whole = (decimal or ".") not in own.fractions and max(-own.low, own.high) < LONG_NUMBER
            written_as = "booleans" if own.kinds == {"booleans"} else ""
            return replace(
                common, decimal=decimal, whole=is_whole and purpose != "model", written_as=written_as
            )
        if common.holds == "times":
            order = dates.order_in(self.options.date_format) or self._date_order(
                number, name, saved.date_order
            )
            unit = dates.epoch_unit(own.low, own.high) if own.counts["numbers"] else ""
            unit = "s" if self.options.date_format == "%s" else unit or saved.written_as
            return replace(common, date_order=order, written_as=unit)
        return common

    def _decimal_mark(self, number: int, name: str, saved: str) -> str:
        if proven := self._proven(number, name, "marks"):
            return proven
        separator = self.tables[number].table.separator
        usual = USUAL_MARKS.get(separator, saved)
        doubtful = self._evidence[name][number].marks.doubtful
        if not saved or saved == usual:
            return saved or ("" if separator == ";" else ".")
        if not doubtful:
            return ""
        # Training's mark holds, unless it would read this separator's usual mark as one of thousands.
        if usual not in doubtful:
            return saved
        return "" if separator == ";" else usual

    def _date_order(self, number: int, name: str, saved: str) -> str:
        if proven := self._proven(number, name, "orders"):
            return proven
        own = self._evidence[name][number]
        if not own.orders.doubtful:
            return ""
        fitting = [
            order
            for order, count in own.in_named_month.items()
            if count > IN_NAMED_MONTH * own.counts["times"]
        ]
        return fitting[0] if len(fitting) == 1 else saved

    def _proven(self, number: int, name: str, spelling: Spelling) -> str:
        """The form that values prove: the column's own, or else the nearest others'."""
        forms = getattr(self._evidence[name][number], spelling)
        if forms.proven or holding(self.tables[number].type(name)) != "text":
            return forms.proven
        if not forms.doubtful:
            return "" if name in self._surveyed else self._proven_nearby(number, name, spelling)
        texts = [
            each for each in self.tables[number].own_names if arrays.is_text(self.tables[number].type(each))
        ]
        self.sample(texts)
        if proven := self._proven_nearby(number, name, spelling):
            return proven
        if not self._surveyed.issuperset([name, *texts]):
            self._pending.update(texts)
            raise NeedsSurvey
        return ""

    def _proven_nearby(self, number: int, name: str, spelling: Spelling) -> str:
        """By the file's other columns, then by the column in like files, then by their other columns."""
        separator = self.tables[number].table.separator
        proofs = self._proofs_by_table(spelling)
        alike = [other for other in self._evidence[name] if self.tables[other].table.separator == separator]
        candidates = (
            proofs.get(number, set()),
            {getattr(self._evidence[name][other], spelling).proven for other in alike} - {""},
            {form for other in alike for form in proofs.get(other, ())},
        )
        nearest = next((forms for forms in candidates if forms), set())
        return min(nearest) if len(nearest) == 1 else ""

    def _proofs_by_table(self, spelling: Spelling) -> dict[int, set[str]]:
        """The forms that each file's columns prove. If one file has both, its columns say nothing of others."""
        if spelling not in self._proofs:
            proofs: dict[int, set[str]] = {}
            for by_table in self._evidence.values():
                for number, evidence in by_table.items():
                    kind = "numbers" if spelling == "marks" else "times"
                    if (proven := getattr(evidence, spelling).proven) and evidence.share(kind) > 0.5:
                        proofs.setdefault(number, set()).add(proven)
            field = "decimal" if spelling == "marks" else "date_order"
            in_training = {getattr(each.saved, field) for each in self.expected.values() if each.saved} - {""}
            is_mixed = any(len(forms) > 1 for forms in [in_training, *proofs.values()])
            self._proofs[spelling] = {} if is_mixed else proofs
        return self._proofs[spelling]

    def _stays_in_doubt(self, name: str, types: dict[int, ColumnType]) -> bool:
        for number, type_ in types.items():
            own = self._evidence[name][number]
            if (own.marks.doubtful and not type_.decimal) or (own.orders.doubtful and not type_.date_order):
                return True
            if len(+own.currencies) > 1 or len(+own.marks.only) > 1 or len(+own.orders.only) > 1:
                return True
        return False


def _is_safe_guess(holds: Holding, sample: Evidence) -> bool:
    """Whether checking each batch is enough to know that all rows would give the same."""
    if holds == "text":
        only_words = "text" in sample.kinds and not sample.kinds & {"numbers", "times"}
        return only_words or "codes" in sample.traits or proves_text(sample, sample.counts.total())
    return holds == "other" or sample.kinds <= {holds}
