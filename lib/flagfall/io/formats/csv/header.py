"""Which of a CSV file's first rows is its header, and what the columns are called."""

from itertools import pairwise
from statistics import median_low

from flagfall.io.formats.csv.sample import NUMBER, SampleRow

YEARS = range(1800, 2200)
MAX_NARROW_COLUMNS = 3


def header_index(rows: list[SampleRow]) -> int:
    """The index of the header in `rows`. Any rows above it are titles."""
    body_length = median_low(row.length for row in rows[len(rows) // 2 :])
    first_full = next((index for index, row in enumerate(rows) if _is_full(row, body_length)), 0)

    # A full row that has numbers is data, so the header is above it, even if that is somewhat short.
    if first_full > 0 and rows[first_full].numbers:
        above = rows[first_full - 1]
        if 2 * above.length > body_length and not above.numbers:
            return first_full - 1

    # In a narrow table, a title with a separator in it is as long as the header.
    if body_length <= MAX_NARROW_COLUMNS and _starts_with_header(rows[first_full + 1 :], body_length):
        return first_full + 1
    return first_full


def _is_full(row: SampleRow, body_length: int) -> bool:
    """Whether the row is as long as the body's and mostly filled, which a title is not."""
    if row.length < body_length:
        return False
    if body_length <= 2:  # the first of two columns may be an index, which has no name
        return 2 * row.filled >= row.length
    return 2 * row.filled > row.length


def _starts_with_header(rows: list[SampleRow], body_length: int) -> bool:
    """Whether the first row is all words, and each of the others has a number."""
    if len(rows) < 2:
        return False
    first, *body = rows
    is_all_words = first.filled >= body_length and not first.numbers and "NA" not in first.cells
    return is_all_words and all(row.numbers for row in body)


def has_row_names(rows: list[SampleRow]) -> bool:
    """Whether `rows`, header first, begin with row names: a column that R leaves out of the header."""
    header, *body = rows
    if len(body) < 2 or not all(header.cells) or header.numbers:
        return False
    if any(len(row.cells) != len(header.cells) + 1 for row in body):
        return False
    if not any(row.cells[-1] for row in body):  # the rows only end with a separator
        return False
    row_names = [row.cells[0] for row in body]
    if len(set(row_names)) < len(row_names):
        return False
    # A single cell above two columns is a title, unless the rows are numbered.
    return len(header.cells) > 1 or row_names[0] in ("0", "1")


def looks_like_data(header: SampleRow, body: list[SampleRow]) -> bool:
    """Whether the would-be `header` has numbers as the rows of `body` do, so that the file has no header."""
    if not header.numbers or _are_column_labels(header.numbers):
        return False
    if 2 * len(header.numbers) >= header.length:
        return True
    columns = zip(header.cells, *(row.cells for row in body), strict=False)
    numeric_column_names = [name for name, *cells in columns if any(map(NUMBER.fullmatch, cells))]
    return bool(numeric_column_names) and all(map(NUMBER.fullmatch, numeric_column_names))


def _are_column_labels(numbers: list[str]) -> bool:
    """Whether the numbers are rising years, or count the columns off in even steps."""
    if not all(map(str.isdigit, numbers)):
        return False
    values = list(map(int, numbers))
    steps = {later - earlier for earlier, later in pairwise(values)}
    if any(step <= 0 for step in steps):
        return False
    if all(value in YEARS for value in values):
        return True
    if len(values) <= 2:  # any two numbers are evenly spaced
        return values == [0, 1]
    return len(steps) == 1


def distinct_names(cells: list[str]) -> list[str]:
    """A distinct name for each of the header's `cells`. An empty or repeated one is named with its index."""
    names: dict[str, None] = {}  # an ordered set
    for index, cell in enumerate(cells):
        name = cell or f"Unnamed: {index}"
        while name in names:
            name = f"{name}.{index}"
        names[name] = None
    return list(names)
