"""Count the values of new data that training gives a model no ground for."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct, field

from flagfall.errors import UserError, counted
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.io.table import input_name
from flagfall.kernels.arrays import Array
from flagfall.schema.features import MAX_FLOAT_DIGITS, UNSEEN, Feature
from flagfall.schema.words import word_counts

MAX_EXAMPLES = 5
EXAMPLE_LENGTH = 40  # characters
DAY_SECONDS = 86_400
ROUNDING_MARGIN = 1e-6  # relative. Without it, float32 rounding would be far from a constant column.


class Finding(Struct):
    """The rows of one column that have something in common, with a few of their values."""

    rows: int = 0
    examples: list[str] = []  # one more than is shown, to tell whether there are others

    def add(self, rows: int, examples: Sequence[str]) -> None:
        """Count `rows` more, and keep those of their `examples` that are new and that there is room for."""
        self.rows += rows
        self.examples = list(dict.fromkeys([*self.examples, *examples]))[: MAX_EXAMPLES + 1]

    @property
    def text(self) -> str:
        """The examples, as a list in a sentence."""
        more = ", ..." if len(self.examples) > MAX_EXAMPLES else ""
        return ", ".join(self.examples[:MAX_EXAMPLES]) + more


class Unfamiliar(Struct):
    """The unfamiliar values of some rows. Each field holds findings by column."""

    unseen: dict[str, Finding] = field(default_factory=dict)  # categories that training never saw
    respelt: dict[str, Finding] = field(default_factory=dict)  # new spellings of known categories
    far: dict[str, Finding] = field(default_factory=dict)  # numbers and dates far outside training's range
    cut: dict[str, Finding] = field(default_factory=dict)  # texts with more words than are stored

    @classmethod
    def of(cls, features: Sequence[Feature], batch: Batch, kept: Array) -> Self:
        """What is unfamiliar to `features` in the rows of `batch` that `kept` flags."""
        unfamiliar = cls()
        for feature in features:
            if feature.hashed:  # its levels are not listed, and new ones are to be expected
                continue
            if feature.kind == "text":
                unfamiliar._add_cut(feature, batch, kept)
            elif feature.kind == "categorical":
                unfamiliar._add_levels(feature, batch, kept)
            elif feature.low is not None and feature.high is not None:
                unfamiliar._add_far(feature, feature.low, feature.high, batch, kept)
        return unfamiliar

    def merge(self, other: Self) -> None:
        """Add the findings of `other`."""
        _merge_findings(self.unseen, other.unseen)
        _merge_findings(self.respelt, other.respelt)
        _merge_findings(self.far, other.far)
        _merge_findings(self.cut, other.cut)

    def plus(self, other: Self) -> "Unfamiliar":
        """These findings and those of `other`, with both left as they are."""
        total = Unfamiliar()
        total.merge(self)
        total.merge(other)
        return total

    def notes(self, targets: Sequence[Feature], row_noun: str = "row") -> list[str]:
        """A note for each finding, which calls a row `row_noun`. The categories of `targets` are labels."""
        target_names = {target.name for target in targets}

        def rows_have(finding: Finding) -> str:
            verb = "has" if finding.rows == 1 else "have"
            return f"{counted(finding.rows, row_noun)} {verb}"

        notes = []
        for name, finding in self.unseen.items():
            if name in target_names:
                noun = "label"
                effect = "They count as wrong"
            else:
                noun = "category"
                effect = "It tells the model nothing"
            notes.append(
                f"{rows_have(finding)} a {noun} of {name} that training never saw: {finding.text}. {effect}."
            )
        for name, finding in self.far.items():
            notes.append(
                f"{rows_have(finding)} a value of {name} far outside the range of training: {finding.text}. "
                "Check its unit, and trust these rows less."
            )
        for name, finding in self.respelt.items():
            notes.append(f"{rows_have(finding)} another spelling of a category of {name}: {finding.text}.")
        for name, finding in self.cut.items():
            notes.append(
                f"{rows_have(finding)} more words of {name} than the model reads. It takes the first {finding.text}."
            )
        return notes

    def _add_cut(self, feature: Feature, batch: Batch, kept: Array) -> None:
        rows = np.count_nonzero(word_counts(batch, feature.name)[kept] > feature.max_words)
        if rows:
            self.cut[feature.name] = Finding(int(rows), [f"{feature.max_words:,}"])

    def _add_levels(self, feature: Feature, batch: Batch, kept: Array) -> None:
        indices, levels = batch.levels(feature.name)
        type_ = batch.arrow(feature.name).type
        if arrays.is_number(type_) and (feature.holds == "text" or _may_be_rounded(levels)):
            _refuse_ambiguous_codes(feature, levels, batch)

        # An example for each unfamiliar level, by the level's index.
        unseen = {}
        respelt = {}
        is_text = arrays.is_text(type_)
        codes = feature.level_codes(batch).tolist()
        for index, (level, code) in enumerate(zip(levels, codes, strict=True)):
            if code == UNSEEN:
                unseen[index] = _quoted(level or "")
            elif level and is_text and not feature.knows(level, int(code)):
                respelt[index] = f"{_quoted(level)} for {_quoted(feature.categories[int(code)])}"
        if unseen or respelt:
            level_rows = np.bincount(indices[kept], minlength=len(levels))
            _record_levels(self.unseen, feature.name, unseen, level_rows)
            _record_levels(self.respelt, feature.name, respelt, level_rows)

    def _add_far(self, feature: Feature, low: float, high: float, batch: Batch, kept: Array) -> None:
        """A value is far if it lies further beyond either end of training's range than the range is wide."""
        is_date = feature.kind == "date"
        unit = DAY_SECONDS if is_date else 1  # a date's range is in days, and its values are in seconds
        margin = high - low + ROUNDING_MARGIN * max(abs(low), abs(high))
        lower_limit = (low - margin) * unit
        upper_limit = (high + margin) * unit

        values = batch.numbers(feature.name)
        least = np.fmin.reduce(values, initial=lower_limit)
        greatest = np.fmax.reduce(values, initial=upper_limit)
        if least >= lower_limit and greatest <= upper_limit:  # the usual case, told without any masks
            return
        far = values[kept & np.isfinite(values) & ((values < lower_limit) | (values > upper_limit))]
        if len(far):
            extremes = dict.fromkeys([far.min(), far.max()])
            examples = [_day(value) if is_date else f"{value:.6g}" for value in extremes]
            self.far.setdefault(feature.name, Finding()).add(len(far), examples)


