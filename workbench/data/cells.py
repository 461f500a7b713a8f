"""The cells of one column: plain numbers as floats, and everything else as text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from workbench.utils.typing import Array

if TYPE_CHECKING:
    import polars as pl

SAMPLE_SIZE = 200  # the cells from which a column's content is inferred
# Digits with a leading zero, or more digits than a float can hold, may be a toss sequence and therefore stay text.
# So does 2e-04, which is a fraction but no evidence of a decimal point.
PLAIN_NUMBER_PATTERN = re.compile(
    r"[+-]?(?:(?:0|[1-9][0-9]{0,14})(?:[eE]\+?[0-9]+)?|(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
)
_DECIMAL_COMMA_PATTERN = re.compile(r"[+-]?[0-9]+,(?![0-9]{3}$)[0-9]*[1-9][0-9]*")
_GROUPED_PATTERN = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")  # the point may separate thousands
_MISSING_MARKERS = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>"})
_TEXT_DTYPE = np.dtypes.StringDType()


@dataclass(frozen=True, eq=False)
class Cells:
    numbers: Array  # float64 [rows]; NaN where the cell is missing or text
    text_indices: Array | None = None  # int32 [rows], an index into `texts` or -1; None if no cell is text
    texts: Array = field(default_factory=lambda: np.empty(0, _TEXT_DTYPE))  # may hold duplicates
    grouped_mask: Array | None = None  # true for a number written like 1.234; None if there is none

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, row_index: int | np.integer) -> str:
        if self.text_indices is not None and self.text_indices[row_index] >= 0:
            return self.texts[self.text_indices[row_index]]
        if self.grouped_mask is not None and self.grouped_mask[row_index]:
            return f"{self.numbers[row_index]:.3f}"
        return format_cell(self.numbers[row_index])

    @property
    def has_text(self) -> bool:
        return self.text_indices is not None

    @property
    def has_fractions(self) -> bool:
        if any(map(_DECIMAL_COMMA_PATTERN.fullmatch, self.texts[:SAMPLE_SIZE])):
            return True
        return any((part > np.floor(part)).any() for part in (self.numbers[:SAMPLE_SIZE], self.numbers))

    @property
    def missing_mask(self) -> Array:
        is_nan = np.isnan(self.numbers)
        return is_nan if self.text_indices is None else is_nan & (self.text_indices < 0)

    def take(self, row_indices: Array) -> Cells:
        text_indices = None if self.text_indices is None else self.text_indices[row_indices]
        grouped_mask = None if self.grouped_mask is None else self.grouped_mask[row_indices]
        return Cells(self.numbers[row_indices], text_indices, self.texts, grouped_mask)

    def erase(self, mask: Array) -> Cells:
        """Return a copy in which the cells at `mask` are missing, without the texts that only they held."""
        numbers = np.where(mask, np.nan, self.numbers)
        grouped_mask = None if self.grouped_mask is None else self.grouped_mask & ~mask
        if self.text_indices is None or not (is_text := (self.text_indices >= 0) & ~mask).any():
            return Cells(numbers, grouped_mask=grouped_mask)
        text_indices = np.full(len(self), -1, np.int32)
        used_indices, text_indices[is_text] = np.unique(self.text_indices[is_text], return_inverse=True)
        return Cells(numbers, text_indices, self.texts[used_indices], grouped_mask)

    def convert_booleans(self) -> Cells:
        """Return a column of True and False as 1 and 0, and any other column unchanged."""
        texts = [text.lower() for text in self.texts[:SAMPLE_SIZE]]
        if self.text_indices is None or len(texts) < len(self.texts) or not set(texts) <= {"true", "false"}:
            return self
        values = np.equal(texts, "true")[self.text_indices]
        return Cells(np.where(self.text_indices < 0, self.numbers, values))

    @cached_property
    def sample(self) -> list[str]:
        """At most SAMPLE_SIZE nonmissing cells, evenly spaced over the column."""
        row_indices = np.flatnonzero(~self.missing_mask)
        return [self[row_index] for row_index in row_indices[:: len(row_indices) // SAMPLE_SIZE + 1].tolist()]

    def factorize(self) -> tuple[list[str], Array]:
        """Return the strings in use, possibly with duplicates, and each row's index into them, or -1 if missing."""
        is_number = ~np.isnan(self.numbers)
        values = np.unique(self.numbers[is_number])
        indices = np.full(len(self), -1, np.int32) if self.text_indices is None else self.text_indices.copy()
        indices[is_number] = len(self.texts) + np.searchsorted(values, self.numbers[is_number])
        return [*self.texts.tolist(), *map(format_cell, values.tolist())], indices

    def to_codes(self) -> Array:
        """Return integers that are equal only for equal cells."""
        codes = np.unique(self.numbers, return_inverse=True)[1]
        if self.text_indices is None:
            return codes
        text_codes = len(self) + np.unique(self.texts, return_inverse=True)[1]
        return np.where(self.text_indices < 0, codes, text_codes[self.text_indices])


