"""Parse numbers with a decimal point or a decimal comma, with or without thousands separators."""

import re

import numpy as np

from workbench.data.table import Column, PositionUnit, Table, format_missing_hint, quote_text
from workbench.utils.limits import MAX_INTEGER
from workbench.utils.typing import Array

# An ordinary space is never a thousands separator here: "160 162" is more likely two values than one.
_INTEGER_TEMPLATE = r"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{separator}'][0-9]{{3}})+)"
_NUMBER_TEMPLATE = rf"[+-]?(?:{_INTEGER_TEMPLATE}(?:[{{mark}}][0-9]+)?|[{{mark}}][0-9]+)(?:[eE][+-]?[0-9]+)?"
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal mark
_NUMBER_PATTERNS = {
    mark: re.compile(_NUMBER_TEMPLATE.format(mark=mark, separator=separator))
    for mark, separator in _THOUSANDS_SEPARATORS.items()
}
_ASCII_TRANSLATION = str.maketrans("０１２３４５６７８９．－−’\u00a0\u202f\u2009", "0123456789.--''''")
_QUANTITY_PATTERN = re.compile(r"[~≈<>$€£¥']?\s?(.*?\d)\.?\s?(?:[^\W\d_]{0,6}\.?|[%°\"?*]|['′]\s?\d*[\"″]?)")
_IDENTIFIER_PATTERN = re.compile(r"(?![lIoO]\d\d)(?:[^\W\d]|\.\.\.)[\w.]*")  # x1, Q10 and R's ...1, but not l60


def parse_number(text: str, decimal_mark: str) -> float:
    """Return the value of `text`, or NaN if it is not a number with this decimal mark."""
    text = text if text.isascii() else text.translate(_ASCII_TRANSLATION)
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(text):
        return np.nan
    return float(text.replace(_THOUSANDS_SEPARATORS[decimal_mark], "").replace("'", "").replace(decimal_mark, "."))


def is_number(text: str, allows_decimal_comma: bool = True) -> bool:
    return not np.isnan(parse_number(text, ".")) or (allows_decimal_comma and not np.isnan(parse_number(text, ",")))


def is_quantity(text: str) -> bool:
    """Return whether `text` is a number, optionally with a unit or a trailing typo. Its column counts as numeric."""
    match = _QUANTITY_PATTERN.fullmatch(text)
    return match is not None and (is_number(match[1]) or is_number(match[1].replace(" ", "'")))


def resembles_number(text: str) -> bool:
    """Return whether `text` may be a number with a typo, which must be reported and not read as a column name."""
    if is_quantity(text) or text.lower().lstrip("+-") in ("inf", "infinity"):
        return True
    return sum(map(str.isalpha, text)) <= 2 and any(map(str.isdigit, text)) and not _IDENTIFIER_PATTERN.fullmatch(text)


def parse_numeric_column(table: Table, column: Column, *, is_count: bool = False) -> Array:
    """Return finite values, with NaN for a missing cell. `is_count` requires nonnegative integers."""
    values = column.cells.numbers
    is_point_doubtful = column.cells.grouped_mask is not None and (
        is_count or table.may_use_decimal_comma or _has_large_integers(values, column.cells.grouped_mask)
    )
    if column.cells.has_text or is_point_doubtful or table.decimal_mark == ",":
        values = _parse_localized_column(table, column, is_count, is_point_doubtful)
    table.raise_if_invalid(column, np.isinf(values), "is not a finite number")
    if is_count:
        reason, is_negative = "is not a whole number of 0 or more", values < 0
        table.raise_if_invalid(column, is_negative, reason + format_missing_hint(column.cells[is_negative.argmax()]))
        table.raise_if_invalid(column, values > np.floor(values), reason)
        table.raise_if_invalid(column, values > MAX_INTEGER, f"is above the limit of {MAX_INTEGER:,}")
    return values


