"""Detect a frequency table that is read without --count."""

import math
import re
import shlex
from collections.abc import Iterable, Set
from functools import cache

import numpy as np

from workbench.data.cells import Cells
from workbench.data.column_selection import has_counts, has_numbers
from workbench.data.errors import AmbiguousColumnError
from workbench.data.identifiers import (
    MAX_ITEM_LEVEL_COUNT,
    are_ties_expected,
    has_row_numbers,
    is_identifier,
    is_index_name,
    is_saved_index,
)
from workbench.data.parsing.numbers import parse_number
from workbench.data.rows import merge_duplicate_rows
from workbench.data.table import Column, Table, has_frequency_name, is_default_name, normalize_name, quote_items
from workbench.utils.limits import MAX_MAGNITUDE
from workbench.utils.typing import Array

LEADING_ROW_COUNT = 1000  # a tie among these rows settles most tables without a pass over all rows
MIN_HISTOGRAM_TEST_ROWS = 30  # in fewer rows, the serial correlation cannot tell a histogram from a sample
_COUNT_WORD_PATTERN = re.compile(r"(?<![a-z])(size|times|total|number|num|n_obs|nobs|cases|counts?|freq)(?![a-z])")
_TIME_NAME_PATTERN = re.compile(r"t|time|date|hour|day|week|month|quarter|year|period")
_INTERVAL_PATTERN = re.compile(r"[\[(]?(-?[\d.]+) ?(?:[-–~]|to|,(?=.*[\])])) ?(-?[\d.]+)[\])]?|\d+ ?(?:\+|or more)")


def detect_frequency_table(
    table: Table, used_columns: list[Column], unused_columns: list[Column], observed_names: Set[str], is_explicit: bool
) -> None:
    """Reject a frequency table that is read without --count. If --column was given (`is_explicit`), add a note.

    The frequencies may be an unused column, one of several observed columns, or the only observed column.
    """
    observed_columns = [column for column in used_columns if str(column) in observed_names]
    leading_rows = np.arange(min(len(table), LEADING_ROW_COUNT))
    leading_codes = cache(lambda column: column.cells.take(leading_rows).to_codes())
    value_count = cache(lambda column: _count_possible_values(column.cells))

    def counts_distinct_rows(column: Column, others: list[Column]) -> bool:
        """Return whether the rows of `others` are distinct, with a name or a regularity that rules out chance."""
        is_named = _has_frequency_name(table, column)
        if not ((is_named or not column.cells.has_fractions) and _are_rows_distinct(map(leading_codes, others))):
            return False
        if not is_named:
            value_counts = list(map(value_count, others))
            is_complete_grid = math.prod(value_counts) == len(table) > 3
            # Such a word also names measurements, so it counts only beside items.
            is_suggested = (
                _COUNT_WORD_PATTERN.search(normalize_name(column.name)) and max(value_counts) <= MAX_ITEM_LEVEL_COUNT
            )
            if not (is_suggested or is_complete_grid or are_ties_expected(len(table), value_counts)):
                return False
        return _may_hold_frequencies(table, column) and _are_rows_distinct(other.cells.to_codes() for other in others)

    candidates = unused_columns + ([] if is_explicit else observed_columns)
    for column in sorted(candidates, key=lambda column: (not _has_frequency_name(table, column), -column.position)):
        if observed_columns == [column]:
            keys = [other for other in unused_columns if _is_histogram(table, column, other)]
        else:
            keys = [other for other in used_columns if other is not column]
            keys = keys if keys and counts_distinct_rows(column, keys) else []
        if keys:
            remedy = f"give --count {shlex.quote(column.name or str(column.position))}"
            if column.cells.has_fractions:
                remedy = "replace it with whole counts and give those as --count"
            hint = f"If {str(column)!r} says how often each row occurs, {remedy}"
            if not is_explicit:
                raise AmbiguousColumnError(
                    f"{table.source_name} looks like a frequency table of {quote_items(keys)}. {hint}; if not, name "
                    "the observed columns with --column."
                )
            table.notes.append(f"{hint}.")
            return


