"""Read one worksheet of an xlsx workbook."""

import io
import re
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from workbench.data.cells import format_typed_cell
from workbench.data.parsing.header import RawRow
from workbench.data.parsing.numbers import is_quantity
from workbench.data.parsing.tosses import infer_notation
from workbench.data.sources.grid import parse_grid
from workbench.data.table import ReadHints, Table, quote_items
from workbench.errors import InputError
from workbench.utils.limits import MAX_FILE_BYTES

_FEATURE_PATTERNS = {
    "merge": re.compile(rb"mergeCell "),
    "formula": re.compile(rb"</(?:\w+:)?f>"),
    "uncalculated": re.compile(rb'fullCalcOnLoad="(?:1|true)"'),
}


class _Sheet(NamedTuple):
    rows: list[RawRow]  # nonblank, with merged cells filled down
    unsaved_formula_cell: str | None  # the first formula without a saved value, such as "B2"


def read_workbook_table(source_name: str, content: bytes, sheet_name: str | None, hints: ReadHints) -> Table:
    """Read the sheet `sheet_name`. None selects the only visible sheet that holds a table."""
    sheets = _load_sheets(source_name, content, sheet_name)
    titles = [title for title, sheet in sheets.items() if any(sheet)]
    titles = [
        title for title in titles if sheets[title].unsaved_formula_cell or not _is_prose(sheets[title].rows)
    ] or titles
    if len(titles) > 1:
        raise InputError(
            f"{source_name} has several sheets ({quote_items(titles)}); choose one as {source_name}#{titles[0]}."
        )
    rows, unsaved_formula_cell = sheets[titles[0]] if titles else _Sheet([], None)
    if unsaved_formula_cell:
        raise InputError(
            f"{source_name}: the formula in cell {unsaved_formula_cell} has no saved value. Open the workbook in a "
            "spreadsheet program, recalculate it and save it."
        )
    # A table may start in any column. Worksheet rows are never ragged: the cells after a row's end are empty.
    start = min((next(index for index, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    stop = max((row.width for row in rows), default=0)
    cropped_rows = (RawRow(row.line_number, list(map(row.get_cell, range(start, stop)))) for row in rows)
    table = parse_grid(source_name, cropped_rows, hints)
    if len(sheets) > 1:
        table.notes.insert(0, f"Read the sheet {titles[0]!r}, since the others hold no table.")
    return table


def _load_sheets(source_name: str, content: bytes, sheet_name: str | None) -> dict[str, _Sheet]:
    """Return the sheet `sheet_name`, or every visible sheet, by title."""
    import zipfile

    import openpyxl

    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise InputError(f"{source_name} unpacks to more than the limit of {MAX_FILE_BYTES / 1024**3:g} GB.")
        # Merged ranges need openpyxl's slower mode, and formulas a second pass, so the XML is searched for them first.
        parts = (archive.read(name) for name in archive.namelist() if name.endswith(".xml"))
        features = {feature for part in parts for feature, pattern in _FEATURE_PATTERNS.items() if pattern.search(part)}
        with warnings.catch_warnings(action="ignore"):  # they concern styles and extensions, never values
            workbook = openpyxl.load_workbook(io.BytesIO(content), read_only="merge" not in features, data_only=True)
            formulas = openpyxl.load_workbook(io.BytesIO(content), read_only=True) if "formula" in features else None
            sheets = {
                sheet.title: _read_sheet(sheet, formulas and formulas[sheet.title], "uncalculated" in features)
                for sheet in workbook.worksheets
                if sheet.title == sheet_name or (sheet_name is None and sheet.sheet_state == "visible")
            }
    except InputError:
        raise
    except Exception as error:  # openpyxl propagates whatever its zip and XML parsers raise
        raise InputError(f"{source_name} is not a readable xlsx workbook ({error}); save it as xlsx or CSV.") from error
    if sheet_name is not None and not sheets:
        raise InputError(
            f"{source_name} has no sheet {sheet_name!r}; its sheets are {quote_items(workbook.sheetnames)}."
        )
    return sheets


def _read_sheet(sheet: Any, formula_sheet: Any, may_be_uncalculated: bool) -> _Sheet:
    """`formula_sheet` is the same sheet with formulas in place of their values, or None if there are no formulas."""
    formulas = {
        (cell.row, cell.column): cell for row in _iterate_rows(formula_sheet) for cell in row if cell.data_type == "f"
    }
    rows, formula_values = {}, {}
    for number, cells in enumerate(_iterate_rows(sheet), 1):
        if any(texts := [format_typed_cell(cell.value) for cell in cells]):
            rows[number] = texts
        for index, cell in enumerate(cells if formulas else (), 1):
            if (number, index) in formulas:  # the type "str" marks a saved text, which may be empty
                formula_values[number, index] = "" if cell.data_type == "str" else cell.value
    for cell_range in sheet.merged_cells.ranges if hasattr(sheet, "merged_cells") else ():
        index = cell_range.min_col - 1
        for number in range(cell_range.min_row + 1, cell_range.max_row + 1) if cell_range.min_row in rows else ():
            if number in rows:
                rows[number][index] = rows[cell_range.min_row][index]
    # XlsxWriter saves 0 for every formula, and asks for a recalculation on opening.
    has_placeholders = may_be_uncalculated and all(value == 0 for value in formula_values.values())
    unsaved = (cell for key, cell in formulas.items() if has_placeholders or formula_values.get(key) is None)
    return _Sheet([RawRow(*item) for item in rows.items()], next((cell.coordinate for cell in unsaved), None))


def _iterate_rows(sheet: Any) -> Iterable[tuple[Any, ...]]:
    if hasattr(sheet, "reset_dimensions"):
        sheet.reset_dimensions()  # some writers declare too small a range
    return () if sheet is None else sheet.iter_rows(min_row=1, min_col=1)


def _is_prose(rows: list[RawRow]) -> bool:
    """Return whether each row is one distinct cell that is neither a number nor a toss sequence."""
    cells = [cell for row in rows for cell in row.cells if cell]
    return len(rows) == len(cells) == len(set(cells)) and not any(map(is_quantity, cells)) and not infer_notation(cells)
