"""The common form of every source before columns are selected."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from workbench.data.cells import Cells
from workbench.errors import InputError
from workbench.utils.limits import MAX_COLUMNS
from workbench.utils.text import format_list
from workbench.utils.typing import Array

MAX_TABLE_COLUMNS = 200 * MAX_COLUMNS  # a source may hold many more columns than a model uses
MAX_QUOTED_LENGTH = 60
MAX_LISTED_ITEMS = 13
_FREQUENCY_NAME_PATTERN = re.compile(
    r"n|f|_?counts?_?|count of .*|count\(.*|_?freq[._]?|frequenc(y|ies)|proportion"
    r"|anzahl|häufigkeit|effectifs?|frecuencia|频数|人数|度数|частота"
)


@dataclass(frozen=True)
class ReadHints:
    """What the model and the options imply about the source. It resolves layouts that have two interpretations."""

    expects_tosses: bool
    allows_fractions: bool  # some column may hold non-integers
    is_single_column: bool  # a flat list of values is sufficient
    column_names: tuple[str, ...]  # the columns that the options name
    model_keys: tuple[str, ...]  # the model's normalized keys, except single letters
    missing_texts: frozenset[str] = frozenset()  # the case-folded codes of --missing that are not numbers
    encoding: str | None = None
    decimal_mark: str | None = None
    has_header: bool | None = None  # None means that it is inferred


class PositionUnit(StrEnum):
    """What a table's line numbers count. The value is used in messages."""

    LINE = "line"  # of a text file
    ROW = "row"  # of a worksheet or an object in memory


@dataclass(frozen=True, eq=False)
class Column:
    name: str  # empty if the source has no header
    position: int  # from 1; 0 for a column that is not among the source's own
    cells: Cells
    is_index: bool = False  # the source declares it as its index

    @property
    def matrix_name(self) -> str:
        """The name without the index that marks a column of a matrix: X for X[0]."""
        return re.sub(r"\[[0-9]+\]$", "", self.name)

    def __str__(self) -> str:
        return self.name or (f"column {self.position}" if self.position else "index")


@dataclass(eq=False)
class Table:
    source_name: str
    columns: list[Column]
    line_numbers: Array | None = None  # None means 1, 2, 3, ...
    unit: PositionUnit = PositionUnit.ROW
    notes: list[str] = field(default_factory=list)
    decimal_mark: str | None = None  # from --decimal
    may_use_decimal_comma: bool = False  # the delimiter or other cells suggest it, so 1.234 alone is ambiguous
    index: Any = None  # the pandas index of the source

    def __len__(self) -> int:
        return len(self.columns[0].cells) if self.columns else 0

    def format_position(self, row_index: int) -> str:
        return f"{self.unit} {row_index + 1 if self.line_numbers is None else self.line_numbers[row_index]}"

    def format_cell_error(self, column: Column, row_index: int, reason: str) -> str:
        """Return a message with the source, the position, the cell's text and then `reason`."""
        column_label = f", {column}" if len(self.columns) > 1 else ""
        location = f"{self.source_name}, {self.format_position(row_index)}{column_label}"
        return f"{location}: {quote_text(column.cells[row_index])} {reason}."

    def raise_if_invalid(
        self, column: Column, invalid_mask: Array, reason: str, error_type: type[InputError] = InputError
    ) -> None:
        """Raise `error_type` for the first cell of `column` at which `invalid_mask` is true."""
        if invalid_mask.any():
            raise error_type(self.format_cell_error(column, int(invalid_mask.argmax()), reason))


def build_columns(names: Sequence[str], cells: Sequence[Cells]) -> list[Column]:
    return [Column(name, index + 1, cells[index]) for index, name in enumerate(names)]


def validate_column_count(source_name: str, column_count: int) -> None:
    if column_count > MAX_TABLE_COLUMNS:
        raise InputError(f"{source_name} has {column_count:,} columns; the limit is {MAX_TABLE_COLUMNS:,}.")


def normalize_name(name: str) -> str:
    """Remove differences of case, whitespace and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_default_name(name: str) -> bool:
    """Return whether `name` is one that pandas or Polars gives to a column of an array, or is empty."""
    return not name or re.fullmatch(r"(column_)?[0-9]{1,2}", name) is not None


def has_frequency_name(name: str) -> bool:
    return _FREQUENCY_NAME_PATTERN.fullmatch(normalize_name(name)) is not None


def format_missing_hint(text: str) -> str:
    code = "'.'" if text == "." else shlex.quote(text[:MAX_QUOTED_LENGTH])  # a period would end the sentence
    return f"; if it marks a missing value, give --missing={code}"


def quote_text(text: str) -> str:
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[: MAX_QUOTED_LENGTH - 3] + "...")


def quote_items(items: Iterable[object]) -> str:
    return format_list((quote_text(str(item)) for item in items), max_count=MAX_LISTED_ITEMS)
