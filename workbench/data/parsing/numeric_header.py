"""Decide whether a first row that holds numbers is a header, such as pandas' 0,1,2, or the first observation."""

import math
import re
from collections import Counter

from workbench.data.cells import is_missing
from workbench.data.parsing.numbers import is_number, parse_number
from workbench.data.table import quote_items
from workbench.errors import InputError

MIN_EVIDENCE_ROWS = 20  # below this, a value that never recurs is unremarkable
MIN_FRACTION_ROWS = 8  # likewise, an integer above values that all have decimals


def is_numeric_header(location: str, cells: list[str], columns: list[list[str]], allows_fractions: bool) -> bool:
    """Compare the first row's `cells` with the `columns` below it. Raise if both readings are plausible."""
    is_foreign = [_is_foreign_value(*pair, allows_fractions) for pair in zip(cells, columns, strict=True)]
    # The numbering may follow the names of an index or an identifier.
    numbers = cells[next((index for index, cell in enumerate(cells) if cell.isdecimal()), len(cells)) :]
    start = int(numbers[0][:9]) if numbers else 0
    is_numbering = numbers == [str(start + index) for index in range(len(numbers))] and len(columns[0]) > 1
    has_foreign_label = any(is_foreign[: len(cells) - len(numbers)])
    min_length = (2 if start == 0 else 3) - has_foreign_label
    if is_numbering and len(numbers) >= min_length and any(is_foreign):
        return True
    has_foreign_answers = not allows_fractions and 2 * sum(is_foreign) > len(cells) > 1
    if has_foreign_answers and not any(map(is_number, cells)):  # such as 1a,1b,2a
        return True
    doubtful_cells = [
        cell
        for index, cell in enumerate(cells)
        if is_foreign[index] and (has_foreign_answers or cell == str(index) or re.fullmatch(r"(19|20)\d\d", cell))
    ]
    is_year_run = len(numbers) > 1 and 1900 <= start < 2100
    if doubtful_cells or (
        is_numbering
        and (
            is_year_run
            or (
                numbers == cells
                and len(cells) > (1 if start == 0 else 2 if len(columns[0]) >= MIN_EVIDENCE_ROWS else 3)
            )
        )
    ):
        raise InputError(
            f"{location}: {quote_items(doubtful_cells or cells)} could be a column's name or a value; give --header or "
            "--no-header."
        )
    return False


def _is_foreign_value(cell: str, column: list[str], allows_fractions: bool) -> bool:
    """Return whether `cell` is unlike the rest of its `column`: in kind, in size or, if the others repeat, in value."""
    counts = Counter(text for text in column if not is_missing(text))
    if counts.total() < 3 or cell in counts:
        return False
    if is_missing(cell):  # the name of a saved index
        return not cell and len(counts) == len(column) and all(map(str.isdecimal, counts))
    if min(counts.values()) > (2 if is_number(cell) else 1) and (
        counts.total() >= MIN_EVIDENCE_ROWS or cell[0].isalpha()
    ):
        return True
    values = [value for text in counts if not math.isnan(value := parse_number(text.replace(",", "."), "."))]
    if not cell.isdecimal() or not values:
        return cell.isdecimal() or (bool(values) and cell.isalpha())
    if max(min(values) - float(cell), float(cell) - max(values)) > 2 * (max(values) - min(values)) > 0:
        return True
    has_integers = any(text.lstrip("-").isdecimal() for text in counts)
    return allows_fractions and counts.total() >= MIN_FRACTION_ROWS and not has_integers
