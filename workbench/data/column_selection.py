"""Assign the columns of a table to roles. A column is selected automatically only if it is the only candidate."""

import re
from collections.abc import Callable

import numpy as np

from workbench.data.cells import SAMPLE_SIZE
from workbench.data.errors import AmbiguousColumnError, MissingColumnError
from workbench.data.identifiers import find_row_label_columns, is_identifier, is_saved_index, may_be_r_index
from workbench.data.parsing.numbers import is_quantity, parse_number
from workbench.data.parsing.tosses import infer_majority_notation
from workbench.data.table import Column, PositionUnit, Table, normalize_name, quote_items
from workbench.errors import InputError, OptionError, format_flag
from workbench.utils.limits import MAX_LEVELS
from workbench.utils.text import format_list

_PERCENTAGE_NAME_PATTERN = re.compile(r"_?(cum|cumulative)\b.*|_?c?(percent|percentage|pct|prop|proportion|freq)|%")


class ColumnSelector:
    """Tracks the unused columns, so that each column has at most one role. `select_*` methods mark it as used."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.unused_columns = list(table.columns)
        self.has_count_column = False  # the table is a frequency table, whose index may hold the values

    def select_column(self, column: Column) -> Column:
        self.unused_columns.remove(column)
        return column

    def find_by_name(self, name: str, columns: list[Column]) -> Column | None:
        """Return the column with exactly this name, or else with the same normalized name, or None."""
        named_columns = [column for column in columns if column.name]
        matches = [column for column in named_columns if column.name == name] or [
            column for column in named_columns if normalize_name(column.name) == normalize_name(name)
        ]
        if len(matches) > 1:
            raise InputError(
                f"{self.table.source_name} has more than one column called {name!r}; rename one, or give a position "
                f"in place of the name (they are {format_list(column.position for column in matches)})."
            )
        return matches[0] if matches else None

    def select_by_name(self, name: str, option: str) -> Column:
        """Select the column that `option` names, by name or else by position from 1."""
        columns, position = self.table.columns, normalize_name(name).removeprefix("column ")
        # Beside columns labeled 0, 1, 2, a bare number is a label and never a position.
        has_small_labels = any(column.name.isdecimal() and int(column.name) <= len(columns) for column in columns)
        column = self.find_by_name(name, columns)
        if column is None and not (has_small_labels and name.strip().isdecimal()):
            column = next((column for column in columns if column.position and str(column.position) == position), None)
        if column is None:
            hint = ""
            if "," in name and option in ("column", "predictor"):
                hint = f" Repeat {format_flag(option)} for each column."
            elif has_small_labels and position.isdecimal():
                hint = f" For a position, give 'column {position}'."
            elif self.table.unit is PositionUnit.LINE and not all(other.name.isascii() for other in columns):
                hint = " If the names are garbled, give --encoding."
            raise MissingColumnError(
                option, f": {self.table.source_name} has no column {name!r}; it has {quote_items(columns)}.{hint}"
            )
        if column not in self.unused_columns:
            raise OptionError(option, f": the column {str(column)!r} is named twice, but can have only one role.")
        return self.select_column(column)

    def select_matrix(self, name: str) -> list[Column]:
        """Select the unused columns name[0], name[1], ..., which a matrix in a dict of columns becomes."""
        columns = [column for column in self.unused_columns if column.matrix_name == name != column.name]
        return list(map(self.select_column, columns))

    def select_by_key(self, key: str) -> Column | None:
        """Select the unused column that has the model's key as its name, if there is one."""
        column = self.find_by_name(key, [column for column in self.unused_columns if not column.is_index])
        if column is None or (len(self.unused_columns) > 1 and may_be_r_index(self.table, column)):
            return None
        return self.select_column(column)

    def find_candidates(self, predicate: Callable[[Column], bool], *, may_be_sequential: bool) -> list[Column]:
        """Return the unused columns that satisfy `predicate` and do not label the rows.

        `may_be_sequential` means that a short column of 0, 1, 2, ... is plausible data.
        """
        own_columns = [
            column for column in self.table.columns if not (column.is_index and is_saved_index(self.table, column))
        ]
        if len(own_columns) == 1 and own_columns[0] in self.unused_columns:
            return own_columns
        label_columns = find_row_label_columns(self.table, may_be_sequential)
        columns = list(filter(predicate, self.unused_columns))
        if self.has_count_column:
            columns = [
                column for column in columns if not _PERCENTAGE_NAME_PATTERN.fullmatch(normalize_name(column.name))
            ]
        candidates = [column for column in columns if column not in label_columns]
        if candidates or not self.has_count_column:
            return candidates
        columns = [column for column in columns if not is_identifier(column)]
        return [column for column in columns if column.is_index] or columns[-1:]

    def select_single(self, candidates: list[Column], description: str, option: str = "column") -> Column:
        """Select the only candidate. `description` names the expected content in messages."""
        if len(candidates) > 1:
            raise AmbiguousColumnError(
                f"{self.table.source_name} has several columns that could hold {description} "
                f"({quote_items(candidates)}); choose with {format_flag(option)}{self._format_count_hint()}."
            )
        return self.select_all(candidates, description, option)[0]

    def select_all(self, candidates: list[Column], description: str, option: str = "column") -> list[Column]:
        if not candidates:
            raise AmbiguousColumnError(
                f"{self.table.source_name} has no unused column of {description} among "
                f"{quote_items(self.table.columns)}; name one with {format_flag(option)}{self._format_count_hint()}."
            )
        for column in candidates:
            self.select_column(column)
        if self.unused_columns or len(candidates) > 1:
            omitted = f", leaving out {quote_items(self.unused_columns)}" if self.unused_columns else ""
            self.table.notes.append(f"Read {description} from {quote_items(candidates)}{omitted}.")
        return candidates

    def _format_count_hint(self) -> str:
        may_have_frequencies = not self.has_count_column and any(map(has_counts, self.unused_columns[1:]))
        return ", and name a column of frequencies, if there is one, with --count" if may_have_frequencies else ""


def has_numbers(column: Column) -> bool:
    """Return whether any cell is a number, so that typos can never cause another column to be selected."""
    return not np.isnan(column.cells.numbers).all() or any(map(is_quantity, column.cells.texts[:SAMPLE_SIZE]))


def has_counts(column: Column) -> bool:
    sample = column.cells.sample
    cells = (cell for cell in sample if not cell.isdecimal())
    fraction_count = sum(bool(np.fmax(parse_number(cell, "."), parse_number(cell, ",")) % 1 > 0) for cell in cells)
    return has_numbers(column) and 2 * fraction_count <= len(sample)


def has_tosses(column: Column) -> bool:
    return infer_majority_notation(column.cells.sample) is not None


def has_item_responses(column: Column) -> bool:
    """Return whether the values repeat, which names and measurements rarely do."""
    sample = column.cells.sample
    distinct_count = len(set(sample))
    return 0 < distinct_count <= MAX_LEVELS and (len(sample) < 6 or distinct_count <= 0.8 * len(sample))
