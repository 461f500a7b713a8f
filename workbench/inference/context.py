"""What the Pyro methods share: coordinates scaled to the data, the fast densities and the starts.

All of it is derived from the Pyro program, and none from a hand-written formula.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from workbench.data.rows import Rows
from workbench.density.batched import ApproximationLevel, BatchedDensity
from workbench.density.kernels import Objective
from workbench.density.tracer import Tracer
from workbench.density.verification import run_with_verified_density
from workbench.inference.degeneracy import get_downweighting
from workbench.inference.hyperparameters import get_hyperparameter_mask
from workbench.inference.initialization import get_initial_responsibilities
from workbench.inference.numerical_m_step import compute_prior_dominance, fit_pooled_model
from workbench.inference.problem import Problem
from workbench.numerics.active_set import stack_vectors
from workbench.numerics.bfgs import maximize_bfgs
from workbench.utils.typing import Array

LATENT_FREE_START_COUNT = 16
MAX_TEMPERING_ROUNDS = 3
TEMPERING_MARGIN = 100  # the factor by which a tempered prior stays below its limits
POOLED_TOLERANCE = 0.05  # nats
MIN_LOW_RANK_ELEMENTS = 600  # below this, finding a decomposition costs more than it saves


@dataclass(frozen=True, eq=False)
class OptimizationContext:
    problem: Problem
    pooled_vector: Array  # every component is fitted to all the rows
    whitening_matrix: Array  # [size, size]; the columns are steps of one standard error at `pooled_vector`
    approximation_level: ApproximationLevel = ApproximationLevel.LOW_RANK
    prior_weight: float = 1.0  # of the log prior, in `pooled_vector`, `whitening_matrix` and the starts

    def get_density(self, rows: Rows) -> BatchedDensity:
        """Return the fastest density on `rows` that `approximation_level` allows."""
        key = ("density", rows, self.approximation_level, self.prior_weight)
        return self.problem.get_or_compute(key, lambda: self._build_density(rows))

    def get_starts(self) -> Array:
        """Return unconstrained vectors, [starts, size], from an approximate M-step on EM's initial responsibilities."""
        key = ("starts", self.approximation_level, self.prior_weight)
        return self.problem.get_or_compute(key, self._compute_starts)

    def get_posterior_starts(self) -> Array:
        """Return the starts, then those of the likelihood if the prior dominates: each can lead to its own mode."""
        context = self.with_weak_prior()
        return self.get_starts() if context is self else np.vstack([self.get_starts(), context.get_starts()])

    def with_weak_prior(self) -> OptimizationContext:
        """Return a context whose starts and scales follow the rows. It is this one unless the prior dominates."""
        vector, matrix, prior_weight = self.problem.get_or_compute("tempered pooled fit", self._temper_prior)
        if prior_weight == self.prior_weight:
            return self
        return replace(self, pooled_vector=vector, whitening_matrix=matrix, prior_weight=prior_weight)

    def _temper_prior(self) -> tuple[Array, Array, float]:
        problem, vector, matrix, prior_weight = self.problem, self.pooled_vector, self.whitening_matrix, 1.0
        density, responsibilities = _get_pooled_inputs(problem)
        for _ in range(MAX_TEMPERING_ROUNDS):
            scales = np.linalg.norm(matrix, axis=1)
            dominance = compute_prior_dominance(problem, density, responsibilities, vector, scales, prior_weight)
            if not 1 < dominance < np.inf:
                break
            prior_weight /= TEMPERING_MARGIN * dominance
            vector, matrix = fit_pooled_model(problem, density, responsibilities, POOLED_TOLERANCE, prior_weight)
        return vector, matrix, prior_weight

    def compute_initial_vector(self) -> Array:
        """Return the unconstrained vector of `--init`. The sites that it omits take their pooled values."""
        program = self.problem.program
        pooled_parameters = program.constrain_vector(self.pooled_vector)
        return program.unconstrain_parameters({**pooled_parameters, **self.problem.initial_parameters})

    def _build_density(self, rows: Rows) -> BatchedDensity:
        problem, level = self.problem, self.approximation_level
        tracer = Tracer(problem.program, is_enabled=False) if level is ApproximationLevel.EAGER else problem.tracer
        density = BatchedDensity(tracer, rows)
        if level >= ApproximationLevel.LOW_RANK and density.element_count > MIN_LOW_RANK_ELEMENTS:
            row_count = problem.rows.total / problem.component_count
            density = density.to_low_rank(
                sample_test_vectors(problem, self.pooled_vector, self.whitening_matrix, row_count)
            )
        return density.to_compiled() if problem.options.compile == "always" and rows is problem.rows else density

    def _compute_starts(self) -> Array:
        rows, responsibilities = get_initial_responsibilities(self.problem)
        starts = self.fit_responsibilities(rows, responsibilities, 1e-3 * rows.total)
        if "constant" not in self.problem.layout.form.implicit_latents.values():
            return starts
        # A program without a latent has no responsibilities to vary, but its density may still be a mixture.
        start_count = self.problem.options.starts or LATENT_FREE_START_COUNT
        offsets = sample_test_vectors(self.problem, starts[0], self.whitening_matrix, rows.total) - starts
        return np.vstack([starts, starts + 3 * offsets])[:start_count]

    def fit_responsibilities(self, rows: Rows, responsibilities: Array, tolerance: float) -> Array:
        """Return unconstrained vectors from a numerical M-step on [starts, components, rows], to `tolerance` nats."""
        # Under a small poutine.scale the prior and the Jacobian would outweigh the rows, and make all starts alike.
        density, responsibilities = self.get_density(rows), responsibilities / get_downweighting(self.problem)
        weight, is_frozen = self.prior_weight, get_hyperparameter_mask(self.problem)

        def compute_gradient(vectors: Array, run_indices: Array) -> list[Array]:
            scaled = responsibilities[run_indices] / weight
            values, gradients = density.compute_expected_gradient(vectors, Objective.POSTERIOR, scaled)
            return [weight * values, weight * np.where(is_frozen, 0, gradients)]

        starts, mask = np.tile(self.pooled_vector, (len(responsibilities), 1)), self.problem.layout.constrained_mask
        return stack_vectors(maximize_bfgs(compute_gradient, starts, self.whitening_matrix, mask, tolerance, 50))


