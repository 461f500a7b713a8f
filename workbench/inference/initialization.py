"""Initial responsibilities, from which each method computes its starts with its own M-step."""

import numpy as np

from workbench.data.column_kinds import ColumnKind, ColumnKinds, find_column_key
from workbench.data.rows import Rows
from workbench.inference.problem import Problem
from workbench.utils.random_streams import RandomStream
from workbench.utils.subsample_sizes import get_initialization_row_count
from workbench.utils.typing import Array

START_ELEMENT_BUDGET = 200_000  # starts × components × rows × columns


def get_initial_responsibilities(problem: Problem) -> tuple[Rows, Array]:
    """Return a subsample of the rows, and responsibilities on it of shape [starts, components, rows]."""

    def sample() -> tuple[Rows, Array]:
        rows = problem.subsample_rows(problem.search_rows, get_initialization_row_count(problem.layout.size))
        features = compute_row_features(rows, problem.model.columns)
        rng = problem.create_rng(RandomStream.INITIALIZATION)
        start_count = get_start_count(problem)
        return rows, _sample_responsibilities(features, rows.counts, problem.component_count, start_count, rng)

    return problem.get_or_compute("initial responsibilities", sample)


def get_start_count(problem: Problem) -> int:
    """Return `--starts`, or by default 16 per component up to 64.

    Small data sets have more rare optima and cheaper starts, so they get up to 256.
    """
    component_count = problem.component_count
    if component_count == 1:
        return 1
    if problem.options.starts:
        return problem.options.starts
    start_cost = component_count * problem.program.column_count * len(problem.search_rows)
    max_count = {2: 32, 3: 96}.get(component_count, 256)
    return max(min(64, 16 * component_count), min(START_ELEMENT_BUDGET // start_cost, max_count))


def compute_row_features(rows: Rows, column_kinds: ColumnKinds) -> Array:
    """Return standardized coordinates in which the rows of one component tend to cluster, [rows, features]."""
    trials_key = find_column_key(column_kinds, ColumnKind.TRIALS)
    trials = rows.columns[trials_key] if trials_key else None
    blocks = [
        block for name, kind in column_kinds.items() for block in kind.encode_features(rows.columns[name], trials)
    ]
    features = np.column_stack(blocks).astype(np.float64)
    features -= np.median(features, axis=0)  # an outlier would shift the mean, and the other rows would lose precision
    scales = np.sqrt(rows.counts @ (features - rows.counts @ features / rows.total) ** 2 / rows.total)
    return features / np.where(scales > 0, scales, 1)


def split_by_quantile(features: Array, counts: Array, component_count: int) -> Array:
    """Return the fraction of each row in each equal-count bin of the first feature, [components, rows]."""
    order = np.argsort(features[:, 0], kind="stable")
    upper_ends = np.empty(len(counts))
    upper_ends[order] = np.cumsum(counts[order]) / counts.sum() * component_count
    widths, edges = counts / counts.sum() * component_count, np.arange(component_count)[:, None]
    return (np.clip(upper_ends, edges, edges + 1) - np.clip(upper_ends - widths, edges, edges + 1)) / widths


def _sample_responsibilities(
    features: Array, counts: Array, component_count: int, start_count: int, rng: np.random.Generator
) -> Array:
    """Cycle through four strategies, because each finds optima that the others miss.

    0 and 1 assign each row to the nearest of some k-means++ centers. 2 scales the distances to random centers
    unequally, so that one component can nest inside another. 3 draws random responsibilities, which suits components
    that cross. With several features, half of the starts of strategy 3 give each component only a few rows, which can
    find a thin line or plane. The first start splits by quantile.
    """
    row_count, feature_count = features.shape
    strategies, squared_norms = np.arange(start_count) % 4, (features**2).sum(1)
    component_indices = np.arange(component_count)
    distances = _sample_center_distances(features, counts, component_count, strategies < 2, rng)
    scales = np.where(strategies[:, None] == 2, np.exp(3 * rng.normal(size=(start_count, component_count))), 1)
    # The perturbation of the scales breaks ties in the same way however the data's unit rounds.
    assignments = (distances * (scales * (1 + 1e-5 * component_indices))[..., None]).argmin(1)
    responsibilities = (assignments[:, None] == component_indices[:, None]).astype(np.float64)
    is_random = strategies == 3
    random_shape = (is_random.sum(), row_count)
    responsibilities[is_random] = rng.dirichlet(np.full(component_count, 0.3), random_shape).swapaxes(1, 2)
    responsibilities[0] = split_by_quantile(features, counts, component_count)

    # Smoothing gives every component part of every row, so that none starts empty or collapsed.
    smoothing = 10 ** rng.uniform(-4, -0.7, (start_count, 1, 1))
    # It decays with distance, because even a small part of an extreme outlier would make all components alike.
    smoothing = smoothing / (1 + squared_norms / (100 * np.median(squared_norms) or 1)) ** 2
    if feature_count > 1:
        sparse_indices = np.flatnonzero(np.arange(start_count) % 8 == 7)
        ranks = rng.random((len(sparse_indices), component_count, row_count)).argsort(-1)
        responsibilities[sparse_indices] = ranks < min(feature_count + 1, row_count / component_count)
        smoothing[sparse_indices] /= 100
    noise = rng.dirichlet(np.full(component_count, 5), (start_count, row_count)).swapaxes(1, 2)
    return (1 - smoothing) * responsibilities + smoothing * noise


def _sample_center_distances(
    features: Array, counts: Array, component_count: int, uses_kmeans_plus_plus: Array, rng: np.random.Generator
) -> Array:
    """Sample distinct rows as centers, and return the squared distances to them, [starts, components, rows]."""
    start_count, squared_norms = len(uses_kmeans_plus_plus), (features**2).sum(1)
    distances = np.empty((start_count, component_count, len(counts)))
    weights = np.broadcast_to(counts, (start_count, len(counts)))
    for index in range(component_count):
        cumulative_weights = np.cumsum(weights + 1e-300, axis=1)
        centers = (cumulative_weights < rng.random((start_count, 1)) * cumulative_weights[:, -1:]).sum(1)
        squared_distances = squared_norms[centers, None] - 2 * features[centers] @ features.T + squared_norms
        distances[:, index] = np.maximum(squared_distances, 0)
        nearest = distances[:, : index + 1].min(1)
        weights = counts * np.where(uses_kmeans_plus_plus[:, None], nearest, nearest > 1e-12 * squared_norms)
    return distances
