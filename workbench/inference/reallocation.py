"""Test an optimum against all the rows, by moving a component from where it is least useful to where one is missing.

Each proposal merges two components, as in split-and-merge EM (Ueda et al., 2000). The freed component then takes a
group of poorly explained rows, or half of another component.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from workbench.data.rows import Rows
from workbench.data.subsampling import select_stratified
from workbench.inference.initialization import compute_row_features
from workbench.inference.local_optimizer import LocalOptimizer
from workbench.inference.problem import Problem
from workbench.inference.restarts import assign_to_fixed_values
from workbench.inference.unexplained_rows import find_unexplained_groups
from workbench.numerics.active_set import OptimizationResult
from workbench.utils.subsample_sizes import GROUP_ROW_COUNT
from workbench.utils.typing import Array, Arrays

MAX_ROUNDS_PER_COMPONENT = 3  # a search that still improves after this many is not converged
MERGED_PAIR_COUNT = 2
MAX_INITIAL_LOSS = 10  # nats; a proposal that starts further below the optimum is not optimized
MAX_OPTIMIZED_COUNT = 6
SMOOTHING = 1e-8  # keeps each probability of a discrete model off the boundary, which EM cannot leave


def run_reallocation[T: LocalOptimizer](optimizer: T, parameters: Arrays) -> tuple[T, list[OptimizationResult]]:
    """Return the results of the promising proposals, and their optimizer, whose search rows resolve every group."""
    problem, vector = optimizer.problem, optimizer.to_vector(parameters)[None]
    latent_structure = problem.program.latent_structure
    blocks = (
        optimizer.compute_log_joint(vector, block.columns)[0] for block in problem.program.split_rows(problem.rows)
    )
    log_likelihoods = (latent_structure.compute_posterior(block).log_likelihoods for block in blocks)
    groups = find_unexplained_groups(problem, np.concatenate(list(log_likelihoods)))
    rows, row_indices = _subsample_groups(problem, groups)
    memberships = np.array([np.isin(row_indices, group) for group in groups])
    optimizer = optimizer.with_search_rows(rows) if problem.is_subsampled else optimizer
    log_joint = optimizer.compute_log_joint(vector, rows.columns)[0]
    if not (proposals := list(_propose_responsibilities(problem, rows, log_joint, memberships))):
        return optimizer, []
    starts = optimizer.fit_responsibilities((1 - SMOOTHING) * np.array(proposals) + SMOOTHING / len(log_joint))
    starts = assign_to_fixed_values(optimizer, starts, np.array(proposals))
    current_value, *values = np.nan_to_num(optimizer.compute_search_objective(np.vstack([vector, starts])), nan=-np.inf)
    indices = [
        i for i in np.argsort(values)[::-1][:MAX_OPTIMIZED_COUNT] if values[i] > current_value - MAX_INITIAL_LOSS
    ]
    return optimizer, optimizer.optimize_vectors(starts[indices]) if indices else []


def _subsample_groups(problem: Problem, groups: Sequence[Array]) -> tuple[Rows, Array]:
    """Return rows that represent the data, with a stratum for each of `groups`, and their indices."""
    rows = problem.rows
    if not problem.is_subsampled:
        return rows, np.arange(len(rows))
    strata = np.full(len(rows), len(groups), dtype=np.int8)
    for index in np.argsort([-len(group) for group in groups]).tolist():
        strata[groups[index]] = index
    indices, counts = [], []
    for stratum in range(len(groups) + 1):
        members = np.flatnonzero(strata == stratum)
        row_count = GROUP_ROW_COUNT if stratum < len(groups) else len(problem.search_rows)
        # A small stratum is never represented more coarsely than the rest.
        row_count = max(row_count, len(members) * len(problem.search_rows) // len(rows))
        selected, selected_counts = select_stratified(rows.take(members), row_count)
        indices.append(members[selected])
        counts.append(selected_counts)
    return rows.take(np.concatenate(indices), np.concatenate(counts)), np.concatenate(indices)


def _propose_responsibilities(problem: Problem, rows: Rows, log_joint: Array, memberships: Array) -> Iterator[Array]:
    """Yield responsibilities, [components, rows], in which one component has moved."""
    log_likelihoods, responsibilities = problem.program.latent_structure.compute_posterior(log_joint)
    features = compute_row_features(rows, problem.model.columns)
    upper_halves = [_find_upper_half(features, weights) for weights in responsibilities * rows.counts]
    for kept, freed in _rank_merges(rows, log_joint - log_likelihoods, responsibilities)[:MERGED_PAIR_COUNT]:
        merged = responsibilities.copy()
        merged[kept], merged[freed] = merged[kept] + merged[freed], 0
        for is_member in memberships:
            proposal = merged * ~is_member
            proposal[freed] = is_member
            yield proposal
        for index in set(range(len(merged))) - {kept, freed}:
            proposal = merged.copy()
            proposal[index], proposal[freed] = merged[index] * ~upper_halves[index], merged[index] * upper_halves[index]
            yield proposal


def _rank_merges(rows: Rows, log_responsibilities: Array, responsibilities: Array) -> list[tuple[int, int]]:
    """Return the pairs of components, ordered by the loss if the better of the two took the weight of both."""
    sizes = responsibilities @ rows.counts + 1e-300

    def compute_loss(kept: int, freed: int) -> float:
        others = np.maximum(1 - responsibilities[kept] - responsibilities[freed], 0)
        log_ratios = log_responsibilities[kept] + np.log1p(sizes[freed] / sizes[kept])
        return float(np.nan_to_num(-np.logaddexp(np.log(others), log_ratios) @ rows.counts, nan=np.inf))

    pairs = combinations(range(len(responsibilities)), 2)
    return sorted(pairs, key=lambda pair: min(compute_loss(*pair), compute_loss(*pair[::-1])))


def _find_upper_half(features: Array, weights: Array) -> Array:
    """Return which rows lie above the weighted mean along the weighted principal axis."""
    centered = features - weights @ features / (weights.sum() + 1e-300)
    axis = np.linalg.eigh(centered.T * weights @ centered)[1][:, -1]
    return centered @ (axis * np.sign(axis[np.abs(axis).argmax()])) > 0
