"""Limit the scale of a conjugate normal prior by the spread within the clusters of the data."""

from typing import NamedTuple

import numpy as np

from workbench.numerics.separation import compute_residuals, has_full_spread, partition_rows
from workbench.utils.typing import Array

MAX_SAMPLE_ROW_COUNT = 1024
# The prior is adapted if its mode exceeds the clusters' variances by these factors, in the worst direction.
MAX_MEAN_INFLATION = 1.25  # their geometric mean
MAX_INFLATION = 6  # the narrowest cluster's


class ClusterSpread(NamedTuple):
    covariance: Array  # [d, d]
    row_count: int
    dof: int  # counted over distinct rows


def adapt_scale(
    scale: Array, shrinkage: float, responses: Array, predictors: Array, counts: Array, component_count: int
) -> tuple[Array, float]:
    """Return `scale`, [d, d], and `shrinkage`, reduced if `scale` is far above the covariance within a cluster.

    `responses` is [rows, d] and `predictors` is [rows, q − 1].
    """
    if component_count == 1 or not 0 < scale.trace() < np.inf:
        return scale, shrinkage
    sample_responses, design = _select_sample(responses, predictors, counts)
    groups = partition_rows(sample_responses, design)
    if len(groups) == 1 and len(design) < MAX_SAMPLE_ROW_COUNT:  # a subsample can omit the outliers
        return scale, shrinkage
    root, dimension = np.linalg.cholesky(scale), len(scale)
    spreads = _measure_spreads(sample_responses, design, groups, np.linalg.inv(root))
    if not _is_inflated(spreads):
        return scale, shrinkage
    # If each group is one component, the prior's mode is put at its covariance. Otherwise one group can hold all the
    # remaining components, which share its volume.
    shared_count = component_count - len(groups) + 1
    factor = _get_scale_per_mode(dimension) if shared_count <= 1 else (2 / shared_count) ** (2 / dimension)
    whitened_scale = _compute_lower_bound(factor * np.array([spread.covariance for spread in spreads]))
    adapted_scale = root @ whitened_scale @ root.T
    adapted_scale = (adapted_scale + adapted_scale.T) / 2
    # κ (μₖ − m)² is added to a component's scatter, so it must stay below the scale for the farthest rows too.
    distances = _compute_squared_distances(responses, predictors, counts, adapted_scale)
    if not predictors.size:
        return adapted_scale, float(min(shrinkage * np.linalg.eigvalsh(whitened_scale)[0], 1 / distances.max()))
    # The q farthest rows are exempt. A narrow line through an outlier could also pass through any other row, which
    # would make a separate mode for each.
    return adapted_scale, min(shrinkage, 0.25 / _get_largest_value(distances, counts, rank=design.shape[1] + 1))


def _get_scale_per_mode(dimension: int) -> int:
    """Return ν + d + 2 for the default ν = d + 2. The prior's joint mode has the covariance `scale` over this."""
    return 2 * dimension + 4


def _select_sample(responses: Array, predictors: Array, counts: Array) -> tuple[Array, Array]:
    """Return the responses and the design matrix of evenly spaced observations in lexicographic order."""
    keys = [*responses.T, *predictors.T]
    order = None if _is_sorted(keys) else np.lexsort(keys[::-1])
    cumulative_counts = np.cumsum(counts if order is None else counts[order])
    row_count = min(round(cumulative_counts[-1]), MAX_SAMPLE_ROW_COUNT)
    indices = cumulative_counts.searchsorted((np.arange(row_count) + 0.5) * (cumulative_counts[-1] / row_count))
    indices = indices if order is None else order[indices]
    design = np.ones((row_count, 1))
    if predictors.size:
        centered = compute_residuals(predictors[indices], design)
        design = np.column_stack([design, centered / np.maximum(centered.std(0), 1e-300)])
    return responses[indices], design


def _is_sorted(keys: list[Array]) -> bool:
    """Return whether the rows are in lexicographic order, as a model's rows are. That saves a sort of large data."""
    is_tied = np.True_
    for key in keys:
        if (is_tied & (key[1:] < key[:-1])).any():
            return False
        is_tied = is_tied & (key[1:] == key[:-1])
    return True


