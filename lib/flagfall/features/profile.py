"""One pass that measures columns, for `describe` and for guessing what each column is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.features.tally import Tally
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.moments import Moments
from flagfall.sources import arrays
from flagfall.sources.batch import Batch
from flagfall.sources.plan import Input, Portion, read_portions

if TYPE_CHECKING:
    from flagfall.features.screen import Screen

MOST_CATEGORIES = 10_000
MOST_ROWS_EXACT = 250_000  # up to here, every value of every column is counted
TALLIES_HELD = 32
LARGEST_WHOLE = 2.0**63


@dataclass
class Profile:
    """A column. Its files may differ, so it can hold numbers or times as well as text. Times are seconds."""

    most: int  # values counted one by one
    rows: int = 0
    present: int = 0
    holds: set[str] = field(default_factory=set)
    moments: Moments = field(default_factory=lambda: Moments.empty(1))
    tallies: list[Tally] = field(default_factory=list)
    texts: Counter[str] = field(default_factory=Counter)
    whole: bool = True
    all_differ: bool = True  # within each batch
    shape: tuple[int, ...] = ()

    @property
    def tally(self) -> Tally | None:
        if len(self.tallies) > 1:
            self.tallies = [Tally.merged(self.tallies, self.most)]
        return self.tallies[0] if self.tallies else None

    @property
    def countable(self) -> bool:
        tally = self.tally
        return (not tally or tally.exact) and len(self.texts) + (
            len(tally.values) if tally else 0
        ) <= MOST_CATEGORIES

    def categories(self) -> list[tuple[str, int]]:
        """The values as text with their counts, commonest first."""
        counts = self.texts.copy()
        if tally := self.tally:
            counts.update(
                {
                    arrays.number_level(value) or "": int(count)
                    for value, count in zip(tally.values.tolist(), tally.counts, strict=True)
                }
            )
        # A word in another letter case is the same category. A short or mixed code may not be.
        spellings, merged = dict[str, str](), Counter[str]()
        for level, count in sorted(counts.items(), key=lambda each: (-each[1], each[0])):
            is_word = (
                len(level) > 2 and level.replace(" ", "").replace("-", "").isalpha()
            ) or not level.isascii()
            merged[spellings.setdefault(arrays.loosely(level), level) if is_word else level] += count
        return merged.most_common()

    def add(self, batch: Batch, name: str, kept: Array | slice) -> None:
        type_ = batch.arrow(name).type
        before = self.present
        if arrays.is_image(type_):
            self._add_images(batch.pixels(name)[kept])
        elif arrays.is_time(type_) or (arrays.is_number(type_) and not pa.types.is_boolean(type_)):
            self._add_numbers(batch.numbers(name)[kept])
        elif arrays.is_text(type_) or pa.types.is_boolean(type_):
            self._add_texts(batch, name, kept)
        else:
            self.present += int(np.count_nonzero(batch.present(name)[kept]))
        if self.present > before:
            self.holds.add(holding(type_))

    def merge(self, other: Self) -> None:
        self.rows, self.present = self.rows + other.rows, self.present + other.present
        self.holds |= other.holds
        self.moments, self.shape = self.moments.merge(other.moments), self.shape or other.shape
        self.whole, self.all_differ = self.whole and other.whole, self.all_differ and other.all_differ
        self._hold(other.tallies)
        if len(self.texts) <= MOST_CATEGORIES:
            self.texts.update(other.texts)

    def _add_numbers(self, values: Doubles) -> None:
        ordered = np.sort(values)
        ordered = ordered[np.searchsorted(ordered, -np.inf, "right") : np.searchsorted(ordered, np.inf)]
        if len(ordered):
            tally, all_differ = Tally.of(ordered, self.most)
            self._add_moments(*(tally[:2] if tally.exact else (ordered, None)))
            self.whole = (
                self.whole and not (tally.values % 1).any() and abs(tally.values).max() < LARGEST_WHOLE
            )
            self.all_differ, self.present = self.all_differ and all_differ, self.present + len(ordered)
            self._hold([tally])

    def _add_moments(self, ordered: Doubles, counts: Doubles | None) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            size, middle = len(ordered) if counts is None else counts.sum(), ordered[len(ordered) // 2]
            gaps = ordered - middle
            weighted = gaps if counts is None else gaps * counts
            sums = [size, weighted.sum(), np.einsum("i,i", weighted, gaps), ordered[0], ordered[-1]]
            self.moments = self.moments.merge(Moments.from_sums(np.array([sums], float), np.array([middle])))

    def _add_texts(self, batch: Batch, name: str, kept: Array | slice) -> None:
        if len(self.texts) > MOST_CATEGORIES:
            self.present += int(np.count_nonzero(arrays.valid(batch.arrow(name))[kept]))
            return
        places, levels = batch.levels(name)
        for level, count in zip(
            levels, np.bincount(places[kept], minlength=len(levels)).tolist(), strict=True
        ):
            if level and count:
                self.texts[level] += count
                self.present += count

    def _add_images(self, pixels: Array) -> None:
        self.shape, self.present = pixels.shape[1:], self.present + len(pixels)
        if pixels.dtype == np.uint8 and len(pixels):
            counts = np.bincount(pixels.ravel()).astype(float)
            self._add_moments(np.flatnonzero(counts).astype(float), counts[counts > 0])
        elif len(finite := np.sort(pixels[np.isfinite(pixels)]).astype(float)):
            self._add_moments(finite, None)

    def _hold(self, tallies: list[Tally]) -> None:
        self.tallies += tallies
        if len(self.tallies) >= TALLIES_HELD:
            self.tallies = [Tally.merged(self.tallies, self.most)]


def holding(type_: pa.DataType) -> str:
    checks = {
        "booleans": pa.types.is_boolean,
        "numbers": arrays.is_number,
        "times": arrays.is_time,
        "text": arrays.is_text,
        "images": arrays.is_image,
        "nothing": pa.types.is_null,
    }
    return next((name for name, check in checks.items() if check(type_)), str(type_))


def profile_columns(
    source: Input, names: Sequence[str], screen: "Screen | None", engine: Engine, listener: Listener
) -> dict[str, Profile]:
    """Of the rows that `screen` keeps, outside any test input."""
    portions = source.portions([*names, *(screen.columns if screen else [])])[: source.training_portions]
    most = (
        2 * MOST_ROWS_EXACT
        if sum(portion.rows for portion in portions) <= MOST_ROWS_EXACT
        else MOST_CATEGORIES
    )
    profiles = {name: Profile(most) for name in names}
    for found in read_portions("profile", partial(_profile, names, screen, most), portions, engine, listener):
        for name, profile in profiles.items():
            profile.merge(found[name])
    return profiles


def _profile(
    names: Sequence[str], screen: "Screen | None", most: int, portion: Portion
) -> dict[str, Profile]:
    profiles = {name: Profile(most) for name in names}
    for batch in portion.batches():
        kept = np.flatnonzero(screen.apply(batch)[0]) if screen else slice(None)
        for name, profile in profiles.items():
            profile.rows += batch.size if isinstance(kept, slice) else len(kept)
            profile.add(batch, name, kept)
    for profile in profiles.values():
        profile.tallies = [tally] if (tally := profile.tally) else []
    return profiles
