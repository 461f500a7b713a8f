"""Find the title rows, the optional header and the first data row in a grid of cells."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from workbench.data.cells import is_missing
from workbench.data.parsing.numbers import is_quantity, resembles_number
from workbench.data.parsing.numeric_header import is_numeric_header
from workbench.data.parsing.tosses import (
    LETTER_NOTATION,
    TossNotation,
    infer_majority_notation,
    infer_notation,
    parse_tosses,
    resembles_tosses,
)
from workbench.data.table import ReadHints, normalize_name, quote_items
from workbench.errors import InputError

PREVIEW_ROW_COUNT = 200  # the leading rows from which the layout is inferred
MAX_TITLE_ROWS = 30
_COMMENT_PATTERN = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$|#*$)")  # excludes a spreadsheet's error values


class RawRow(NamedTuple):
    line_number: int
    cells: list[str]  # stripped
    has_space_after_delimiter: bool = False  # as in prose

    @property
    def width(self) -> int:
        """The number of cells, without trailing empty ones."""
        return next((len(self.cells) - offset for offset, cell in enumerate(reversed(self.cells)) if cell), 0)

    @property
    def nonempty_count(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_comment(self) -> bool:
        return _COMMENT_PATTERN.match(self.get_cell(0)) is not None

    def get_cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


@dataclass(frozen=True)
class TableLayout:
    column_names: list[str]  # empty if there is no header
    first_data_index: int
    title_rows: list[RawRow]
    numeric_columns: set[int]  # the indices of the columns that mostly hold numbers


def drop_possible_titles[T](rows: list[T]) -> list[T]:
    """Return the later rows, which are assumed to be data."""
    return rows[min(len(rows) // 2, MAX_TITLE_ROWS) :]


class _DataProfile:
    """The width and column types of the later rows, against which the earlier rows are classified."""

    def __init__(self, rows: list[RawRow], hints: ReadHints) -> None:
        self.rows = drop_possible_titles(rows)
        self.modal_width = Counter(row.width for row in reversed(self.rows)).most_common(1)[0][0]
        self.max_width = max(row.width for row in self.rows)
        self.numeric_columns: set[int] = set()
        self.toss_notations: dict[int, TossNotation] = {}
        for index in range(self.max_width):
            cells = [row.get_cell(index) for row in self.rows if not is_missing(row.get_cell(index))]
            if hints.expects_tosses and (notation := infer_majority_notation(cells)):
                self.toss_notations[index] = notation
            if cells and 2 * sum(map(is_quantity, cells)) >= len(cells):
                self.numeric_columns.add(index)
        self.typed_columns = self.numeric_columns | self.toss_notations.keys()

    def _is_value(self, row: RawRow, index: int) -> bool:
        cell = row.get_cell(index)
        if cell and (notation := self.toss_notations.get(index)):
            if cell.lower() in ("heads", "head") and notation == LETTER_NOTATION:  # a column name if above H and T
                other_cells = (other.get_cell(index).lower() for other in self.rows if other is not row)
                return any(other.startswith(("head", "tail")) for other in other_cells)
            if resembles_tosses(cell, notation) or parse_tosses(cell, notation):
                return True
            if (cell_notation := infer_notation([cell])) and len(parse_tosses(cell, cell_notation)) > 1:
                return True
        return index in self.numeric_columns and resembles_number(cell)

    def has_values(self, row: RawRow) -> bool:
        return not row.is_comment and any(self._is_value(row, index) for index in self.typed_columns)

    def has_names(self, row: RawRow) -> bool:
        cells = map(row.get_cell, self.typed_columns)
        return any(any(map(str.isalpha, cell)) and not is_missing(cell) for cell in cells) and not self.has_values(row)

    def is_title(self, row: RawRow) -> bool:
        if row.is_comment:
            return True
        first_cell = row.get_cell(0)
        if self.has_values(row) or row.nonempty_count > 1 or self.modal_width == 1 or is_missing(first_cell):
            return False
        return (
            len(row.cells) == 1
            or 0 in self.typed_columns
            or all(other.get_cell(0) != first_cell for other in self.rows)
        )


def infer_table_layout(source_name: str, rows: list[RawRow], hints: ReadHints, allows_row_names: bool) -> TableLayout:
    """Classify nonblank `rows`. `allows_row_names` accepts R's header, which has no cell for the first column."""
    masked_rows = (
        [
            row._replace(cells=["NA" if cell.casefold() in hints.missing_texts else cell for cell in row.cells])
            for row in rows
        ]
        if hints.missing_texts
        else rows
    )
    profile = _DataProfile(masked_rows, hints)
    first_index = next((index for index, row in enumerate(masked_rows) if not profile.is_title(row)), len(rows) - 1)
    header_index = None
    if hints.has_header is not False:
        header_index = _find_header(source_name, masked_rows, first_index, hints, profile, allows_row_names)
    if header_index is None:
        return TableLayout([], first_index, rows[:first_index], profile.numeric_columns)
    names = list(rows[header_index].cells)
    if rows[header_index].is_comment:
        names[0] = names[0].lstrip("# ")
    if allows_row_names and len(names) == profile.modal_width - 1:
        names.insert(0, "")
    return TableLayout(names, header_index + 1, rows[:header_index], profile.numeric_columns)