def get_context(problem: Problem) -> OptimizationContext:
    def build_context() -> OptimizationContext:
        return OptimizationContext(problem, *fit_pooled_model(problem, *_get_pooled_inputs(problem), POOLED_TOLERANCE))

    return problem.get_or_compute("context", build_context)


def _get_pooled_inputs(problem: Problem) -> tuple[BatchedDensity, Array]:
    """Return the density on the initialization rows, and equal responsibilities of shape [components, rows]."""
    rows, _ = get_initial_responsibilities(problem)
    responsibilities = np.full((problem.component_count, len(rows)), 1 / problem.component_count)
    density = problem.get_or_compute("pooled density", lambda: problem.create_density(rows))
    return density, responsibilities / get_downweighting(problem)


def run_with_verified_context[T](
    context: OptimizationContext, run: Callable[[OptimizationContext], tuple[T, Array]]
) -> T:
    """Return the result of `run` at the fastest approximation level that matches the eager program.

    `run` returns its result and the unconstrained vectors, [vectors, size], at which to verify the full-data density.
    """
    fastest_density = context.get_density(context.problem.rows)

    def run_at_level(density: BatchedDensity) -> tuple[T, Array]:
        if density is fastest_density:
            return run(context)
        return run(replace(context, approximation_level=density.approximation_level))

    return run_with_verified_density(fastest_density, run_at_level)


def sample_test_vectors(problem: Problem, center: Array, whitening_matrix: Array, row_count: float) -> Array:
    """Return unconstrained vectors around `center` that spread about as widely as the data, [vectors, size].

    The columns of `whitening_matrix` are standard errors from `row_count` observations.
    """
    size = problem.layout.size
    noise = np.random.default_rng(0).normal(size=(max(32, 2 * size // problem.component_count**2 + 16), size))
    offsets = noise @ whitening_matrix.T * np.sqrt(row_count) / 3
    return center + np.where(problem.layout.constrained_mask, np.clip(noise / 2, -1, 1), offsets)
