"""Data with rows that the program masks, without which a step that ignores the mask would pass."""

from dataclasses import replace

import numpy as np

from workbench.data.dataset import Dataset
from workbench.data.rows import Rows
from workbench.inference.problem import Problem

# The usual codes for a missing value, and values beyond any threshold. Smaller magnitudes come first.
CANDIDATE_VALUES = np.array(
    sorted({sign * (10**power - offset) for power in range(10) for offset in (0, 1) for sign in (-1, 1)}, key=abs),
    dtype=np.float64,
)
MASKED_ROW_STRIDE = 5


def has_weighted_rows(problem: Problem) -> bool:
    """Return whether the program masks or scales any row."""
    return bool((problem.program.compute_row_weights(problem.dataset.rows) != 1).any())


def insert_masked_rows(problem: Problem) -> Dataset | None:
    """Return the data set with a masked value in some rows, or None if the program masks no candidate value."""
    dataset, program = problem.dataset, problem.program
    for key, column in dataset.columns.items():
        rows = dataset.unmerged_rows.take(np.zeros(len(CANDIDATE_VALUES), dtype=np.int64))
        candidates = np.broadcast_to(CANDIDATE_VALUES, rows.columns[key].T.shape).T
        try:
            is_masked = program.compute_row_weights(Rows({**rows.columns, key: candidates}, rows.counts)) == 0
        except ValueError:  # the column is an index or a scale
            continue
        if not dataset.kinds[key].is_observed and np.isin(column, (0, 1)).all():  # an indicator has no other values
            is_masked &= np.isin(CANDIDATE_VALUES, (0, 1))
        if is_masked.any():
            column = column.astype(np.float64)
            column[::MASKED_ROW_STRIDE] = CANDIDATE_VALUES[is_masked.argmax()]
            return replace(dataset, columns={**dataset.columns, key: column})
    return None
