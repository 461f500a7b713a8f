"""Find groups of rows that a fitted mixture explains poorly, where a component may be missing.

The derivative of the log likelihood toward a new component is large where the rows are denser than the mixture
predicts (Lindsay, 1983). These scans only propose such groups. The fits that start from them decide.
"""

from collections.abc import Iterator

import numpy as np

from workbench.inference.initialization import compute_row_features
from workbench.inference.problem import Problem
from workbench.utils.indexing import select_evenly_spaced
from workbench.utils.typing import Array

TAIL_FRACTIONS = (0.0015, 0.006, 0.025, 0.1)  # of the observations
MAX_MEDOID_CANDIDATES = 128
NEIGHBOR_COUNTS = (8, 32)
MAX_CENTER_COUNT = 1024
MAX_REFERENCE_COUNT = 4096
MIN_WINDOW_SCORE = 4  # nats
MAX_WINDOW_COUNT = 4


def find_unexplained_groups(problem: Problem, log_likelihoods: Array) -> list[Array]:
    """Return groups of indices into `problem.rows`, given each row's log likelihood."""
    rows, kinds = problem.rows, problem.model.columns
    groups = list(_find_tail_groups(problem, log_likelihoods))
    if all(kind.is_continuous for kind in kinds.values()):  # the likelihood is then a density of the whole row
        if problem.program.column_count == 1:
            groups += _find_dense_windows(next(iter(rows.columns.values())).ravel(), rows.counts, log_likelihoods)
        else:
            groups += _find_dense_balls(rows.to_matrix(), rows.counts, log_likelihoods)
    return groups


def _find_tail_groups(problem: Problem, log_likelihoods: Array) -> Iterator[Array]:
    """Yield the least likely rows, at several sizes, and the most compact half of each such set."""
    rows = problem.rows
    min_size = problem.program.column_count + 1 if problem.model.continuous_columns else 1
    max_size = min(len(rows) - 1, max(min_size, round(TAIL_FRACTIONS[-1] * rows.total)))
    ranking = np.argpartition(log_likelihoods, max_size)[:max_size]
    ranking = ranking[np.argsort(log_likelihoods[ranking], kind="stable")]
    sizes = np.searchsorted(rows.counts[ranking].cumsum(), np.multiply(TAIL_FRACTIONS, rows.total)) + 1
    for size in np.unique(sizes.clip(min_size, max_size)):
        if size < min_size:
            return
        yield (indices := ranking[:size])
        if size >= 2 * min_size:
            features = compute_row_features(rows.take(indices), problem.model.columns)
            candidates = features[select_evenly_spaced(size, min(size, MAX_MEDOID_CANDIDATES))]
            medoid = candidates[np.quantile(_compute_squared_distances(candidates, candidates), 0.4, axis=1).argmin()]
            yield indices[np.argpartition(((features - medoid) ** 2).sum(1), size // 2)[: size // 2]]


def _find_dense_windows(values: Array, counts: Array, log_likelihoods: Array) -> list[Array]:
    """Return the intervals of ascending `values` with the highest Poisson scan statistic (Kulldorff, 1997)."""
    # Both totals are trapezoid sums, so an interval's end rows count as half.
    # They are built in place, because there can be ten million rows.
    expected_totals = np.exp(log_likelihoods)
    expected_totals[1:] += expected_totals[:-1]
    expected_totals[1:] *= np.diff(values)
    expected_totals[0] = 0
    np.cumsum(expected_totals, out=expected_totals)
    expected_totals *= counts.sum() / 2
    observed_totals = counts.cumsum()
    observed_totals -= counts / 2
    windows, length = [], max(2, len(values) >> 12)
    while length < len(values) / 2:
        starts = np.arange(0, len(values) - length, max(1, length // 4))
        observed, expected = (totals[starts + length] - totals[starts] for totals in (observed_totals, expected_totals))
        ratios = np.maximum(observed / np.maximum(expected, 1e-12), 1)
        scores = observed * (np.log(ratios) - 1 + 1 / ratios)
        if scores.max() > MIN_WINDOW_SCORE:
            windows.append((scores.max(), starts[scores.argmax()], length))
        length *= 2
    return [start + np.arange(length + 1) for _, start, length in sorted(windows, reverse=True)[:MAX_WINDOW_COUNT]]


def _find_dense_balls(points: Array, counts: Array, log_likelihoods: Array) -> list[Array]:
    """Return the balls in which the nearest-neighbor density of [rows, columns] `points` most exceeds the model's."""
    indices = select_evenly_spaced(len(points), min(len(points), MAX_REFERENCE_COUNT))
    eigenvalues, eigenvectors = np.linalg.eigh(np.corrcoef(points[indices].T))
    whitening_matrix = eigenvectors / points[indices].std(0)[:, None] / np.sqrt(np.maximum(eigenvalues, 1e-12))
    whitened = (points - points[indices].mean(0)) @ whitening_matrix
    centers = whitened[indices[select_evenly_spaced(len(indices), min(len(indices), MAX_CENTER_COUNT))]]
    distances, groups = _compute_squared_distances(centers, whitened[indices]), []
    for neighbor_count in (count for count in NEIGHBOR_COUNTS if 2 * count < len(indices)):
        neighbors = np.argpartition(distances, neighbor_count - 1, axis=1)[:, :neighbor_count]
        squared_radii = np.take_along_axis(distances, neighbors, 1).max(1)
        log_densities = np.log(counts[indices[neighbors]].sum(1)) - points.shape[1] / 2 * np.log(squared_radii)
        best = np.nan_to_num(log_densities - log_likelihoods[indices[neighbors]].mean(1), nan=-np.inf).argmax()
        groups.append(np.flatnonzero(((whitened - centers[best]) ** 2).sum(1) <= 1.001 * squared_radii[best]))
    return [group for group in groups if len(group) > points.shape[1]]


def _compute_squared_distances(first: Array, second: Array) -> Array:
    return (first**2).sum(1)[:, None] - 2 * first @ second.T + (second**2).sum(1)
