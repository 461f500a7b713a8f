"""The user's data after reading and validation."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from workbench.data.column_kinds import ColumnKinds
from workbench.data.rows import Rows, merge_duplicate_rows
from workbench.utils.typing import Array, Arrays

Levels = tuple[tuple[str, ...], ...]  # the distinct responses of each categorical item


@dataclass(frozen=True, eq=False)
class Dataset:
    """The complete rows in input order. Methods fit `rows`."""

    columns: Arrays  # by the model's keys; float64, finite
    kinds: ColumnKinds
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the source's column names for each key
    counts: Array | None = None  # float64, from --count; zero is allowed
    line_numbers: Array | None = None  # each row's position in the source, from 1; None means 1, 2, 3, ...
    levels: Levels = ()
    labels: Array | None = None  # int64 indices into `label_names`, or MISSING_CODE
    label_names: tuple[str, ...] = ()
    dropped_line_numbers: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # rows with an empty or NA cell
    source_name: str = "data"
    notes: tuple[str, ...] = ()  # the reader's decisions, which are reported to the user
    index: Any = None  # the pandas index of the source, with a label for each line number

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @cached_property
    def rows(self) -> Rows:
        """The distinct rows with a nonzero count, sorted."""
        rows = merge_duplicate_rows(self.columns, self.counts)
        return rows if self.counts is None else rows.reweight(rows.counts)

    @property
    def unmerged_rows(self) -> Rows:
        return Rows(self.columns, np.ones(len(self)) if self.counts is None else self.counts)

    @property
    def dropped_row_count(self) -> int:
        return len(self.dropped_line_numbers)

    @property
    def checksum(self) -> str:
        """The SHA-256 of the merged rows, which depends on neither the file format nor the row order."""
        digest = hashlib.sha256()
        for array in (*self.rows.columns.values(), self.rows.counts):
            digest.update(np.ascontiguousarray(array, dtype="<f8").data)
        return digest.hexdigest()

    def with_rows(self, rows: Rows) -> Dataset:
        """Return a data set of `rows` with the same kinds, names and levels."""
        return Dataset(rows.columns, self.kinds, self.names, rows.counts, levels=self.levels)


def is_positional_name(name: str) -> bool:
    """Return whether the reader generated `name` for columns without a header. Saved runs hold only the name."""
    return re.fullmatch(r"column \d+( to column \d+)?", name) is not None
