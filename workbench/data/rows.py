"""Distinct rows with their counts: the only form of the data that a method receives."""

from dataclasses import dataclass

import numpy as np

from workbench.utils.typing import Array, Arrays


@dataclass(frozen=True, eq=False)
class Rows:
    columns: Arrays  # float64, each [rows] or [rows, width]
    counts: Array  # float64 [rows]; the number of observations that each row represents

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def total(self) -> float:
        """The number of observations."""
        return float(self.counts.sum())

    def take(self, index: Array | slice, counts: Array | None = None) -> Rows:
        """Return the rows at `index`, with `counts` in place of their own counts unless it is None."""
        columns = {name: column[index] for name, column in self.columns.items()}
        return Rows(columns, self.counts[index] if counts is None else counts)

    def reweight(self, counts: Array) -> Rows:
        """Replace the counts, and drop the rows whose new count is 0."""
        indices = np.flatnonzero(counts)
        return self.take(indices, counts[indices].astype(np.float64))

    def to_matrix(self) -> Array:
        """Concatenate all columns into a new array of shape [rows, total width]."""
        return np.column_stack(list(self.columns.values()))

    def get_observation_indices(self, positions: Array | None = None) -> Array:
        """Return the row index of the observations at `positions`, from 0 to `total` − 1. None means all of them."""
        if positions is None:
            return np.repeat(np.arange(len(self)), self.counts.astype(np.int64))
        return np.searchsorted(np.cumsum(self.counts), positions, side="right")


def merge_duplicate_rows(columns: Arrays, counts: Array | None = None) -> Rows:
    """Return the distinct rows in sorted order, so that neither row order nor `--count` can change a result."""
    sort_keys = [key for column in columns.values() for key in column.reshape(len(column), -1).T]
    if len(sort_keys) == 1 and counts is None:
        values, merged_counts = np.unique(sort_keys[0], return_counts=True)
        ((name, column),) = columns.items()
        # Adding zero turns -0.0 into 0.0. Otherwise row order would decide which of the two represents both.
        return Rows({name: values.reshape(-1, *column.shape[1:]) + 0.0}, merged_counts.astype(np.float64))
    ranks, rank_count = _compute_lexicographic_ranks(sort_keys)
    row_indices = np.full(rank_count, -1)
    row_indices[ranks] = np.arange(len(ranks))
    is_used = row_indices >= 0
    merged_counts = np.bincount(ranks, counts, rank_count)[is_used].astype(np.float64)
    return Rows({name: column[row_indices[is_used]] + 0.0 for name, column in columns.items()}, merged_counts)


def _compute_lexicographic_ranks(sort_keys: list[Array]) -> tuple[Array, int]:
    """Return integers that order the rows and are equal only for equal rows, and their exclusive upper bound."""
    row_count = len(sort_keys[0])
    ranks, rank_count = np.zeros(row_count, np.int64), 1
    for key in sort_keys:
        minimum, maximum = float(key.min()), float(key.max())
        if maximum - minimum < row_count and (key == np.floor(key)).all():  # integers in a small range need no sort
            codes, code_count = (key - minimum).astype(np.int64), int(maximum - minimum) + 1
        else:
            values, codes = np.unique(key, return_inverse=True)
            code_count = len(values)
        ranks *= code_count
        ranks += codes
        rank_count *= code_count
        if rank_count >= row_count:
            values, ranks = np.unique(ranks, return_inverse=True)
            rank_count = len(values)
            if rank_count == row_count:  # all rows already differ, so later columns cannot change the order
                break
    return ranks, rank_count