def _measure_spreads(
    responses: Array, design: Array, groups: list[Array], whitening_matrix: Array
) -> list[ClusterSpread]:
    """Return the whitened covariance of each large group, and the pooled one on behalf of the small groups.

    A group that has no spread in some direction is omitted, so ties never give a variance of zero.
    """
    dimension, coefficient_count, measured = responses.shape[1], design.shape[1], []
    for indices in groups:
        rows = np.hstack([responses[indices], design[indices]])  # in lexicographic order
        dof = 1 + np.count_nonzero((rows[1:] != rows[:-1]).any(1)) - coefficient_count
        residuals = compute_residuals(responses[indices], design[indices])
        if dof >= dimension and has_full_spread(responses[indices], residuals):
            whitened = residuals @ whitening_matrix.T
            measured.append(ClusterSpread(whitened.T @ whitened / (len(rows) - coefficient_count), len(rows), int(dof)))
    spreads = [spread for spread in measured if spread.dof >= 2 * dimension + 6]
    small_row_count = sum(spread.row_count for spread in measured) - sum(spread.row_count for spread in spreads)
    if small_row_count and (pooled_dof := sum(spread.dof for spread in measured)) > dimension:
        weights = [spread.row_count - coefficient_count for spread in measured]
        pooled = np.average([spread.covariance for spread in measured], axis=0, weights=weights)
        spreads.append(ClusterSpread(pooled, small_row_count, pooled_dof))
    return spreads


def _is_inflated(spreads: list[ClusterSpread]) -> bool:
    if not spreads:
        return False
    covariances, row_counts, dofs = map(np.array, zip(*spreads, strict=True))
    dimension = covariances.shape[-1]
    # The smallest eigenvalue of a sample covariance is too low by about this factor, which is not inflation.
    min_variances = np.linalg.eigvalsh(covariances)[:, 0] / (1 - np.sqrt(dimension / dofs)) ** 2
    inflations = 1 / (_get_scale_per_mode(dimension) * np.maximum(min_variances, 1e-300))
    mean_inflation = np.exp(row_counts @ np.log(inflations) / row_counts.sum())
    return bool(mean_inflation > MAX_MEAN_INFLATION or inflations.max() > MAX_INFLATION)


def _compute_lower_bound(covariances: Array) -> Array:
    """Return a matrix that is at most the identity and each of [groups, d, d] `covariances`, in every direction.

    It is a multiple of their harmonic mean, which does not depend on their order and so keeps any symmetry of the data.
    """
    variances, axes = np.linalg.eigh(covariances)
    # Below 1e-14 of the largest, an eigenvalue is rounding error.
    precisions = axes / np.minimum(np.maximum(variances, 1e-14 * variances[:, -1:]), 1)[:, None] @ axes.mT
    inverse_root = np.linalg.inv(np.linalg.cholesky(precisions.mean(0)))
    return inverse_root.T @ inverse_root / np.linalg.eigvalsh(inverse_root @ precisions @ inverse_root.T).max()


def _compute_squared_distances(responses: Array, predictors: Array, counts: Array, scale: Array) -> Array:
    """Return the squared Mahalanobis distance, under `scale`, of each row from the pooled mean or line."""
    residuals = responses - counts @ responses / counts.sum()
    if predictors.size:
        centered = predictors - counts @ predictors / counts.sum()
        weighted = counts * centered.T
        residuals = residuals - centered @ np.linalg.solve(weighted @ centered, weighted @ residuals)
    whitened = residuals @ np.linalg.inv(np.linalg.cholesky(scale)).T
    return np.einsum("ij,ij->i", whitened, whitened)


def _get_largest_value(values: Array, counts: Array, rank: int) -> float:
    """Return the `rank`-th largest observation, where each of `values` occurs `counts` times."""
    indices = np.argpartition(-values, min(rank, len(values)) - 1)[:rank]
    return float(np.sort(np.repeat(values[indices], np.clip(counts[indices], 1, rank).astype(int)))[-rank])
