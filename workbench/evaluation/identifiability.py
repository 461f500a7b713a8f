"""Local identifiability of a model under the data's design: its trials, predictors and missing cells.

Parameters are locally identifiable where the rows' scores span the parameter space (Rothenberg, 1971). That rank is
the same almost everywhere, and the rank at any point is a lower bound on it. At random parameters many components
overlap, and true singular values fall below the rounding error. The test then moves to parameters at which the
components explain different rows. It never lowers the tolerance, so rounding error is not counted as rank.
"""

from contextlib import suppress

import numpy as np

from workbench.data.rows import Rows, merge_duplicate_rows
from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.errors import ModelError
from workbench.inference.numerical_m_step import compute_prior_whitening_matrix
from workbench.inference.problem import Problem
from workbench.utils.subsample_sizes import get_identifiability_row_count
from workbench.utils.typing import Array, Arrays

RANK_TOLERANCE = 1e-11  # relative to the largest singular value
# Ill conditioning gives gradually falling singular values. With none between these two limits, the deficiency is exact.
WELL_CONDITIONED_LIMIT = 1e-6
BATCH_SIZE = 16
MIN_SIMULATED_ROW_COUNT = 256
# Scales of the perturbation of the prior median. The large ones produce the rare outcomes.
START_SCALES, SIMULATION_SCALES = (1.0, 1.0, 2.0, 3.0, 4.0, 4.0), (1.0, 2.0, 4.0, 6.0)
SEPARATION_ROUND_COUNT, SEPARATION_ITERATION_COUNT = 6, 40
MAX_SEPARATION_STEP = 2  # per round and whitened coordinate; much further out, torch clamps probabilities
BALANCE_WEIGHT = 10  # a component that is left with too few rows has dependent scores


def count_identified_parameters(problem: Problem) -> int:
    """Return how many independent combinations of the free parameters the likelihood determines."""
    size, rng = problem.layout.size, np.random.default_rng(0)
    basis = compute_prior_whitening_matrix(problem) * np.sqrt(problem.rows.total)
    subsample = problem.subsample_rows(problem.search_rows, get_identifiability_row_count(size))
    design = _repeat_rows(subsample, max(MIN_SIMULATED_ROW_COUNT, 3 * size))
    rank, outcomes = 0, [subsample.columns]
    for start_index, scale in enumerate(START_SCALES):
        parameters, previous_rank = _sample_parameters(problem, rng, scale), rank
        outcomes += _simulate_outcomes(problem, parameters, design, rng)
        if start_index:  # the first start is kept cheap, because it suffices for most models
            outcomes += _simulate_rare_outcomes(problem, subsample, rng)
        rows = _merge_outcomes(outcomes)
        density, vector = problem.create_density(rows), problem.program.unconstrain_parameters(parameters)
        for round_index in range(1 + SEPARATION_ROUND_COUNT * (start_index > 0)):
            if round_index:
                vector = _separate_components(density.with_rows(_select_largest_design(problem, rows)), vector, basis)
            singular_values = _compute_score_singular_values(density, vector, basis, rng)
            nonzero_values = singular_values[singular_values > RANK_TOLERANCE]
            if (rank := max(rank, len(nonzero_values))) == size:
                return rank
            if len(nonzero_values) == rank and nonzero_values.min(initial=1) > WELL_CONDITIONED_LIMIT:
                if start_index and rank == previous_rank:
                    return rank
                break
    return rank


def _sample_parameters(problem: Problem, rng: np.random.Generator, scale: float) -> Arrays:
    """Perturb the prior median by `scale`. The weights stay near it, so that every component has outcomes."""
    return {
        site.name: site.sample_perturbed_value(rng, 0.3 if site.name == problem.layout.weights_site_name else scale)
        for site in problem.layout.free_sites
    }


def _repeat_rows(rows: Rows, row_count: int) -> Arrays:
    return rows.take(np.arange(row_count) % len(rows)).columns


def _simulate_outcomes(problem: Problem, parameters: Arrays, design: Arrays, rng: np.random.Generator) -> list[Arrays]:
    """Return the columns of one simulation, or an empty list if the program cannot simulate."""
    with suppress(ModelError):
        return [problem.program.simulate(parameters, design, int(rng.integers(2**63))).columns]
    return []


