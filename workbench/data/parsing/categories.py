"""Encode item responses and labels as indices into their levels."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from workbench.data.cells import PLAIN_NUMBER_PATTERN
from workbench.data.column_kinds import MISSING_CODE
from workbench.data.dataset import Levels
from workbench.data.table import Column, Table, format_missing_hint, normalize_name, quote_items
from workbench.errors import InputError
from workbench.utils.limits import MAX_LEVELS
from workbench.utils.typing import Array

UNKNOWN_CODE = -2
_GENOTYPE_PATTERN = re.compile(r"(?![ynmft]$)[a-z]|(([a-z])/?\2)+")


def encode_categories(
    table: Table, column: Column, levels: Sequence[str] | None = None, is_unobserved: Array | None = None
) -> tuple[Array, tuple[str, ...]]:
    """Return each row's index into the levels, or MISSING_CODE, and the levels. None infers them from the column.

    The rows at `is_unobserved` add no level, and get UNKNOWN_CODE for a value that is not a level.
    """
    strings, string_indices = column.cells.factorize()
    if levels is None:
        levels = _infer_levels(
            table, column, strings, string_indices if is_unobserved is None else string_indices[~is_unobserved]
        )
    level_codes = {_get_level_key(level): code for code, level in enumerate(levels)}
    if len(level_codes) < len(levels):  # the levels differ by case
        level_codes = {}
    exact_codes = {level: code for code, level in enumerate(levels)}
    string_codes = (exact_codes.get(text, level_codes.get(_get_level_key(text), UNKNOWN_CODE)) for text in strings)
    codes = np.array([*string_codes, MISSING_CODE])[string_indices]
    is_unknown = (codes == UNKNOWN_CODE) & (True if is_unobserved is None else ~is_unobserved)
    hint = format_missing_hint(column.cells[is_unknown.argmax()])
    table.raise_if_invalid(column, is_unknown, f"is not one of the fitted answers ({quote_items(levels)}){hint}")
    return codes, tuple(levels)


def encode_item_responses(
    table: Table, columns: list[Column], levels: Levels, is_unobserved: Array | None
) -> tuple[Array, Levels]:
    """Return float64 codes of shape [rows, items], and each item's levels. Empty `levels` are inferred.

    An answer that occurs only in the rows at `is_unobserved` gives NaN, which drops those rows.
    """
    if levels and len(levels) != len(columns):
        raise InputError(
            f"The fit has {len(levels)} items, but {table.source_name} gives {len(columns)}: {quote_items(columns)}."
        )
    items = [
        encode_categories(table, column, levels[index] if levels else None, is_unobserved)
        for index, column in enumerate(columns)
    ]
    for column, (_, item_levels) in zip(columns, items, strict=True):
        if not item_levels:
            raise InputError(f"{table.source_name}: {column} has no answers at all.")
    responses = np.column_stack([codes for codes, _ in items]).astype(np.float64)
    if (is_unknown := responses == UNKNOWN_CODE).any():
        responses[is_unknown] = np.nan
        table.notes.append("An answer that occurs only with a count of 0 is not a level, and its rows are dropped.")
    if missing_count := np.count_nonzero(responses == MISSING_CODE):
        table.notes.append(f"Empty or NA answers: {missing_count:,}. Their rows are kept.")
    return responses, tuple(item_levels for _, item_levels in items)


def _infer_levels(table: Table, column: Column, strings: list[str], indices: Array) -> list[str]:
    """Merge spellings such as Yes and yes into the commonest, unless case is all that differs, as in AB and Ab."""
    counts: Counter[str] = Counter()
    for text, count in zip(strings, np.bincount(indices + 1, minlength=len(strings) + 1)[1:].tolist(), strict=True):
        counts[text] += count
    counts = +counts  # drops the strings that no row holds
    spellings = sorted(counts, key=lambda text: (counts[text], text))
    levels = list({_get_level_key(text): text for text in spellings}.values())
    levels = levels if len(levels) > 1 else spellings
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"{table.source_name}: {column} has {len(levels):,} different values; the limit is {MAX_LEVELS}."
        )
    if merged := sorted(counts.keys() - set(levels)):
        table.notes.append(f"In {column}, case and spacing are ignored, so {quote_items(merged)} add no level.")
    return sorted(levels, key=_get_natural_sort_key)


def _get_level_key(text: str) -> str:
    """Return `text` without differences of case and spacing, except in a genotype such as A or Aa."""
    return text if _GENOTYPE_PATTERN.fullmatch(key := normalize_name(text)) else key


def _get_natural_sort_key(level: str) -> tuple[float, list[str | int], str]:
    """Order numbers by value, and after them text, with q2 before q10."""
    parts = re.split(r"([0-9]{1,18})", level.casefold())
    number = level.replace(",", ".")
    value = float(number) if PLAIN_NUMBER_PATTERN.fullmatch(number) else np.inf
    return value, [int(part) if index % 2 else part for index, part in enumerate(parts)], level
