"""Build a table from rows of strings, which come from a text file, a worksheet or a nested list."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, chain, islice
from typing import NamedTuple

import numpy as np

from workbench.data.cells import Cells, concatenate_cells, parse_cells
from workbench.data.errors import EmptyDataError
from workbench.data.parsing.header import PREVIEW_ROW_COUNT, RawRow, TableLayout, infer_table_layout
from workbench.data.parsing.numbers import resembles_number
from workbench.data.parsing.tosses import infer_notation
from workbench.data.table import (
    Column,
    PositionUnit,
    ReadHints,
    Table,
    build_columns,
    quote_items,
    quote_text,
    validate_column_count,
)
from workbench.errors import InputError
from workbench.utils.text import format_count
from workbench.utils.typing import Array

_BLOCK_ROW_COUNT = 20_000


class CellBlock(NamedTuple):
    line_numbers: Array
    columns: list[Cells]


@dataclass(frozen=True)
class GridParser:
    source_name: str
    unit: PositionUnit
    layout: TableLayout
    width: int
    has_toss_rows: bool  # a row may be a toss sequence of any length
    preserves_empty_cells: bool = True  # False if the delimiter is whitespace

    @classmethod
    def from_preview(
        cls, source_name: str, unit: PositionUnit, rows: list[RawRow], hints: ReadHints, allows_row_names: bool = False
    ) -> GridParser:
        """Infer the layout from the first nonblank `rows`."""
        if not rows:
            raise EmptyDataError(f"{source_name} is empty.")
        validate_column_count(source_name, max(row.width for row in rows))
        layout = infer_table_layout(source_name, rows, hints, allows_row_names)
        data_rows = rows[layout.first_data_index :]
        width = len(layout.column_names) or max(row.width for row in data_rows)
        has_toss_rows = hints.expects_tosses and all(infer_notation([row.cells[row.width - 1]]) for row in data_rows)
        return cls(source_name, unit, layout, width, has_toss_rows)

    def parse_blocks(self, rows: Iterable[RawRow]) -> Iterator[CellBlock]:
        for batch in batched(rows, _BLOCK_ROW_COUNT, strict=False):
            cells = [row.cells if len(row.cells) == self.width else self._resize_row(row) for row in batch]
            columns = [parse_cells(column) for column in zip(*cells, strict=True)]
            yield CellBlock(np.array([row.line_number for row in batch], np.int32), columns)

    def _resize_row(self, row: RawRow) -> list[str]:
        """Add or remove trailing empty cells, unless the cells could then be in the wrong columns."""
        missing_count = self.width - len(row.cells)
        # If a row ends before a numeric column, any of its numbers may have shifted by one column.
        may_be_shifted = self.width - 1 in self.layout.numeric_columns and resembles_number(row.cells[-1])
        is_toss_row = self.has_toss_rows and (self.width > 2 or not self.layout.column_names)
        is_ambiguous = missing_count > 0 and (may_be_shifted or not self.preserves_empty_cells) and not is_toss_row
        if row.width > self.width or is_ambiguous:
            raise InputError(
                f"{self.source_name}, {self.unit} {row.line_number} has {format_count(len(row.cells), 'cell')} "
                f"({quote_items(row.cells)}) where the table has {self.width}."
            )
        return (row.cells + [""] * missing_count)[: self.width]

    def build_table(self, blocks: list[CellBlock]) -> Table:
        """Concatenate `blocks`, and empty their column lists so that each chunk is freed once it is copied."""
        if not blocks:
            raise InputError(f"{self.source_name} has a header ({quote_items(self.layout.column_names)}) but no data.")
        line_numbers = np.concatenate([block.line_numbers for block in blocks])
        cells = [concatenate_cells([block.columns.pop(0) for block in blocks]) for _ in range(self.width)]
        columns = build_columns(self.layout.column_names or [""] * self.width, cells)
        columns = [column for column in columns if column.name or not column.cells.missing_mask.all()] or columns
        notes = [
            f"{self.unit.capitalize()} {row.line_number} ({quote_text(' '.join(filter(None, row.cells)))}) "
            "is skipped as a title."
            for row in self.layout.title_rows
        ]
        return Table(self.source_name, columns, line_numbers, self.unit, notes)


def parse_transposed_table(source_name: str, unit: PositionUnit, rows: list[RawRow], hints: ReadHints) -> Table | None:
    """Read a single row of values, optionally after or below a name, as one column. Return None for other layouts."""
    if not rows or not hints.is_single_column:
        return None
    if any(row.nonempty_count > 1 or resembles_number(row.get_cell(0)) for row in rows[:-1]):
        return None
    cells, name = rows[-1].cells[: rows[-1].width], rows[-2].get_cell(0) if len(rows) > 1 else ""

    def is_value(cell: str) -> bool:
        return resembles_number(cell) or (hints.expects_tosses and infer_notation([cell]) is not None)

    is_heads_and_trials = hints.expects_tosses and len(cells) == 2 and cells[0].isdecimal()
    if len(cells) < 2 or is_heads_and_trials or not is_value(cells[-1]) or is_value(name):
        return None
    if not name and not is_value(cells[0]) and len(cells) > 2 and parse_cells(cells[:1]).has_text:
        name, *cells = cells
    return Table(source_name, [Column(name, 1, parse_cells(cells))], np.full(len(cells), rows[-1].line_number), unit)


def parse_grid(source_name: str, rows: Iterable[RawRow], hints: ReadHints) -> Table:
    """Build a table from the rows of a worksheet or a nested list."""
    nonblank_rows = (row for row in rows if any(row.cells))
    preview_rows = list(islice(nonblank_rows, PREVIEW_ROW_COUNT))
    if (table := parse_transposed_table(source_name, PositionUnit.ROW, preview_rows, hints)) is not None:
        return table
    parser = GridParser.from_preview(source_name, PositionUnit.ROW, preview_rows, hints)
    data_rows = chain(preview_rows[parser.layout.first_data_index :], nonblank_rows)
    return parser.build_table(list(parser.parse_blocks(data_rows)))
