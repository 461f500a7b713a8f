"""Reject what a spreadsheet's layout leaves among the rows: totals, footnotes, repeated headers and merged labels."""

import math
import re

import numpy as np

from workbench.data.table import Column, Table, normalize_name
from workbench.errors import InputError
from workbench.utils.typing import Array

MAX_TRAILING_ROWS = 5
_SUMMARY_LABEL_PATTERN = re.compile(
    r"(grand )?totals?|sum|mean|average|avg|median|summe|gesamt|mittelwert|合计|总计|合計|平均值?|итого"
)


def reject_trailing_rows(table: Table, unused_columns: list[Column]) -> None:
    """Reject a closing total, mean or footnote, which would otherwise be read as an observation."""
    first_column = table.columns[0]
    for row_index in range(max(len(table) - MAX_TRAILING_ROWS, 1), len(table)):
        is_alone = len(table.columns) > 2 and not any(column.cells[row_index] for column in table.columns[1:])
        for column in filter(lambda column: column.cells.has_text, table.columns):
            cell = column.cells[row_index]
            is_summary = _SUMMARY_LABEL_PATTERN.fullmatch(normalize_name(cell).rstrip(":"))
            is_footnote = is_alone and column is first_column and cell and np.isnan(column.cells.numbers[row_index])
            if not (is_summary or is_footnote):
                continue
            # Beside distinct names, a lone cell is a row without data. Among answers, "average" may be a rare one.
            has_numbers = not np.isnan(column.cells.numbers).all()
            is_misplaced = has_numbers or (is_summary if column in unused_columns else is_footnote)
            if is_misplaced and column.cells.sample.count(cell) < 2:
                reason = f"marks a {'summary' if is_summary else 'footnote'}, not an observation; delete that row"
                raise InputError(table.format_cell_error(column, row_index, reason))
    for column in table.columns:
        if column not in unused_columns:
            _reject_unlabeled_total(table, column)


def _reject_unlabeled_total(table: Table, column: Column) -> None:
    values = column.cells.numbers
    last = values[-1]
    if len(values) > 4 and last > 3 * np.fmax.reduce(values[:-1]) > 0 and math.isclose(last, np.nansum(values[:-1])):
        reason = "is the sum of the cells above it, not an observation; delete that row"
        raise InputError(table.format_cell_error(column, len(table) - 1, reason))


def reject_repeated_header(table: Table) -> None:
    """Reject the header of a second file that was appended to the first."""
    columns = [column for column in table.columns if column.name and column.position]
    if len(columns) > 1 and all(column.cells.has_text and column.name in column.cells.texts for column in columns):
        is_header = np.all([column.cells.texts[column.cells.text_indices] == column.name for column in columns], axis=0)
        table.raise_if_invalid(columns[0], is_header, "repeats the header; delete that row")


def reject_merged_labels(table: Table, column: Column, labels: Array) -> None:
    """Reject labels that stand only in the first row of each group, as merged cells do once they are exported."""
    row_indices = np.flatnonzero(labels >= 0)
    is_sparse = labels[0] >= 0 and 3 * len(row_indices) <= len(table)
    if is_sparse and (np.diff(row_indices) > 1).all() and np.diff(labels[row_indices]).all():
        raise InputError(
            f"{table.source_name}: each label in {str(column)!r} stands alone above empty cells, as merged cells are "
            "exported. Repeat the label in every row of its group, or leave out --labels."
        )