def format_cell(value: object) -> str:
    """Return a value as stripped text. None and NaN give the empty string."""
    if isinstance(value, float | np.floating):
        return "" if value != value else repr(float(value) + 0.0).removesuffix(".0")
    return "" if value is None else str(value).strip()


def format_typed_cell(value: object) -> str:
    """Apply `format_cell` before parsing. A float gets a fourth decimal, so its point cannot separate thousands."""
    text = format_cell(value)
    return f"{text}0" if isinstance(value, float | np.floating) and _GROUPED_PATTERN.fullmatch(text) else text


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING_MARKERS


def parse_cells(strings: Iterable[str]) -> Cells:
    """Parse stripped strings."""
    numbers, text_indices, grouped_flags = [], [], []
    texts: dict[str, int] = {}
    for text in strings:
        is_plain = PLAIN_NUMBER_PATTERN.fullmatch(text)
        numbers.append(float(text) if is_plain else np.nan)
        text_indices.append(-1 if is_plain or is_missing(text) else texts.setdefault(text, len(texts)))
        grouped_flags.append(text[-4:-3] == "." and _GROUPED_PATTERN.fullmatch(text) is not None)
    return Cells(
        np.array(numbers),
        np.array(text_indices, np.int32) if texts else None,
        np.array(list(texts), _TEXT_DTYPE),
        np.array(grouped_flags) if any(grouped_flags) else None,
    )


def parse_polars_cells(series: pl.Series) -> Cells:
    """Apply `parse_cells` to a Polars series of strings, without creating a Python object for each cell."""
    import polars as pl

    series = series.fill_null("").str.strip_chars()
    is_plain = series.str.contains(f"^(?:{PLAIN_NUMBER_PATTERN.pattern})$")
    numbers = np.where(is_plain.to_numpy(), series.cast(pl.Float64, strict=False).to_numpy(), np.nan)
    grouped_mask = None
    # One certain decimal point settles the whole column.
    if not any(map(_has_decimal_point, series.head(10))) and series.str.contains(".", literal=True).any():
        is_grouped = series.str.contains(f"^(?:{_GROUPED_PATTERN.pattern})$")
        grouped_mask = is_grouped.to_numpy() if is_grouped.any() else None
    texts = series.filter(~is_plain).unique(maintain_order=True)
    texts = texts.filter(~texts.str.to_lowercase().is_in(list(_MISSING_MARKERS)))
    if texts.is_empty():
        return Cells(numbers, grouped_mask=grouped_mask)
    text_indices = series.replace_strict(texts, pl.Series(np.arange(len(texts), dtype=np.int32)), default=-1)
    return Cells(
        numbers, text_indices.to_numpy().astype(np.int32), np.array(texts.to_list(), _TEXT_DTYPE), grouped_mask
    )


def _has_decimal_point(text: str) -> bool:
    return bool(PLAIN_NUMBER_PATTERN.fullmatch(text) and float(text) % 1 > 0 and not _GROUPED_PATTERN.fullmatch(text))


def concatenate_cells(chunks: Sequence[Cells]) -> Cells:
    numbers, grouped_mask = np.concatenate([chunk.numbers for chunk in chunks]), None
    if any(chunk.grouped_mask is not None for chunk in chunks):
        masks = (np.zeros(len(chunk), bool) if chunk.grouped_mask is None else chunk.grouped_mask for chunk in chunks)
        grouped_mask = np.concatenate(list(masks))
    if not any(chunk.has_text for chunk in chunks):
        return Cells(numbers, grouped_mask=grouped_mask)
    text_indices, offset = [], 0
    for chunk in chunks:
        indices = np.full(len(chunk), -1, np.int32) if chunk.text_indices is None else chunk.text_indices
        text_indices.append(np.where(indices < 0, indices, indices + offset))
        offset += len(chunk.texts)
    return Cells(numbers, np.concatenate(text_indices), np.concatenate([chunk.texts for chunk in chunks]), grouped_mask)
