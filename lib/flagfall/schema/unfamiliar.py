"""Count the values of new data that training gives a model no ground for."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct, field

from flagfall.errors import UserError
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.io.table import input_name
from flagfall.kernels.arrays import Array
from flagfall.schema.features import UNSEEN, Feature

EXAMPLES = 5
DAY_SECONDS = 86_400


class Finding(Struct):
    rows: int = 0
    examples: list[str] = []

    def add(self, rows: int, examples: Sequence[str]) -> None:
        self.rows += rows
        self.examples = list(dict.fromkeys([*self.examples, *examples]))[: EXAMPLES + 1]

    @property
    def text(self) -> str:
        more = ", ..." if len(self.examples) > EXAMPLES else ""
        return ", ".join(self.examples[:EXAMPLES]) + more


class Unfamiliar(Struct):
    """Each field holds findings by column."""

    unseen: dict[str, Finding] = field(default_factory=dict)
    respelt: dict[str, Finding] = field(default_factory=dict)
    far: dict[str, Finding] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Sequence[Feature], batch: Batch, kept: Array) -> Self:
        found = cls()
        for feature in features:
            if feature.kind == "categorical":
                found._add_levels(feature, batch, kept)
            elif feature.low is not None and feature.high is not None:
                found._add_far(feature, feature.low, feature.high, batch, kept)
        return found

    def merge(self, other: Self) -> None:
        for own, others in (
            (self.unseen, other.unseen),
            (self.respelt, other.respelt),
            (self.far, other.far),
        ):
            for name, found in others.items():
                own.setdefault(name, Finding()).add(found.rows, found.examples)

    def notes(self, targets: Sequence[Feature], rows: str = "row") -> list[str]:
        """`rows` is what to call one."""
        target_names = {target.name for target in targets}

        def have(found: Finding) -> str:
            return f"1 {rows} has" if found.rows == 1 else f"{found.rows:,} {rows}s have"

        notes = []
        for name, found in self.unseen.items():
            what, effect = (
                ("label", "They count as wrong")
                if name in target_names
                else ("category", "It tells the model nothing")
            )
            notes.append(f"{have(found)} a {what} of {name} that training never saw: {found.text}. {effect}.")
        for name, found in self.far.items():
            notes.append(
                f"{have(found)} a value of {name} far outside the range of training: {found.text}. "
                "Check its unit, and trust these rows less."
            )
        for name, found in self.respelt.items():
            notes.append(f"{have(found)} another spelling of a category of {name}: {found.text}.")
        return notes

    def _add_levels(self, feature: Feature, batch: Batch, kept: Array) -> None:
        places, levels = batch.levels(feature.name)
        type_ = batch.arrow(feature.name).type
        if arrays.is_number(type_) and (feature.holds == "text" or _may_be_rounded(levels)):
            _refuse_lost_codes(feature, levels, batch)
        codes = feature.level_codes(batch).tolist()
        may_be_respelt = arrays.is_text(type_)
        unseen, respelt = {}, {}
        for place, (level, code) in enumerate(zip(levels, codes, strict=True)):
            if code == UNSEEN:
                unseen[place] = repr((level or "")[:40])
            elif level and may_be_respelt and not feature.knows(level, int(code)):
                respelt[place] = f"{level[:40]!r} for {feature.categories[int(code)][:40]!r}"
        for findings, examples in ((self.unseen, unseen), (self.respelt, respelt)):
            if examples:
                counts = np.bincount(places[kept], minlength=len(levels))
                found = Counter(
                    {text: int(counts[place]) for place, text in examples.items() if counts[place]}
                )
                if found:
                    commonest = [text for text, _ in found.most_common(EXAMPLES + 1)]
                    findings.setdefault(feature.name, Finding()).add(
                        int(counts[list(examples)].sum()), commonest
                    )

    def _add_far(self, feature: Feature, low: float, high: float, batch: Batch, kept: Array) -> None:
        """Far is further beyond either end than the two ends are apart."""
        values = batch.numbers(feature.name)
        unit = DAY_SECONDS if feature.kind == "date" else 1
        reach = high - low + 1e-6 * max(abs(low), abs(high))
        least, greatest = (low - reach) * unit, (high + reach) * unit
        if not (
            np.fmin.reduce(values, initial=least) < least
            or np.fmax.reduce(values, initial=greatest) > greatest
        ):
            return
        far = values[kept & np.isfinite(values) & ((values < least) | (values > greatest))]
        if len(far):
            ends = dict.fromkeys([far.min(), far.max()])
            texts = [str(np.datetime64(round(end), "s"))[:10] if unit > 1 else f"{end:.6g}" for end in ends]
            self.far.setdefault(feature.name, Finding()).add(len(far), texts)


def _may_be_rounded(levels: Sequence[str | None]) -> bool:
    return any(len(level or "") > 15 for level in levels)


def _refuse_lost_codes(feature: Feature, levels: Sequence[str | None], batch: Batch) -> None:
    index = feature.index()
    for level in filter(None, levels):
        if len(codes := index.candidates(level, batch.arrow(feature.name).type)) > 1:
            one, other = (feature.categories[code] for code in codes[:2])
            raise UserError(
                f"Column {feature.name!r} of {input_name(batch.origin)} holds numbers, and {level} could be training's "
                f"{one!r} or its {other!r}. Give the column as text; in pandas, read it with dtype=str."
            )
