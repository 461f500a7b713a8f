"""Write columns as CSV, with numbers at full precision and text escaped against spreadsheet formulas."""

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np

from workbench.utils.escaping import escape_formula
from workbench.utils.typing import Array

MAX_ROWS_WITHOUT_POLARS = 10_000  # up to this size, formatting in Python is faster than importing Polars
CHUNK_ROW_COUNT = 50_000  # bounds the memory of the formatted cells

Values = Array | Sequence[Any]


@dataclass(frozen=True)
class CategoricalColumn:
    """A column whose row `i` is `categories[codes[i]]`. Each category is formatted only once."""

    categories: Values
    codes: Array

    def __len__(self) -> int:
        return len(self.codes)


Column = Values | CategoricalColumn
ValueFormatter = Callable[[Values], list[str]]


def write_csv(
    file: IO[bytes],
    header: Sequence[str] | None,
    columns: Sequence[Column],
    *,
    infinity: str = "inf",
    escape_numeric_text: bool = True,
    allow_polars: bool = False,
) -> None:
    """Write `header`, unless it is None, and the rows of `columns` as UTF-8. None, NaN and masked values are empty.

    With `escape_numeric_text` false, a text cell such as "-1" gets no apostrophe. With `allow_polars`, Polars writes
    large tables. It ignores `infinity`, and writes 1e-7 where Python writes 1e-07.
    """
    # A blank line is not a row to most readers, so the empty cell of a single column is quoted.
    empty_cell = '""' if len(columns) == 1 else ""
    format_values = partial(_format_values, infinity, escape_numeric_text, empty_cell)
    if header is not None:
        file.write(f"{','.join(_format_values(infinity, True, empty_cell, header))}\n".encode())
    row_count = len(columns[0]) if columns else 0
    if allow_polars and row_count > MAX_ROWS_WITHOUT_POLARS and not empty_cell:
        _write_with_polars(file, columns, format_values)
        return
    chunk_formatters = [_create_chunk_formatter(column, format_values) for column in columns]
    for start in range(0, row_count, CHUNK_ROW_COUNT):
        cells = [format_chunk(slice(start, start + CHUNK_ROW_COUNT)) for format_chunk in chunk_formatters]
        file.write(("\n".join(map(",".join, zip(*cells, strict=True))) + "\n").encode())


def format_csv(header: Sequence[str] | None, columns: Sequence[Column], **options: Any) -> bytes:
    """Return the bytes that `write_csv` writes with these `options`."""
    write_csv(buffer := io.BytesIO(), header, columns, **options)
    return buffer.getvalue()


def _create_chunk_formatter(column: Column, format_values: ValueFormatter) -> Callable[[slice], list[str]]:
    if not isinstance(column, CategoricalColumn):
        return lambda rows: format_values(column[rows])
    categories = np.array(format_values(column.categories), dtype=object)
    return lambda rows: categories[column.codes[rows]].tolist()


def _write_with_polars(file: IO[bytes], columns: Sequence[Column], format_values: ValueFormatter) -> None:
    import polars as pl

    def to_series(column: Column) -> pl.Series:
        if isinstance(column, CategoricalColumn):
            return to_series(column.categories).gather(column.codes)
        if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
            series = pl.Series(np.ma.getdata(column), nan_to_null=True)
            return series.scatter(np.flatnonzero(np.ma.getmask(column)), None) if np.ma.is_masked(column) else series
        return pl.Series(format_values(column), dtype=pl.String)

    frame = pl.DataFrame({str(index): to_series(column) for index, column in enumerate(columns)})
    frame.write_csv(file, include_header=False, quote_style="never")


def _format_values(infinity: str, escape_numeric_text: bool, empty_cell: str, values: Values) -> list[str]:
    def format_value(value: Any) -> str:
        if isinstance(value, str):
            text = value if not escape_numeric_text and re.fullmatch("[-+]?[0-9.]*", value) else escape_formula(value)
        elif isinstance(value, float) and not math.isfinite(value):
            text = "" if math.isnan(value) else "-" * int(value < 0) + infinity
        else:
            text = "" if value is None else str(value)
        return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text or empty_cell

    if not isinstance(values, np.ndarray):
        return list(map(format_value, values))
    items = values.tolist()
    if values.dtype.kind not in "iuf":
        return list(map(format_value, items))
    cells = list(map(repr, items))
    for index in np.flatnonzero(~np.ma.filled(np.isfinite(values), False)).tolist():
        cells[index] = format_value(items[index])
    return cells
