"""Which spellings of a column's name mean one column."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from unicodedata import normalize

ID_NAME = re.compile(r"(?i:(.*[_ .-])?(id|uuid))|.*[a-z](Id|ID)")  # like id, order_id or VendorID
SPACING = re.compile(r"(?<![\d_ ])[_ ]+|[_ ]+(?![\d_ ])")  # not between digits: x1_2 is not x12
MILLI_OR_MEGA = re.compile(r"(?<![A-Za-z])[mM](?=[A-Z])")


@lru_cache(1 << 16)
def normalised_name(name: str) -> str:
    """`name` without the letter case, spaces and underscores that vary from file to file."""
    lower = normalize("NFC", name).lower()
    return SPACING.sub("", lower).replace(" ", "_")


def lookalikes(names: Iterable[str]) -> list[str]:
    """Those of `names` that only letter case, spaces or underscores tell apart, like `T` and `t`."""
    names = list(names)
    counts = Counter(map(normalised_name, names))
    return [name for name in names if counts[normalised_name(name)] > 1]


class ColumnNames:
    """The columns of several files, each spelt as the first file that has it spells it.

    Args:
        files: The column names of each file.
        exact: Names that must match letter for letter. So must those that one file tells apart.

    Attributes:
        all: One spelling for each column, in order of first appearance.
    """

    def __init__(self, files: Sequence[Sequence[str]], exact: Iterable[str] = ()) -> None:
        headers = list(dict.fromkeys(map(tuple, files)))  # most files have the same one
        self._exact = {normalised_name(name) for name in exact}
        for header in headers:
            self._exact.update(normalised_name(name) for name in lookalikes(header))

        self._by_folded: dict[str, list[str]] = {}
        self.all: list[str] = []
        for name in dict.fromkeys(chain.from_iterable(headers)):
            if self.find(name) is None:
                self._by_folded.setdefault(normalised_name(name), []).append(name)
                self.all.append(name)

    def find(self, name: str) -> str | None:
        """The column that the spelling `name` means, or None if it means none for sure."""
        candidates = self._by_folded.get(normalised_name(name), [])
        if name in candidates:
            return name
        if len(candidates) != 1 or normalised_name(name) in self._exact:
            return None
        if _differ_only_in_unit_prefix(name, candidates[0]):
            return None
        return candidates[0]


def _differ_only_in_unit_prefix(name: str, other: str) -> bool:
    """For two different spellings, like `mPa` and `MPa`."""
    return MILLI_OR_MEGA.sub("m", name) == MILLI_OR_MEGA.sub("m", other)
