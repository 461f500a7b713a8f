"""Numbers as text and as table cells, with as many digits as their uncertainty supports."""

import math

from workbench.reporting.document import Number

MISSING_VALUE = "–"


def compute_decimal_places(error: float | None, significant_digits: int = 2) -> int | None:
    """Return the decimal places that show `error` to `significant_digits`; negative for tens and above.

    Return None unless `error` is positive and finite.
    """
    if error is None or not 0 < error < math.inf:
        return None
    return significant_digits - 1 - int(f"{error:.{significant_digits - 1}e}".split("e")[1])


def format_number(value: float | None, decimals: int | None = None, significant_digits: int = 4) -> str:
    """Round to `decimals` places, or if that is None to `significant_digits`. Fixed notation keeps integer digits."""
    if value is None or not math.isfinite(value):
        return MISSING_VALUE
    if decimals is None:
        decimals = compute_decimal_places(abs(value), significant_digits) or 0
    if value and (abs(value) >= 1e15 or decimals < -5 or (decimals > 7 and abs(value) < 1e-4)):
        mantissa_decimals = min(max(math.floor(math.log10(abs(value))) + decimals, 0), 15)
        return f"{value:.{mantissa_decimals}e}".replace("-", "−")
    return f"{value:z.{min(max(decimals, 0), 15)}f}".replace("-", "−")


def build_number_cell(value: float | None, decimals: int | None = None, significant_digits: int = 4) -> Number:
    return Number(format_number(value, decimals, significant_digits), value)


def build_estimate_cell(value: float | None, error: float | None, decimals: int | None = None) -> Number:
    """Return a cell such as `64.27 (0.21)`. By default `decimals` shows `error` to two significant digits.

    `decimals` is ignored if it would print `error` as zero, or `value` as zero when there is no error.
    """
    if decimals is None or _is_rounded_to_zero(error or value, decimals):
        decimals = compute_decimal_places(error)
    suffix = f" ({format_number(error, decimals)})" if error and value is not None else ""
    return Number(format_number(value, decimals) + suffix, value)


def build_count_cell(count: float | None) -> Number:
    return Number(MISSING_VALUE if count is None else f"{count:,.0f}", count)


def build_percent_cell(fraction: float | None, decimals: int = 1) -> Number:
    return Number(MISSING_VALUE if fraction is None else f"{fraction:.{decimals}%}", fraction)


def build_seconds_cell(seconds: float | None) -> Number:
    return build_number_cell(seconds, None if seconds is None else 3 if seconds < 0.1 else 2 if seconds < 10 else 1)


def _is_rounded_to_zero(value: float | None, decimals: int) -> bool:
    return bool(value and round(value, decimals) == 0)