def _simulate_rare_outcomes(problem: Problem, subsample: Rows, rng: np.random.Generator) -> list[Arrays]:
    """Simulate from dispersed parameters. Half of the design repeats the rows that have a column's extreme value.

    A subsample can lack those rows, and one of them can decide the rank: the round with the most trials, for example.
    """
    matrix, row_count = problem.rows.to_matrix(), max(MIN_SIMULATED_ROW_COUNT, problem.layout.size // 2)
    extreme_rows = problem.rows.take(np.unique([matrix.argmin(0), matrix.argmax(0)]))
    parts = [_repeat_rows(rows, row_count) for rows in (subsample, extreme_rows)]
    design = {key: np.concatenate([part[key] for part in parts]) for key in subsample.columns}
    sources = (_sample_parameters(problem, rng, scale) for scale in SIMULATION_SCALES)
    return [columns for source in sources for columns in _simulate_outcomes(problem, source, design, rng)]


def _merge_outcomes(outcomes: list[Arrays]) -> Rows:
    """Return each distinct row once. A simulated value that overflowed would make every gradient NaN."""
    rows = merge_duplicate_rows({key: np.concatenate([part[key] for part in outcomes]) for key in outcomes[0]})
    return Rows(rows.columns, np.ones(len(rows))).take(np.flatnonzero(np.isfinite(rows.to_matrix()).all(1)))


def _select_largest_design(problem: Problem, rows: Rows) -> Rows:
    """Return the largest group of rows that differ only in the observed columns, such as rounds of equal length."""
    columns = [column for key, column in rows.columns.items() if key not in problem.model.observed_columns]
    if not columns:
        return rows
    group_indices = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]
    return rows.take(np.flatnonzero(group_indices == np.bincount(group_indices).argmax()))


def _compute_score_singular_values(
    density: BatchedDensity, vector: Array, basis: Array, rng: np.random.Generator
) -> Array:
    """Return the singular values of the rows' scores along `basis`, relative to the largest.

    Random linear combinations of the scores have the same rank as the scores, and cost one gradient each.
    """
    vectors = np.tile(vector, (BATCH_SIZE, 1))
    responsibilities = np.nan_to_num(density.compute_posterior(vector[None]).responsibilities[0])
    # An outlying row has a huge score, whose rounding error would exceed the scores of the other rows.
    step_size = 1e-4
    steps = step_size * rng.standard_normal((BATCH_SIZE, len(basis)))
    log_likelihoods = density.compute_log_likelihoods(vectors + steps @ basis.T)
    responsibilities = responsibilities / np.fmax(1, log_likelihoods.std(0) / step_size)
    gradients = []
    for _ in range(len(vector) // BATCH_SIZE + 2):
        weights = responsibilities * rng.normal(size=(BATCH_SIZE, 1, len(density.rows)))
        gradients.append(density.compute_expected_gradient(vectors, Objective.LIKELIHOOD, weights)[1])
    scores = np.nan_to_num(np.concatenate(gradients) @ basis)
    norms = np.linalg.norm(scores, axis=0)
    singular_values = np.linalg.svd(scores / np.maximum(norms, 1e-4 * norms.max() + 1e-300), compute_uv=False)
    return singular_values / (singular_values[0] or 1)


def _separate_components(density: BatchedDensity, vector: Array, basis: Array) -> Array:
    """Return a vector with a higher log det RRᵀ + BALANCE_WEIGHT Σₖ log Σᵢ Rₖᵢ, where R is the responsibilities.

    The maximum is at a partition of the rows into equal groups, where the components' scores are orthogonal.
    """
    from scipy.optimize import minimize  # slow to import

    def compute_loss(offset: Array) -> tuple[float, Array]:
        vectors = (vector + basis @ offset)[None]
        responsibilities = np.nan_to_num(density.compute_posterior(vectors).responsibilities[0])
        gram = responsibilities @ responsibilities.T + 1e-10 * np.eye(len(responsibilities))
        group_sizes = responsibilities.sum(1, keepdims=True) + 1e-10
        value = np.linalg.slogdet(gram)[1] + BALANCE_WEIGHT * np.log(group_sizes).sum()
        derivatives = 2 * np.linalg.solve(gram, responsibilities) + BALANCE_WEIGHT / group_sizes
        weights = responsibilities * (derivatives - (responsibilities * derivatives).sum(0))  # through the softmax
        gradient = density.compute_expected_gradient(vectors, Objective.LIKELIHOOD, weights[None])[1][0]
        return -value, -np.nan_to_num(gradient @ basis)

    result = minimize(
        compute_loss,
        np.zeros(len(vector)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-MAX_SEPARATION_STEP, MAX_SEPARATION_STEP)] * len(vector),
        options={"maxiter": SEPARATION_ITERATION_COUNT},
    )
    return vector + basis @ result.x