def _merge_findings(findings: dict[str, Finding], others: dict[str, Finding]) -> None:
    for name, other in others.items():
        findings.setdefault(name, Finding()).add(other.rows, other.examples)


def _record_levels(
    findings: dict[str, Finding], name: str, examples: dict[int, str], level_rows: Array
) -> None:
    """Add to `findings` the levels that `examples` has, commonest first, if any kept row has one."""
    rows_by_example = Counter(
        {example: int(level_rows[index]) for index, example in examples.items() if level_rows[index]}
    )
    if rows_by_example:
        commonest = [example for example, _ in rows_by_example.most_common(MAX_EXAMPLES + 1)]
        rows = int(level_rows[list(examples)].sum())
        findings.setdefault(name, Finding()).add(rows, commonest)


def _quoted(text: str) -> str:
    return repr(text[:EXAMPLE_LENGTH])


def _day(seconds_since_1970: float) -> str:
    return str(np.datetime64(round(seconds_since_1970), "s"))[: len("YYYY-MM-DD")]


def _may_be_rounded(levels: Sequence[str | None]) -> bool:
    return any(len(level or "") > MAX_FLOAT_DIGITS for level in levels)


def _refuse_ambiguous_codes(feature: Feature, levels: Sequence[str | None], batch: Batch) -> None:
    index = feature.index()
    type_ = batch.arrow(feature.name).type
    for level in filter(None, levels):
        codes = index.candidates(level, type_)
        if len(codes) > 1:
            first, second = (feature.categories[code] for code in codes[:2])
            raise UserError(
                f"Column {feature.name!r} of {input_name(batch.origin)} holds numbers, and {level} could be training's "
                f"{first!r} or its {second!r}. Give the column as text; in pandas, read it with dtype=str."
            )