def _has_large_integers(values: Array, grouped_mask: Array) -> bool:
    """Detect 813 beside 1.084: a column with three decimals would have 813.000."""
    others = np.abs(values[~grouped_mask])
    if (others > np.floor(others)).any() or not (largest := np.nanmax(others, initial=0)):
        return False
    return bool(largest > 10 * np.abs(values[grouped_mask]).min(initial=np.inf))


def _parse_localized_column(table: Table, column: Column, is_count: bool, is_point_doubtful: bool) -> Array:
    """Parse a column whose cells are not all plain numbers. One decimal mark must apply to all of them."""
    cells = column.cells
    is_grouped = np.zeros(len(cells), bool) if cells.grouped_mask is None else cells.grouped_mask
    point_values, comma_values = cells.numbers, np.where(is_grouped, np.round(1000 * cells.numbers), cells.numbers)
    if table.unit is PositionUnit.LINE or cells.has_text:  # otherwise the source holds numbers and not their digits
        comma_values[~is_grouped & (cells.numbers > np.floor(cells.numbers))] = np.nan
    if cells.text_indices is not None:
        text_values = (np.array([parse_number(text, mark) for text in cells.texts]) for mark in ".,")
        point_values, comma_values = (
            np.where(cells.text_indices >= 0, parsed[cells.text_indices], values)
            for parsed, values in zip(text_values, (point_values, comma_values), strict=True)
        )
    needs_comma, needs_point = (np.isnan(values) & ~cells.missing_mask for values in (point_values, comma_values))
    if (is_invalid := needs_comma & needs_point).any():
        text = cells[is_invalid.argmax()]
        hint = "" if any(map(str.isdigit, text)) else format_missing_hint(text)
        table.raise_if_invalid(column, is_invalid, f"is not a number{hint}")
    if mark := table.decimal_mark:
        reason = f"is not a number with the decimal mark {mark!r} of --decimal"
        table.raise_if_invalid(column, needs_comma if mark == "." else needs_point, reason)
        return point_values if mark == "." else comma_values
    if needs_comma.any() and needs_point.any():
        minority_mask, majority_mask = sorted((needs_comma, needs_point), key=np.count_nonzero)
        row_index = int(majority_mask.argmax())
        example = f"{quote_text(cells[row_index])} in {table.format_position(row_index)}"
        table.raise_if_invalid(column, minority_mask, f"has another decimal mark than {example}")
    depends_on_mark = (point_values != comma_values) & ~cells.missing_mask & ~needs_point
    if needs_comma.any():
        values = comma_values
    elif needs_point.any() or (is_grouped.any() and not is_point_doubtful):
        values, depends_on_mark = point_values, depends_on_mark & ~is_grouped
    elif is_count and ((np.fmin(point_values, comma_values) % 1 > 0) | (point_values == comma_values)).any():
        # Counts formatted with three decimals would end in 000 in every cell, so these marks separate thousands.
        values = np.fmax(point_values, comma_values)
    else:
        reason = "could have decimals or grouped thousands; give the decimal mark as --decimal '.' or --decimal ','"
        table.raise_if_invalid(column, depends_on_mark, reason)
        values = point_values
    if depends_on_mark.any():
        _reject_joined_values(table, column, values, depends_on_mark)
        row_index = int(depends_on_mark.argmax())
        example = f"{quote_text(cells[row_index])} ({table.format_position(row_index)})"
        table.notes.append(f"In {column}, {example} is read as {values[row_index]:.15g}.")
    return values


def _reject_joined_values(table: Table, column: Column, values: Array, depends_on_mark: Array) -> None:
    """Reject a cell such as 162,164 among values near 160."""
    is_grouped = depends_on_mark & (np.abs(values) >= 1000) & (values == np.round(values))
    if is_grouped.any() and (other_magnitudes := np.abs(values[~is_grouped & ~np.isnan(values)])).any():
        is_outlier = is_grouped & (np.abs(values) > 500 * other_magnitudes.max())
        table.raise_if_invalid(column, is_outlier, "could be one number or several")