def _has_frequency_name(table: Table, column: Column) -> bool:
    """pandas names group sizes 0. An f or n that continues the alphabet, as in the items a to f, is an item."""
    previous_name = table.columns[table.columns.index(column) - 1].name
    if column.name in ("", "0"):
        return column is table.columns[-1] and not is_default_name(previous_name) and len(table.columns) > 2
    return has_frequency_name(column.name) and (previous_name + column.name).lower() not in ("ef", "mn")


def _may_hold_frequencies(table: Table, column: Column) -> bool:
    if not (has_counts(column) or column.name == "proportion") or (column.cells.numbers < 0).any():
        return False
    return not (column.is_index or is_identifier(column) or is_saved_index(table, column) or has_row_numbers(column))


def _are_rows_distinct(codes: Iterable[Array]) -> bool:
    matrix = np.column_stack(list(codes))
    return len(merge_duplicate_rows({"codes": matrix})) == len(matrix)


def _count_possible_values(cells: Cells) -> float:
    """Return the size of the grid on which the numbers lie, plus the number of distinct words."""
    text_values = np.array([parse_number(text, ",") for text in np.unique(cells.texts)])
    values = np.unique(np.concatenate([cells.numbers, text_values]))
    values = values[np.abs(values) < MAX_MAGNITUDE]
    grid_size = (
        np.round(np.ptp(values) / max(np.diff(values).min(), 1 / MAX_MAGNITUDE)) + 1 if len(values) > 1 else len(values)
    )
    return max(float(grid_size + np.isnan(text_values).sum()), 1.0)


def _is_histogram(table: Table, column: Column, key_column: Column) -> bool:
    """Return whether `column` may hold the frequencies of the numbers or intervals in `key_column`."""
    is_index, is_numbered = is_saved_index(table, key_column), has_row_numbers(key_column)
    if is_identifier(key_column) or _TIME_NAME_PATTERN.fullmatch(normalize_name(key_column.name)):
        return False
    is_named = has_frequency_name(column.name)
    if key_column.is_index:
        has_value_keys = not is_index_name(key_column.name) or not column.name
    else:
        has_value_keys = bool(key_column.name) and not is_index and (key_column.cells.has_text or is_numbered)
    # Beside a column of words, the index only numbers the rows.
    has_text_keys = any(
        other.cells.has_text and not has_numbers(other) for other in table.columns if other is not key_column
    )
    if not (has_value_keys or (is_named and not has_text_keys and (is_index or is_numbered))):
        return False
    if (column.cells.has_fractions and not is_named) or (keys := _parse_keys(key_column.cells)) is None:
        return False
    frequencies = np.nan_to_num(column.cells.numbers, posinf=0, neginf=0)[np.argsort(keys)]
    is_short = len(table) < MIN_HISTOGRAM_TEST_ROWS
    # A histogram is smooth, or else sparse, and it ends at a rare value unless the values have an upper bound.
    deviations = frequencies - frequencies.mean()
    is_smooth = deviations[1:] @ deviations[:-1] > (
        0 if is_short else 3 * (deviations @ deviations) / np.sqrt(len(table))
    )
    is_sparse = not is_numbered and frequencies.min() == 1 and np.mean(frequencies == 1) > 0.1
    has_thin_tail = frequencies.min() >= 0 and 3 * frequencies[-1] <= frequencies.max()
    if key_column.cells.has_text and 2 * frequencies.min() <= frequencies.max():
        return True
    if is_named and (is_short or not is_numbered):
        return bool(is_short or is_smooth or is_sparse)
    return bool(has_thin_tail and (is_smooth or is_sparse))


def _parse_keys(cells: Cells) -> Array | None:
    """Return numbers that order the rows if the cells are distinct numbers or intervals, and otherwise None."""
    if not cells.has_text:
        return cells.numbers if 1 < len(np.unique(cells.numbers)) == len(cells) else None
    matches = list(filter(None, map(_INTERVAL_PATTERN.fullmatch, cells.sample)))
    has_dates = any(match[2] and len(match[1]) == 4 > len(match[2]) for match in matches)  # such as 2024-01
    return np.arange(len(cells)) if matches and not has_dates and len(cells.texts) <= len(cells) else None
