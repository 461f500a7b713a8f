"""Read CSV, TSV and plain text. The `csv` module defines the result, and Polars replaces it on large regular blocks."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from workbench.data.cells import parse_polars_cells
from workbench.data.errors import EmptyDataError
from workbench.data.parsing.delimiter import NO_DELIMITER, WHITESPACE_DELIMITER, infer_delimiter
from workbench.data.parsing.header import PREVIEW_ROW_COUNT, RawRow
from workbench.data.parsing.numbers import resembles_number
from workbench.data.sources.grid import CellBlock, GridParser, parse_transposed_table
from workbench.data.table import PositionUnit, ReadHints, Table
from workbench.errors import InputError

BLOCK_CHARACTER_COUNT = 1_000_000
MIN_POLARS_CHARACTER_COUNT = 400_000  # for a shorter text, importing Polars takes longer than it saves
_LINE_PATTERN = re.compile(r"[^\n]*\n")
_DELIMITER_DECLARATION_PATTERN = re.compile(r'"?sep=(.)"?\n')  # an Excel convention


def read_text_table(source_name: str, text: str, hints: ReadHints) -> Table:
    """Parse `text`, in which every line ends with one line feed."""
    if declaration := _DELIMITER_DECLARATION_PATTERN.match(text):
        text = text[declaration.end() - 1 :]
    lines = list(islice((line[:-1] for line in _iterate_lines(text) if line.strip(" \t\n,;")), PREVIEW_ROW_COUNT))
    if not lines:
        raise EmptyDataError(f"{source_name} is empty.")
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))  # a toss sequence is one long cell
    delimiter = declaration[1] if declaration else infer_delimiter(source_name, lines, hints)
    preview_rows = list(islice(_parse_rows(source_name, _iterate_lines(text), delimiter, 0), PREVIEW_ROW_COUNT))
    if (table := parse_transposed_table(source_name, PositionUnit.LINE, preview_rows, hints)) is not None:
        return table
    # R quotes its row names. In a comma-separated file, an unquoted extra cell more likely comes from a decimal comma.
    allows_row_names = lines[-1].startswith('"') or (delimiter != "," and _has_row_numbers(preview_rows))
    parser = GridParser.from_preview(source_name, PositionUnit.LINE, preview_rows, hints, allows_row_names)
    data_rows = preview_rows[parser.layout.first_data_index :]
    has_decimal_commas = delimiter != "," and any(re.search(r"\d,\d", cell) for row in data_rows for cell in row.cells)
    parser = replace(parser, preserves_empty_cells=delimiter != WHITESPACE_DELIMITER)
    blocks = list(_parse_blocks(parser, text, delimiter, data_rows[0].line_number - 1)) if data_rows else []
    return replace(parser.build_table(blocks), may_use_decimal_comma=delimiter == ";" or has_decimal_commas)


def _iterate_lines(text: str) -> Iterator[str]:
    return (match[0] for match in _LINE_PATTERN.finditer(text))


def _has_row_numbers(rows: list[RawRow]) -> bool:
    """Return whether the numeric cells of the first column are increasing integers from 0 or 1."""
    cells = [row.get_cell(0) for row in rows if resembles_number(row.get_cell(0))]
    are_integers = len(cells) > 1 and all(map(str.isdecimal, cells))
    return are_integers and cells[0] in ("0", "1") and all(low < high for low, high in pairwise(map(float, cells)))


def _parse_rows(source_name: str, lines: Iterator[str], delimiter: str, line_offset: int) -> Iterator[RawRow]:
    """Yield the nonblank rows. `line_offset` is the number of lines that precede `lines`."""
    if delimiter == WHITESPACE_DELIMITER:
        lines = (re.sub(r"^#\s+", "#", line.strip().replace("\t", " ")) for line in lines)
    current_line = ""

    def track_lines() -> Iterator[str]:
        nonlocal current_line
        for line in lines:
            current_line = line
            yield line.rstrip(" \n") + "\n"

    reader = csv.reader(track_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = line_offset + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and not (delimiter == NO_DELIMITER and not cells[0].strip(",;")):
                yield RawRow(line_number, cells, delimiter != WHITESPACE_DELIMITER and f"{delimiter} " in current_line)
            elif current_line.strip() == '""':  # an empty cell in a table of one column
                yield RawRow(line_number, ["NA"])
            line_number = line_offset + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source_name}, line {line_number}: a quotation mark is unmatched or misplaced ({error})."
        ) from None


def _parse_blocks(parser: GridParser, text: str, delimiter: str, line_offset: int) -> Iterator[CellBlock]:
    """Parse `text` after its first `line_offset` lines."""
    start = sum(map(len, islice(_iterate_lines(text), line_offset)))
    uses_polars = len(text) >= MIN_POLARS_CHARACTER_COUNT
    while start < len(text):
        end = text.find("\n", start + BLOCK_CHARACTER_COUNT) + 1 or len(text)
        if text.count('"', start, end) % 2:  # the boundary may be inside a quoted cell
            end = len(text)
        chunk = text[start:end]
        line_count = chunk.count("\n")
        if uses_polars and (block := _parse_with_polars(parser, chunk, delimiter, line_offset, line_count)):
            yield block
        else:
            yield from parser.parse_blocks(_parse_rows(parser.source_name, io.StringIO(chunk), delimiter, line_offset))
        start, line_offset = end, line_offset + line_count


def _parse_with_polars(
    parser: GridParser, chunk: str, delimiter: str, line_offset: int, line_count: int
) -> CellBlock | None:
    """Return None unless every line of `chunk` is blank or one complete row."""
    import polars as pl

    is_whitespace = delimiter == WHITESPACE_DELIMITER
    has_irregular_quotes = (parser.width == 1 and '""' in chunk) or ' "' in chunk
    if not delimiter.isascii() or has_irregular_quotes or (is_whitespace and "\t" in chunk):
        return None
    schema = {str(index): pl.String for index in range(parser.width)}
    try:
        frame = pl.read_csv(chunk.encode(), has_header=False, separator=delimiter, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    is_nonblank = frame.select(pl.any_horizontal(pl.all().str.strip_chars().fill_null("") != "")).to_series()
    rows = frame.filter(is_nonblank)
    if len(frame) != line_count or (is_whitespace and rows.null_count().sum_horizontal().item()):
        return None
    if rows[:, -1].has_nulls() and chunk.count(delimiter) != line_count * (parser.width - 1):
        return None
    line_numbers = (line_offset + 1 + np.flatnonzero(is_nonblank.to_numpy())).astype(np.int32)
    return CellBlock(line_numbers, list(map(parse_polars_cells, rows)))
