"""Pad rows to a common length with counts of 0, so that one tape or one array operation serves them all."""

from collections.abc import Sequence

import numpy as np

from workbench.data.rows import Rows
from workbench.utils.indexing import pad_indices


def pad_rows(rows: Rows, row_count: int, start: int = 0) -> Rows:
    """Return `row_count` rows from index `start`. Positions past the end repeat the last row with a count of 0."""
    if start + row_count <= len(rows):
        return rows.take(slice(start, start + row_count))
    counts = np.zeros(row_count)
    counts[: len(rows) - start] = rows.counts[start:]
    return rows.take(pad_indices(start, row_count, len(rows)), counts)


def stack_rows(datasets: Sequence[Rows], row_count: int | None = None) -> Rows:
    """Stack padded data sets into arrays of shape [datasets, row_count, ...]. The default is the longest length."""
    lengths = np.array([len(rows) for rows in datasets])[:, None]
    positions = np.arange(row_count or lengths.max())
    indices = lengths.cumsum(0) - lengths + np.minimum(positions, lengths - 1)
    columns = {name: np.concatenate([rows.columns[name] for rows in datasets])[indices] for name in datasets[0].columns}
    return Rows(columns, np.concatenate([rows.counts for rows in datasets])[indices] * (positions < lengths))


def round_up_block_size(row_count: int, max_block_size: int) -> int:
    """Return the size of equal blocks that cover `row_count` rows, rounded up to one of 8 sizes for each octave."""
    block_count = -(-row_count // max_block_size)
    block_size = -(-row_count // block_count)
    step = max(1 if block_size == 1 else 8, 1 << max(0, block_size.bit_length() - 4))
    return -(-block_size // step) * step
