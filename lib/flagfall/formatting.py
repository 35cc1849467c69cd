"""Numbers as text, for notes, tables and charts."""

from math import floor, isfinite, log10


def number(value: float | None, digits: int = 4, trim: bool = False) -> str:
    """Write a number with thousands separators, and with an exponent only if it is very large or small.

    Args:
        value: None, NaN and infinity give empty text.
        digits: How many significant digits to show at least.
        trim: Whether to leave out zeros at the end of the decimals.
    """
    if value is None or not isfinite(value):
        return ""
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits - 1}e}"
    leading_power = floor(log10(abs(value)))
    decimals = 0 if value == int(value) else max(digits - 1 - leading_power, 0)
    text = f"{value:,.{decimals}f}"
    if trim and decimals:
        return text.rstrip("0").rstrip(".")
    return text
