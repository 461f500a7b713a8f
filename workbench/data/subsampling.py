"""Deterministic weighted subsamples that approximate sums over all rows."""

import numpy as np

from workbench.data.rows import Rows
from workbench.utils.typing import Array

INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


def subsample_stratified(rows: Rows, row_count: int) -> Rows:
    return rows if len(rows) <= row_count else rows.take(*select_stratified(rows, row_count))


def select_stratified(rows: Rows, row_count: int) -> tuple[Array, Array]:
    """Return the index of one row in each of about `row_count` strata of consecutive rows, and the strata's counts.

    Within a stratum, a row is selected in proportion to its count.
    """
    if len(rows) <= row_count:
        return np.arange(len(rows)), rows.counts
    has_unequal_counts = rows.counts.max() > rows.counts.min()
    bounds = _compute_stratum_bounds(rows, row_count, has_unequal_counts)
    counts, stratum_indices = np.add.reduceat(rows.counts, bounds[:-1]), np.arange(len(bounds) - 1)
    if sum(column[0].size for column in rows.columns.values()) == 1:
        quantiles = 0.5 + (stratum_indices % 2 - 0.5) * 1e-6  # the median, with ties broken in alternate directions
    else:
        # The median of rows sorted by several columns is not representative, so use a low-discrepancy sequence.
        quantiles = (0.5 + stratum_indices * INVERSE_GOLDEN_RATIO) % 1
    if has_unequal_counts:
        indices = np.searchsorted(np.cumsum(rows.counts), np.cumsum(counts) - quantiles * counts)
    else:
        indices = bounds[:-1] + (quantiles * np.diff(bounds)).astype(np.int64)
    return np.clip(indices, bounds[:-1], bounds[1:] - 1), counts


def _compute_stratum_bounds(rows: Rows, stratum_count: int, has_unequal_counts: bool) -> Array:
    """Return the first row index of each stratum, followed by `len(rows)`.

    The strata narrow toward both ends. Each column's extremes, and each row with a large count, form a stratum of
    their own, so that outliers keep their true weight.
    """
    bounds = np.rint(len(rows) * np.sin(np.linspace(0, np.pi / 2, stratum_count + 1)) ** 2).astype(np.int64)
    singletons = [
        np.atleast_1d(index) for column in rows.columns.values() for index in (column.argmin(0), column.argmax(0))
    ]
    if has_unequal_counts:
        singletons.append(np.flatnonzero(rows.counts > 4 * rows.total / stratum_count))
    return np.unique(np.concatenate([bounds, *singletons, *(index + 1 for index in singletons)]))


def sort_by_mahalanobis_distance(rows: Rows) -> Rows:
    """Sort by increasing distance from the mean. A stratified subsample in this order keeps a small outlying group."""
    matrix = rows.to_matrix()
    matrix -= matrix.mean(0)
    matrix /= np.maximum(np.sqrt(np.einsum("ij,ij->j", matrix, matrix)), 1e-300)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    whitened = matrix @ (eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-9)))
    return rows.take(np.argsort(np.einsum("ij,ij->i", whitened, whitened)))
