"""Which spellings of a column's name mean one column."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from unicodedata import normalize

ID_NAME = re.compile(r"(?i:(.*[_ .-])?(id|uuid))|.*[a-z](Id|ID)")
SPACING = re.compile(r"(?<![\d_ ])[_ ]+|[_ ]+(?![\d_ ])")  # not between digits: x1_2 is not x12
MILLI_OR_MEGA = re.compile(r"(?<![A-Za-z])[mM](?=[A-Z])")


@lru_cache(1 << 16)
def folded(name: str) -> str:
    """A name without the letter case, spaces and underscores that vary from file to file."""
    return SPACING.sub("", normalize("NFC", name).lower()).replace(" ", "_")


def is_surely(name: str, other: str) -> bool:
    """Whether two spellings that fold alike are one name. `mPa` and `MPa` are not."""
    return name == other or MILLI_OR_MEGA.sub("m", name) != MILLI_OR_MEGA.sub("m", other)


def lookalikes(names: Iterable[str]) -> list[str]:
    """The names that only letter case, spaces or underscores tell apart, like `T` and `t`."""
    names = list(names)
    counts = Counter(map(folded, names))
    return [name for name in names if counts[folded(name)] > 1]


class Names:
    """The columns of several files, each spelt as the first file that has it spells it."""

    def __init__(self, files: Sequence[Sequence[str]], exact: Iterable[str] = ()) -> None:
        """`exact` names are matched letter for letter, as are those that one file tells apart."""
        layouts = list(dict.fromkeys(map(tuple, files)))
        self._exact = {folded(name) for names in layouts for name in lookalikes(names)}
        self._exact.update(map(folded, exact))
        self._by_fold: dict[str, list[str]] = {}
        self.all: list[str] = []
        for name in dict.fromkeys(name for names in layouts for name in names):
            if self.find(name) is None:
                self._by_fold.setdefault(folded(name), []).append(name)
                self.all.append(name)

    def find(self, name: str) -> str | None:
        """The column that this spelling means, if there is one."""
        candidates = self._by_fold.get(folded(name), [])
        if name in candidates:
            return name
        if len(candidates) == 1 and folded(name) not in self._exact and is_surely(name, candidates[0]):
            return candidates[0]
        return None
