"""Keep a spreadsheet from running text in a CSV file as a formula, in a way that reading can undo.

The guard is a leading apostrophe. The attack that it prevents is known as CSV injection.
"""

import pyarrow as pa
import pyarrow.compute as pc

# A plain signed number is left as it is. Text that already looks guarded gets one more apostrophe.
FORMULA = r"('*(?:[=@\t\r]|[+-].*[^0-9.eE+-]|[+-].*[0-9.][+-]))"


def with_guard(texts: pa.Array) -> pa.Array:
    """`texts` with an apostrophe before each one that a spreadsheet would take for a formula."""
    return pc.replace_substring_regex(texts, f"^{FORMULA}", r"'\1", max_replacements=1)


def without_guard(texts: pa.Array) -> pa.Array:
    """`texts` without the apostrophes that `with_guard` adds."""
    if not pc.starts_with(texts, "'").true_count:
        return texts
    return pc.replace_substring_regex(texts, f"^'{FORMULA}", r"\1", max_replacements=1)
