"""The one conversion of a raw column, of any Arrow type, to what the column holds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from flagfall.inputs.conversion import dates
from flagfall.inputs.conversion.column_type import (
    DAY_FIRST,
    INFERRED_ROLES,
    MONTH_FIRST,
    ColumnType,
    NeedsSurvey,
    Role,
    holding,
)
from flagfall.inputs.conversion.evidence import TRUE_OR_FALSE, Evidence, has_fractions
from flagfall.inputs.conversion.inference import proves_text
from flagfall.io import arrays, number_text
from flagfall.io.table import ReadOptions
from flagfall.kernels.arrays import LONG_NUMBER, Array, Doubles

NOUNS = {"numbers": "a number", "booleans": "true or false", "times": "a date", "text": "text"}
ARROW_TYPES = {
    "numbers": pa.float64(),
    "booleans": pa.bool_(),
    "times": pa.timestamp("us"),
    "text": pa.string(),
    "nothing": pa.null(),
}
TEXT_PROOF_DIVISOR = 16  # the first sixteenth of a batch is usually enough to show that it is text


class Converted(NamedTuple):
    """A batch of a column after conversion."""

    values: pa.Array
    unreadable: Array | None = None  # the rows whose value does not fit. They are null in `values`.


@dataclass(frozen=True)
class Converter:
    """Converts one column of one file. Call it with each raw batch, to get a `Converted`.

    Attributes:
        type: What the column holds, and how this file writes that.
        role: What the job requires of the column.
        options: What the job says about how values are written.
        is_guess: `type` comes from the first rows. A batch that does not bear it out raises NeedsSurvey.
    """

    type: ColumnType
    role: Role
    options: ReadOptions
    is_guess: bool = False

    def __call__(self, raw: pa.Array) -> Converted:
        values, unreadable = self._convert(raw)
        if unreadable is None or not unreadable.any():
            return Converted(values)
        self._reject_guess()
        return Converted(values, unreadable)

    def ambiguity_settings(self, value: pa.Array) -> str:
        """If the one unreadable `value` has two readings, the settings that choose between them. Otherwise ""."""
        lacks_mark = self.type.holds == "numbers" and not self.type.decimal
        if lacks_mark and self._would_read(value, decimal="."):
            return "--set data.decimal='.' or --set data.decimal=','"
        lacks_order = self.type.holds == "times" and not self.type.date_order
        if lacks_order and self._would_read(value, date_order=DAY_FIRST):
            return f"--set data.date_format='{MONTH_FIRST}' or --set data.date_format='{DAY_FIRST}'"
        return ""

    def why_unreadable(self, value: pa.Array) -> str:
        """The cause and the remedy for the one unreadable `value`, as a sentence that lacks its subject."""
        holds = self.type.holds
        if choices := self.ambiguity_settings(value):
            return f"can be read in two ways. Say which with {choices}"
        if holds == "times" and self._would_read(value, zones=()):
            return (
                f"is in another time zone than training's, whose offsets were {', '.join(self.type.zones)}. "
                "Give it as a local time without an offset"
            )
        if holds == "times" and self._would_read(value, written_as="s", zones=()):
            return (
                "is a number and not a date. Write it as a date or, if it is seconds since 1970, "
                "--set data.date_format=%s"
            )
        others = "values in training" if self.options.is_fitted else "others"
        return f"is not {NOUNS[holds]} like the column's {others}. {', or '.join(self._remedies(value))}"

    def _remedies(self, value: pa.Array) -> list[str]:
        remedies = ["Correct or empty it"]
        if holding(value.type) == "text":
            remedies.append("list it in data.na_values")
            if self.type.holds == "times":
                remedies.append("give data.date_format")
        if not self.options.is_fitted:
            remedies.append('hint that the column is "categorical" or "ignored" in data.hints')
        return remedies

    def _would_read(self, value: pa.Array, **changes: object) -> bool:
        """Whether the value is readable with these changes to the column's type."""
        changed = Converter(replace(self.type, **changes), self.role, self.options)
        return changed(value).unreadable is None

    def _reject_guess(self) -> None:
        """Call this when a value contradicts the type. It does nothing once the type is known from all rows."""
        if self.is_guess:
            raise NeedsSurvey

    @property
    def _is_value_type_guessed(self) -> bool:
        """Whether even what the column holds is a guess, and not only how it is written."""
        return self.is_guess and self.role in INFERRED_ROLES

    def _convert(self, raw: pa.Array) -> Converted:
        holds = self.type.holds
        raw_holds = holding(raw.type)
        if holds == "other":
            return Converted(raw)
        if raw.null_count == len(raw):
            return Converted(pa.nulls(len(raw), ARROW_TYPES[holds]))
        if holds == "nothing":
            self._reject_guess()
            return Converted(pa.nulls(len(raw)))
        if raw_holds == "other":
            return self._all_unreadable(raw)
        if holds == "text":
            return Converted(self._to_text(raw))
        if pa.types.is_dictionary(raw.type):
            return self._by_dictionary(raw)
        if raw_holds == "text":
            raw = arrays.to_texts(raw)
        if holds == "numbers":
            return self._to_numbers(raw)
        if holds == "booleans":
            return self._to_booleans(raw)
        return self._to_times(raw)

    def _all_unreadable(self, raw: pa.Array) -> Converted:
        present = np.isfinite(arrays.to_numbers(raw)) if arrays.is_number(raw.type) else arrays.valid(raw)
        return Converted(pa.nulls(len(raw), ARROW_TYPES[self.type.holds]), present)

    def _by_dictionary(self, encoded: pa.Array) -> Converted:
        """Convert each distinct value once."""
        values, unreadable = self._convert(encoded.dictionary)
        if unreadable is not None:
            unreadable = _flags_by_row(unreadable, encoded)
        return Converted(values.take(encoded.indices), unreadable)

    def _to_text(self, raw: pa.Array) -> pa.Array:
        """Numbers and booleans stay as they are, so that 1.1 can still be matched with the code 1.10."""
        is_encoded_text = pa.types.is_dictionary(raw.type) and arrays.is_text(raw.type)
        values = raw if arrays.is_number(raw.type) or is_encoded_text else arrays.to_texts(raw)
        if self._is_value_type_guessed and not self._is_surely_text(values):
            self._reject_guess()
        return values

    def _is_surely_text(self, values: pa.Array) -> bool:
        """The tests run from the cheapest to the dearest."""
        if arrays.is_text(values.type) and not number_text.has_digits(values):
            return True
        head = values[: len(values) // TEXT_PROOF_DIVISOR]
        if proves_text(Evidence.of(head, self.options), len(values)):
            return True
        evidence = Evidence.of(values, self.options)
        return not evidence.kinds & {"numbers", "times"} or proves_text(evidence, len(values))

    def _to_numbers(self, raw: pa.Array) -> Converted:
        raw_holds = holding(raw.type)
        if raw_holds == "times":
            return self._all_unreadable(raw)
        if raw_holds == "text":
            return self._text_to_numbers(raw)
        if self._is_value_type_guessed and "codes" in Evidence.of(raw, self.options).traits:
            self._reject_guess()
        self._confirm_whole(arrays.to_numbers(raw))
        return Converted(raw.cast(pa.float64()) if raw_holds == "booleans" else raw)

    def _text_to_numbers(self, raw: pa.Array) -> Converted:
        texts, values, unreadable = self._parse_numbers(raw)
        self._confirm_whole(values)
        if self._is_value_type_guessed and self._may_lose_codes(texts, values):
            self._reject_guess()
        if self.role == "number codes" and (unreadable.any() or _has_long_numbers(values)):
            return self._as_codes(texts)
        return Converted(arrays.from_numbers(values), unreadable)

    def _may_lose_codes(self, texts: pa.Array, values: Doubles) -> bool:
        """Whether reading these texts as numbers could make two codes one."""
        if number_text.has_codes(texts, values):
            return True
        if self.role != "codes":
            return False
        return has_fractions(values) or bool(number_text.matches(texts, "[eE]").any())

    def _parse_numbers(self, raw: pa.Array) -> tuple[pa.Array, Doubles, Array]:
        """The texts that were read, their values, and which of them are unreadable."""
        are_truths = self.type.written_as == "booleans"
        if self.options.na_values is None and not are_truths:
            plain = number_text.read_plain_numbers(raw, self.type.decimal)
            if plain is not None:  # the usual case, which needs no tidying
                return raw, arrays.to_numbers(plain), np.zeros(len(raw), bool)
        texts = number_text.tidy(raw, self.options.na_values)
        values = number_text.read_booleans(texts) if are_truths else self._read_tidy_numbers(texts)
        return texts, values, arrays.valid(texts) & np.isnan(values)

    def _read_tidy_numbers(self, texts: pa.Array) -> Doubles:
        plain = number_text.read_plain_numbers(texts, self.type.decimal)
        if plain is not None:
            return arrays.to_numbers(plain)
        return number_text.read_numbers(texts, self.type.decimal, self.type.currency)

    def _confirm_whole(self, values: Doubles) -> None:
        if self.type.whole and self.is_guess and (has_fractions(values) or _has_long_numbers(values)):
            self._reject_guess()

    def _as_codes(self, texts: pa.Array) -> Converted:
        """As text, which keeps each digit of a long number and each word that training never saw."""
        encoded = texts.dictionary_encode()
        distinct, values, unread = self._parse_numbers(encoded.dictionary)
        levels = list(map(_code_level, distinct.to_pylist(), values.tolist()))
        # A number with the wrong decimal mark is an error, and not a new code.
        misspelt = unread & number_text.matches(distinct, "|".join(number_text.NUMBER.values()))
        return Converted(arrays.from_texts(levels).take(encoded.indices), _flags_by_row(misspelt, encoded))

    def _to_booleans(self, raw: pa.Array) -> Converted:
        raw_holds = holding(raw.type)
        if raw_holds == "booleans":
            return Converted(raw)
        if raw_holds == "times":
            return self._all_unreadable(raw)
        if raw_holds == "text":
            return self._text_to_booleans(raw)
        values = arrays.to_numbers(raw)
        return _as_booleans(values, np.isfinite(values))

    def _text_to_booleans(self, raw: pa.Array) -> Converted:
        encoded = raw.dictionary_encode()
        if len(encoded.dictionary) < len(raw):
            return self._by_dictionary(encoded)
        texts = number_text.tidy(raw, self.options.na_values)
        present = arrays.valid(texts)
        if self._is_value_type_guessed and (number_text.matches(texts, TRUE_OR_FALSE) != present).any():
            self._reject_guess()
        return _as_booleans(number_text.read_booleans(texts), present)

    def _to_times(self, raw: pa.Array) -> Converted:
        raw_holds = holding(raw.type)
        if raw_holds == "booleans":
            return self._all_unreadable(raw)
        if raw_holds == "text":
            return self._text_to_times(raw)
        if raw_holds == "times":
            clocks, offsets = dates.clocks_and_offsets(raw)
            return self._in_zone(clocks, offsets, arrays.valid(raw))
        values = arrays.to_numbers(raw)
        clocks, offsets = self._from_epoch(values)
        return self._in_zone(clocks, offsets, np.isfinite(values))

    def _text_to_times(self, raw: pa.Array) -> Converted:
        if self.options.na_values is None:
            iso = dates.read_iso_dates(raw)
            if iso:  # the usual case, which needs no tidying
                return self._in_zone(iso.month_first, iso.offsets, arrays.valid(raw))
        encoded = raw.dictionary_encode()
        if len(encoded.dictionary) < len(raw):
            return self._by_dictionary(encoded)

        texts = number_text.tidy(raw, self.options.na_values)
        parsed = dates.read_dates(texts, self.type.first_year, self.options.date_format)
        if not self.type.first_year and not np.isnan(parsed.short_years).all():
            self._reject_guess()  # it takes all rows to choose the century
        clocks = parsed.in_order(self.type.date_order)
        offsets = parsed.offsets
        if self.type.written_as:
            unread = np.isnat(clocks)
            epoch_clocks, epoch_offsets = self._from_epoch(number_text.read_numbers(texts, ".", ""))
            clocks = np.where(unread, epoch_clocks, clocks)
            offsets = np.where(unread, epoch_offsets, offsets)
        return self._in_zone(clocks, offsets, arrays.valid(texts))

    def _from_epoch(self, values: Doubles) -> tuple[Array, Doubles]:
        finite = values[np.isfinite(values)]
        if len(finite) and dates.epoch_unit(finite.min(), finite.max()) != self.type.written_as:
            self._reject_guess()
        return dates.read_epoch(values, self.type.written_as)

    def _in_zone(self, clocks: Array, offsets: Doubles, present: Array) -> Converted:
        """Move times to the column's clock. One that has no offset is taken to be on that clock already."""
        zones = self.type.zones
        has_offset = ~np.isnan(offsets)
        known_offsets = [dates.offset_seconds(zone) for zone in zones if dates.is_offset(zone)]
        is_foreign = has_offset & ~np.isin(offsets, known_offsets)
        if is_foreign.any():
            if not self.options.is_fitted:
                self._reject_guess()
            if len(zones) == 1:
                clocks = np.where(has_offset, dates.move_to_zone(clocks, offsets, zones[0]), clocks)
            elif zones:  # offsets do not say which zone they are of, so there is none to move to
                clocks = np.where(is_foreign, arrays.NAT, clocks)
        return Converted(arrays.from_times(clocks), present & np.isnat(clocks))


def _flags_by_row(flags: Array, encoded: pa.Array) -> Array:
    """From a flag for each entry in the dictionary of `encoded`. A null row gets false."""
    return arrays.to_flags(arrays.from_flags(flags).take(encoded.indices))


def _has_long_numbers(values: Doubles) -> bool:
    return bool((np.abs(values) >= LONG_NUMBER).any())


def _code_level(text: str | None, value: float) -> str:
    """The number in its standard spelling, or the text if it is a long number or none."""
    if abs(value) < LONG_NUMBER:
        return arrays.number_level(value) or ""
    return text or ""


def _as_booleans(values: Doubles, present: Array) -> Converted:
    fits = (values == 0) | (values == 1)
    return Converted(arrays.from_flags(values == 1, fits), present & ~fits)
