"""Partition rows into groups that are separated by nearly empty space, from the order statistics of projections."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from workbench.utils.typing import Array

MAX_GROUP_COUNT = 64
MIN_WINDOW_ROW_COUNT = 4
# A window's core is 3 times as wide as the window. Its shell extends the core to SHELL_RATIO times its own width.
CORE_RADIUS = 1.5
SHELL_RATIO = 3
MAX_SHELL_FRACTION = 0.45  # values in the shell per value in the core; a constant density gives 2
MIN_CORE_COUNT = 12  # a smaller core is isolated by chance too often, so it needs many rows and an empty shell
LINE_COUNT = 64


def partition_rows(responses: Array, design: Array) -> list[Array]:
    """Return the row indices of each group. Data without a distant cluster or an outlier is one group.

    `responses` is [rows, d]. `design` is [rows, q]: a column of ones, then any standardized predictors.
    """
    pending = [np.arange(len(responses))]
    groups: list[Array] = []
    while pending:
        indices = pending.pop()
        may_split = len(indices) > 2 * design.shape[1] + 2 and len(pending) + len(groups) + 1 < MAX_GROUP_COUNT
        is_member = _find_isolated_rows(responses[indices], design[indices]) if may_split else None
        if is_member is None:
            groups.append(indices)
        else:
            pending += indices[~is_member], indices[is_member]
    return groups


def compute_residuals(responses: Array, design: Array) -> Array:
    """Return the least-squares residuals, which are the deviations from the mean if there are no predictors."""
    deviations = responses - responses.sum(0) / len(responses)
    return deviations if design.shape[1] == 1 else deviations - design @ np.linalg.lstsq(design, deviations)[0]


def has_full_spread(responses: Array, residuals: Array) -> bool:
    """Return whether the residuals vary in every direction by more than rounding error."""
    if not (ranges := np.ptp(responses, axis=0)).all():
        return False
    standardized = residuals / ranges
    return bool(np.linalg.eigvalsh(standardized.T @ standardized)[0] > 1e-13 * len(residuals))


def _find_isolated_rows(responses: Array, design: Array) -> Array | None:
    """Return the mask of an isolated proper subset of the rows, or None if no projection has one."""
    for mask in map(_find_isolated_interval, _generate_projections(responses, design)):
        # A line of the grid of rounded data is isolated too, but it is not a cluster.
        if mask is not None and has_full_spread(responses[mask], compute_residuals(responses[mask], design[mask])):
            return mask
    return None


def _generate_projections(responses: Array, design: Array) -> Iterator[Array]:
    if design.shape[1] > 1:
        yield compute_residuals(responses, design)[:, 0]
        yield _compute_densest_line_residuals(responses[:, 0], design)
        return
    yield from responses.T
    if responses.shape[1] > 1:  # the principal axes of the correlation matrix reveal an oblique separation
        deviations = compute_residuals(responses, design)
        standardized = deviations / np.maximum(np.linalg.norm(deviations, axis=0), 1e-300)
        axes = np.linalg.eigh(standardized.T @ standardized).eigenvectors
        yield from (standardized @ axes).T


def _compute_densest_line_residuals(response: Array, design: Array) -> Array:
    """Return the residuals from the line through q of the rows that has the smallest lower tercile of |residual|.

    Crossing lines leave no gap in the pooled residuals, and an outlier of high leverage tilts the pooled line.
    """
    row_count, coefficient_count = design.shape
    response, subsets = response - response[row_count // 2], _get_row_subsets(row_count, coefficient_count)
    matrices = design[subsets]
    grams = matrices.mT @ matrices + 1e-10 * np.eye(coefficient_count)  # tied predictors make a subset singular
    coefficients = np.linalg.solve(grams, matrices.mT @ response[subsets, None])[..., 0]
    distances, rank = np.abs(response - coefficients @ design.T), max(row_count // 3, 2 * coefficient_count)
    terciles = np.partition(distances, rank)[:, rank]
    is_near = distances[terciles.argmin()] <= 2 * terciles.min()
    return response - design @ np.linalg.lstsq(design[is_near], response[is_near])[0]


def _find_isolated_interval(values: Array) -> Array | None:
    """Return the mask of the values in the most isolated interval that excludes some of them, or None."""
    ordered, row_count = np.sort(values), len(values)
    lower, upper = ordered[_get_windows(row_count)]
    # The factor keeps the edges off the grid of rounded data, where the unit would decide how they are rounded.
    centers, radii = (lower + upper) / 2, (upper - lower) * (CORE_RADIUS * 1.0001)
    deviations, tie_tolerance = ordered - ordered.sum() / row_count, 1e-12 * (ordered[-1] - ordered[0])
    # A core that is wider than the standard deviation would only trim the tails.
    is_usable = (radii > tie_tolerance) & (radii**2 < deviations @ deviations / row_count)
    centers, radii = centers[is_usable], radii[is_usable]
    edges = ordered.searchsorted(centers + np.array([[-SHELL_RATIO], [-1], [1], [SHELL_RATIO]]) * radii)
    # Repetitions of a value are no further evidence of isolation, so distinct values are counted.
    ranks = np.concatenate([[0, 1], 1 + np.cumsum(ordered[1:] - ordered[:-1] > tie_tolerance)])[edges]
    core_counts = ranks[2] - ranks[1]
    shell_counts = ranks[3] - ranks[0] - core_counts
    is_isolated = shell_counts <= MAX_SHELL_FRACTION * np.maximum(core_counts - MIN_CORE_COUNT, 0)
    min_row_count = max(min(MIN_CORE_COUNT, row_count // 2), MIN_WINDOW_ROW_COUNT, row_count / 12)
    is_large = (core_counts >= MIN_CORE_COUNT) | (edges[2] - edges[1] >= min_row_count)
    candidates = np.flatnonzero(is_isolated & is_large & (edges[3] - edges[0] < row_count))
    if not candidates.size:
        return None
    index = candidates[((shell_counts[candidates] + 1) / core_counts[candidates]).argmin()]
    return np.abs(values - centers[index]) < (1 + SHELL_RATIO) / 2 * radii[index]


@lru_cache(maxsize=1024)
def _get_windows(row_count: int) -> Array:
    """Return the first and last ranks, [2, windows], of half-overlapping windows whose sizes grow geometrically."""
    windows, size = [], max(MIN_WINDOW_ROW_COUNT, row_count // 100)
    while size < row_count:
        last_start = row_count - size
        starts = np.arange(0, last_start // 2 + 1, max(size // 2, 1))
        starts = np.concatenate([starts, last_start - starts])  # symmetric, so that the sign of a column has no effect
        windows.append([starts, starts + size - 1])
        size += (size + 1) // 2
    return np.concatenate(windows, axis=1)


@lru_cache(maxsize=1024)
def _get_row_subsets(row_count: int, subset_size: int) -> Array:
    """Return fixed pseudorandom row indices, [LINE_COUNT, subset_size], that are symmetric under reversal."""
    subsets = np.random.default_rng(0).integers(row_count, size=(LINE_COUNT // 2, subset_size))
    return np.concatenate([subsets, row_count - 1 - subsets])
