"""The one conversion of a raw column, of any Arrow type, to what the column holds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from flagfall.inputs.conversion import dates
from flagfall.inputs.conversion.column_type import (
    DAY_FIRST,
    MONTH_FIRST,
    ColumnType,
    NeedsSurvey,
    Role,
    holding,
)
from flagfall.inputs.conversion.evidence import TRUE_OR_FALSE, Evidence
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
TEXT_PROOF_SHARE = 16  # this part of a batch is usually enough to show that it is text


class Converted(NamedTuple):
    values: pa.Array
    unreadable: Array | None = None  # the rows whose value does not fit. They are null in `values`.


@dataclass(frozen=True)
class Converter:
    """For one column of one file."""

    type: ColumnType
    role: Role
    options: ReadOptions
    is_guess: bool = False  # `type` comes from the first rows, so each batch must bear it out

    def __call__(self, raw: pa.Array) -> Converted:
        values, unreadable = self._convert(raw)
        if unreadable is None or not unreadable.any():
            return Converted(values)
        self._confirm(False)
        return Converted(values, unreadable)

    def doubt(self, value: pa.Array) -> str:
        """If one unreadable value has two readings: the settings that choose between them."""
        if self.type.holds == "numbers" and not self.type.decimal and self._would_read(value, decimal="."):
            return "--set data.decimal='.' or --set data.decimal=','"
        if (
            self.type.holds == "times"
            and not self.type.date_order
            and self._would_read(value, date_order=DAY_FIRST)
        ):
            return f"--set data.date_format='{MONTH_FIRST}' or --set data.date_format='{DAY_FIRST}'"
        return ""

    def why_unreadable(self, value: pa.Array) -> str:
        """The cause and the remedy for one unreadable value."""
        holds = self.type.holds
        if choices := self.doubt(value):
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
        remedies = ["Correct or empty it"]
        if holding(value.type) == "text":
            remedies.append("list it in data.na_values")
        if holding(value.type) == "text" and holds == "times":
            remedies.append("give data.date_format")
        if not self.options.is_fitted:
            remedies.append('hint that the column is "categorical" or "ignored" in data.hints')
        others = "values in training" if self.options.is_fitted else "others"
        return f"is not {NOUNS[holds]} like the column's {others}. {', or '.join(remedies)}"

    def _would_read(self, value: pa.Array, **changes: object) -> bool:
        return Converter(replace(self.type, **changes), self.role, self.options)(value).unreadable is None

    def _confirm(self, fits_guess: bool) -> None:
        if self.is_guess and not fits_guess:
            raise NeedsSurvey

    @property
    def _guesses_holding(self) -> bool:
        return self.is_guess and self.role in ("infer", "codes")

    def _convert(self, raw: pa.Array) -> Converted:
        holds, stored = self.type.holds, holding(raw.type)
        if holds == "other":
            return Converted(raw)
        if raw.null_count == len(raw):
            return Converted(pa.nulls(len(raw), ARROW_TYPES[holds]))
        if holds == "nothing":
            self._confirm(False)
            return Converted(pa.nulls(len(raw)))
        if stored == "other":
            return self._refuse_all(raw)
        if holds == "text":
            return Converted(self._to_text(raw))
        if pa.types.is_dictionary(raw.type):
            return self._by_dictionary(raw)
        if stored == "text":
            raw = arrays.to_texts(raw)
        return {"numbers": self._to_numbers, "booleans": self._to_booleans, "times": self._to_times}[holds](
            raw
        )

    def _refuse_all(self, raw: pa.Array) -> Converted:
        present = np.isfinite(arrays.to_numbers(raw)) if arrays.is_number(raw.type) else arrays.valid(raw)
        return Converted(pa.nulls(len(raw), ARROW_TYPES[self.type.holds]), present)

    def _by_dictionary(self, encoded: pa.Array) -> Converted:
        values, unreadable = self._convert(encoded.dictionary)
        if unreadable is not None:
            unreadable = arrays.to_flags(arrays.from_flags(unreadable).take(encoded.indices))
        return Converted(values.take(encoded.indices), unreadable)

    def _to_text(self, raw: pa.Array) -> pa.Array:
        """Numbers and booleans stay as they are, so that 1.1 can still be matched with the code 1.10."""
        is_encoded_text = pa.types.is_dictionary(raw.type) and arrays.is_text(raw.type)
        values = raw if arrays.is_number(raw.type) or is_encoded_text else arrays.to_texts(raw)
        if self._guesses_holding:
            self._confirm(self._is_surely_text(values))
        return values

    def _is_surely_text(self, values: pa.Array) -> bool:
        if arrays.is_text(values.type) and not number_text.has_digits(values):
            return True
        if proves_text(Evidence.of(values[: len(values) // TEXT_PROOF_SHARE], self.options), len(values)):
            return True
        found = Evidence.of(values, self.options)
        return not found.kinds & {"numbers", "times"} or proves_text(found, len(values))

    def _to_numbers(self, raw: pa.Array) -> Converted:
        stored = holding(raw.type)
        if stored == "times":
            return self._refuse_all(raw)
        if stored != "text":
            self._confirm(not self._guesses_holding or "codes" not in Evidence.of(raw, self.options).traits)
            self._confirm_whole(arrays.to_numbers(raw))
            return Converted(raw.cast(pa.float64()) if stored == "booleans" else raw)
        texts, values, unreadable = self._parse_numbers(raw)
        self._confirm_whole(values)
        if self._guesses_holding:
            self._confirm(not number_text.has_codes(texts, values))
        if self._guesses_holding and self.role == "codes":
            self._confirm(
                not (values > np.floor(values)).any() and not number_text.matches(texts, "[eE]").any()
            )
        if self.role == "number codes" and (unreadable.any() or (np.abs(values) >= LONG_NUMBER).any()):
            return self._as_codes(texts)
        return Converted(arrays.from_numbers(values), unreadable)

    def _parse_numbers(self, raw: pa.Array) -> tuple[pa.Array, Doubles, Array]:
        """The texts that were read, their values, and which of them are unreadable."""
        are_truths = self.type.written_as == "booleans"
        if self.options.na_values is None and not are_truths:
            plain = number_text.read_plain_numbers(raw, self.type.decimal)
            if plain is not None:
                return raw, arrays.to_numbers(plain), np.zeros(len(raw), bool)
        texts = number_text.tidy(raw, self.options.na_values)
        if are_truths:
            values = number_text.read_truths(texts)
        elif (plain := number_text.read_plain_numbers(texts, self.type.decimal)) is not None:
            values = arrays.to_numbers(plain)
        else:
            values = number_text.read_numbers(texts, self.type.decimal, self.type.currency)
        return texts, values, arrays.valid(texts) & np.isnan(values)

    def _confirm_whole(self, values: Doubles) -> None:
        if self.type.whole and self.is_guess:
            self._confirm(not ((values > np.floor(values)) | (np.abs(values) >= LONG_NUMBER)).any())

    def _as_codes(self, texts: pa.Array) -> Converted:
        """As text, which keeps each digit of a long number and each word that training never saw."""
        encoded = texts.dictionary_encode()
        distinct, values, unread = self._parse_numbers(encoded.dictionary)
        levels = [
            (arrays.number_level(value) or "") if abs(value) < LONG_NUMBER else text or ""
            for text, value in zip(distinct.to_pylist(), values.tolist(), strict=True)
        ]
        misspelt = unread & number_text.matches(distinct, "|".join(number_text.NUMBER.values()))
        unreadable = arrays.to_flags(arrays.from_flags(misspelt).take(encoded.indices))
        return Converted(arrays.from_texts(levels).take(encoded.indices), unreadable)

    def _to_booleans(self, raw: pa.Array) -> Converted:
        stored = holding(raw.type)
        if stored == "booleans":
            return Converted(raw)
        if stored == "times":
            return self._refuse_all(raw)
        if stored == "numbers":
            values = arrays.to_numbers(raw)
            present = np.isfinite(values)
        elif len((encoded := raw.dictionary_encode()).dictionary) < len(raw):
            return self._by_dictionary(encoded)
        else:
            texts = number_text.tidy(raw, self.options.na_values)
            values, present = number_text.read_truths(texts), arrays.valid(texts)
            if self._guesses_holding:
                self._confirm(bool((number_text.matches(texts, TRUE_OR_FALSE) == present).all()))
        fits = (values == 0) | (values == 1)
        return Converted(arrays.from_flags(values == 1, fits), present & ~fits)

    def _to_times(self, raw: pa.Array) -> Converted:
        stored = holding(raw.type)
        if stored == "booleans":
            return self._refuse_all(raw)
        if stored == "times":
            return self._in_zone(*dates.clocks_and_offsets(raw), arrays.valid(raw))
        if stored == "numbers":
            values = arrays.to_numbers(raw)
            return self._in_zone(*self._from_epoch(values), np.isfinite(values))
        if self.options.na_values is None and (found := dates.read_iso_dates(raw)):
            return self._in_zone(found.month_first, found.offsets, arrays.valid(raw))
        if len((encoded := raw.dictionary_encode()).dictionary) < len(raw):
            return self._by_dictionary(encoded)  # each distinct date is parsed once
        texts = number_text.tidy(raw, self.options.na_values)
        found = dates.read_dates(texts, self.type.first_year, self.options.date_format)
        self._confirm(bool(self.type.first_year) or bool(np.isnan(found.short_years).all()))
        clocks, offsets = found.in_order(self.type.date_order), found.offsets
        if self.type.written_as:
            unread = np.isnat(clocks)
            epoch_clocks, epoch_offsets = self._from_epoch(number_text.read_numbers(texts, ".", ""))
            clocks = np.where(unread, epoch_clocks, clocks)
            offsets = np.where(unread, epoch_offsets, offsets)
        return self._in_zone(clocks, offsets, arrays.valid(texts))

    def _from_epoch(self, values: Doubles) -> tuple[Array, Doubles]:
        if len(finite := values[np.isfinite(values)]):
            self._confirm(dates.epoch_unit(finite.min(), finite.max()) == self.type.written_as)
        return dates.read_epoch(values, self.type.written_as)

    def _in_zone(self, clocks: Array, offsets: Doubles, present: Array) -> Converted:
        """A time that has no offset is taken to be on the column's clock already."""
        zones = self.type.zones
        has_offset = ~np.isnan(offsets)
        known = [dates.offset_seconds(zone) for zone in zones if dates.is_offset(zone)]
        is_foreign = has_offset & ~np.isin(offsets, known)
        if is_foreign.any():
            self._confirm(self.options.is_fitted)
            if len(zones) == 1:
                clocks = np.where(has_offset, dates.move_to_zone(clocks, offsets, zones[0]), clocks)
            elif zones:  # offsets do not say which zone they are of, so there is none to move to
                clocks = np.where(is_foreign, arrays.NAT, clocks)
        return Converted(arrays.from_times(clocks), present & np.isnat(clocks))
