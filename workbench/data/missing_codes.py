"""Apply the codes of --missing, and reject a value that looks like an undeclared code."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.data.cells import Cells, format_cell, is_missing
from workbench.data.dataset import Levels
from workbench.data.parsing.numbers import parse_number
from workbench.data.table import Column, Table, format_missing_hint
from workbench.utils.typing import Array

_LEVEL_CODE_PATTERN = re.compile(r"-[0-9]+|8+|9+|9+[78]|77+")
_OUTLIER_CODE_PATTERN = re.compile(r"-([1-9]|77|88|9[5-8])|-?(99+(\.9+)?|99+[5-8]|999+\.25|777+|888+)")
# Punctuation, Stata's .a to .z, MySQL's \N, a spreadsheet's error values, and words.
_TEXT_CODE_PATTERN = re.compile(r"[-.?*_–—]+|\.[a-z]|\\n|#[a-z/0]+[!?]|missing|n\. ?a\.?|nat")
_REAL_VALUE_HINT = "if it is a real value, give --missing NA"


@dataclass(frozen=True)
class MissingCodes:
    """A code matches a cell of the same text in any case, or of the same numeric value."""

    texts: frozenset[str] = frozenset()
    numbers: frozenset[float] = frozenset()
    is_complete: bool = False  # a standard marker was listed, which states that no other value is a code

    @classmethod
    def from_option(cls, codes: Iterable[object]) -> MissingCodes:
        texts = {format_cell(code).casefold() for code in codes}
        values = {text: _parse_code(text) for text in texts}
        numbers = frozenset(value for value in values.values() if value == value)
        return cls(
            frozenset(text for text in texts if values[text] not in numbers), numbers, any(map(is_missing, texts))
        )

    def without_counts(self) -> MissingCodes:
        """Keep the codes that cannot be frequencies or trials: a code of 9 must not erase a count of 9."""
        return replace(self, numbers=frozenset(value for value in self.numbers if value < 0))

    def erase_codes(self, cells: Cells) -> Cells:
        if not (self.texts or self.numbers):
            return cells
        is_code = np.isin(cells.numbers, list(self.numbers))
        if cells.text_indices is not None:
            flags = [text.casefold() in self.texts or _parse_code(text) in self.numbers for text in cells.texts]
            is_code |= np.array([*flags, False])[cells.text_indices]
        return cells.erase(is_code)

    def reject_outlying_codes(self, table: Table, column: Column, values: Array) -> None:
        """Reject a value such as -999 that is farther from the other `values` than their range."""
        extremes = np.fmin.reduce(values), np.fmax.reduce(values)
        if self.is_complete or not any(_OUTLIER_CODE_PATTERN.fullmatch(format_cell(value)) for value in extremes):
            return
        distinct_values = np.unique(values[~np.isnan(values)])
        outer_values = {*distinct_values[:4], *distinct_values[-4:]}
        codes = sorted(value for value in outer_values if _OUTLIER_CODE_PATTERN.fullmatch(format_cell(value)))
        others = np.setdiff1d(distinct_values, codes)
        for code in codes if len(others) > 2 or (len(others) == 2 and len(values) > 5) else ():
            # Below values that are never negative a smaller gap suffices, and more so if the value recurs.
            is_wide = [others[0] - code >= gap for gap in (9, 5 * np.diff(others[:6]).mean())]
            is_isolated = (
                any(is_wide) if np.count_nonzero(values == code) > 1 else code <= -9 or (code == -1 and all(is_wide))
            )
            if (code < 0 <= others[0] and is_isolated) or max(others[0] - code, code - others[-1]) > np.ptp(others):
                _reject_code(table, column, values == code)

    def reject_level_codes(self, table: Table, columns: Sequence[Column], levels: Levels) -> None:
        """Reject a level such as "." or, beside 0 and 1, 9."""
        has_signs = any("+" in column_levels for column_levels in levels)
        for column, column_levels in () if self.is_complete else zip(columns, levels, strict=True):
            codes = [level for level in column_levels if _TEXT_CODE_PATTERN.fullmatch(level.casefold())]
            codes = [code for code in codes if not (code == "-" and has_signs)] + _find_off_scale_codes(column_levels)
            if 0 < len(codes) < len(column_levels):
                strings, indices = column.cells.factorize()
                _reject_code(table, column, np.isin([*strings, ""], codes)[indices])


def _find_off_scale_codes(levels: Sequence[str]) -> list[str]:
    """Return the levels such as 9 or -1 that do not continue the scale of the other numeric levels."""
    numbers = {level: value for level in levels if not np.isnan(value := _parse_code(level))}
    if not numbers or set(numbers.values()) == {-value for value in numbers.values()}:  # such as -2, -1, 1, 2
        return []
    scale = np.unique([value for level, value in numbers.items() if not _LEVEL_CODE_PATTERN.fullmatch(level)])
    step = np.diff(scale).max(initial=1)
    is_nominal = len(numbers) == len(levels) == 2 or "9" not in levels  # such as the labels 3 and 8
    while adjacent := [value for value in numbers.values() if 0 < np.abs(scale - value).min(initial=np.inf) <= step]:
        scale = np.append(scale, adjacent)
    codes = [level for level, value in numbers.items() if value not in scale and not 0 < value < scale.max(initial=0)]
    codes = [code for code in codes if not (is_nominal and code in ("8", "9"))]
    return [*codes, "None"] if set(levels) - numbers.keys() == {"None"} else codes


def _parse_code(text: str) -> float:
    value = parse_number(text, ".")
    return value if value == value else parse_number(text, ",")


def _reject_code(table: Table, column: Column, is_code: Array) -> None:
    hint = format_missing_hint(column.cells[int(is_code.argmax())])
    table.raise_if_invalid(column, is_code, f"looks like a code and not an observation{hint}; {_REAL_VALUE_HINT}")