def _find_header(
    source_name: str,
    rows: list[RawRow],
    first_index: int,
    hints: ReadHints,
    profile: _DataProfile,
    allows_row_names: bool,
) -> int | None:
    """Return the index of the header, or None. `first_index` is that of the first row below the titles."""
    if (index := _find_header_by_name(rows, hints, profile)) is not None:
        return index
    if profile.typed_columns and (index := _find_header_above_values(rows, profile, allows_row_names)) is not None:
        return index
    if hints.has_header:
        return first_index
    row = rows[first_index]
    if not any(map(row.get_cell, profile.typed_columns)):
        return _find_header_above_text(source_name, rows, profile)
    columns = [[later_row.get_cell(index) for later_row in rows[first_index + 1 :]] for index in range(row.width)]
    location = f"{source_name}, line {row.line_number}"
    return first_index if is_numeric_header(location, row.cells[: row.width], columns, hints.allows_fractions) else None


def _find_header_by_name(rows: list[RawRow], hints: ReadHints, profile: _DataProfile) -> int | None:
    """Return the index of the row that holds the names in the options, or one of the model's keys."""
    # A small integer may be a column position, so it does not identify the header.
    names = {
        normalize_name(name) for name in hints.column_names if not (name.isdecimal() and int(name) <= profile.max_width)
    }
    width = profile.modal_width
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if names and row.nonempty_count >= min(2, width) and names <= set(map(normalize_name, row.cells)):
            return index
        if row.width == width and profile.has_values(row):
            if any(profile.has_names(earlier_row) and earlier_row.width == width for earlier_row in rows[:index]):
                return None
            # The other names may be numbers, but a model key above a numeric column is not a typo.
            cells = map(row.get_cell, profile.numeric_columns)
            return index if any(normalize_name(cell) in hints.model_keys for cell in cells) else None
    return None


def _find_header_above_values(rows: list[RawRow], profile: _DataProfile, allows_row_names: bool) -> int | None:
    if rows[0].cells == ["", *map(str, range(profile.max_width - 1))] and len(rows) > 1:
        return 0  # pandas saves an unnamed frame with the names 0, 1, 2, ...
    width, min_cell_count = profile.modal_width, min(2, max(row.nonempty_count for row in profile.rows))
    is_data = (
        row.nonempty_count >= min_cell_count and row.width <= profile.max_width and profile.has_values(row)
        for row in rows
    )
    last_index = next((index for index, flag in enumerate(is_data) if flag), len(rows)) - 1  # the row above the data
    last_row = rows[last_index]
    if allows_row_names and last_index >= 0 and len(last_row.cells) == width - 1 and not profile.has_values(last_row):
        return last_index
    # A single nonempty cell in a wider table is a title, unless it follows the empty name of a saved index.
    eligible_rows = {
        index: row
        for index, row in enumerate(rows[: last_index + 1])
        if (row.nonempty_count >= min_cell_count or not row.get_cell(0))
        and (not row.is_comment or (index == last_index and row.width == width))
    }
    candidates = [index for index, row in eligible_rows.items() if profile.has_names(row)]
    if not candidates:  # a header that is too short is still a header, so that the longer rows are reported
        return next(
            (index for index, row in eligible_rows.items() if len(row.cells) < width and not profile.has_values(row)),
            None,
        )
    header_index = candidates.pop()
    while candidates and not _may_be_title(rows[candidates[-1]], rows[header_index], rows[candidates[-1] + 1]):
        header_index = candidates.pop()  # the later row was data with text in a numeric column
    return None if _has_recurring_text(rows[header_index], rows[header_index + 1 :], profile) else header_index


def _has_recurring_text(row: RawRow, later_rows: list[RawRow], profile: _DataProfile) -> bool:
    """Detect a data row with an invalid cell: in "tall,male" above "170,male", the second cell recurs."""
    text_cells = [(index, cell) for index, cell in enumerate(row.cells) if cell and index not in profile.typed_columns]
    return any(
        later_row.get_cell(index) == cell and later_row.cells != row.cells
        for index, cell in text_cells
        for later_row in later_rows
    )


def _may_be_title(row: RawRow, header: RawRow, next_row: RawRow) -> bool:
    has_blank_line_below = next_row.line_number > row.line_number + 1
    if has_blank_line_below or row.width != header.width or row.nonempty_count < header.nonempty_count - 1:
        return True
    if row.width == 1:
        return len(re.sub(r"[(\[].*|\bin \w+$", "", row.cells[0]).split()) > 1 or row.cells[0].endswith(":")
    return row.has_space_after_delimiter and not header.has_space_after_delimiter


def _find_header_above_text(source_name: str, rows: list[RawRow], profile: _DataProfile) -> int | None:
    """Find a header that names only columns of text: a row without values, whose cells do not recur below it."""

    def is_title(index: int) -> bool:
        is_prose = rows[index].has_space_after_delimiter and not (
            rows[index + 1].has_space_after_delimiter or rows[-1].has_space_after_delimiter
        )
        return is_prose or profile.is_title(rows[index])

    row_index = next((index for index in range(len(rows) - 1) if not is_title(index)), len(rows) - 1)
    row, later_rows, recurrences = rows[row_index], rows[row_index + 1 :], []
    other_rows = [later_row for later_row in later_rows if later_row.cells != row.cells]
    if len(set(row.cells)) == len(row.cells) > 1 and not {cell for other in other_rows for cell in other.cells} & set(
        row.cells
    ):
        later_rows = other_rows or later_rows  # the header of an appended file, which is reported later
    for index, cell in enumerate(row.cells):
        if profile.typed_columns and not cell:
            continue
        later_cells = [later_row.get_cell(index) for later_row in later_rows]
        if cell in later_cells or len(set(later_cells)) < len(later_cells):
            recurrences.append(cell in later_cells)
    if not any(recurrences) and (recurrences or not profile.typed_columns):
        return row_index
    if all(recurrences) or len(set(row.cells)) < len(row.cells):
        return None
    raise InputError(
        f"{source_name}, line {row.line_number}: {quote_items(row.cells)} could be names or answers; "
        "give --header or --no-header."
    )
