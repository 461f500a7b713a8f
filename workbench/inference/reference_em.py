"""The exact EM step from the Pyro program alone: responsibilities by enumeration, and Q maximized numerically."""

from functools import cached_property

import numpy as np
from scipy.special import gammaln

from workbench.data.column_kinds import ColumnKind, find_column_key
from workbench.data.rows import Rows
from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.density.verification import run_with_verified_density
from workbench.inference.initialization import compute_row_features, split_by_quantile
from workbench.inference.numerical_m_step import fit_pooled_model, maximize_expected_objective
from workbench.inference.problem import Problem
from workbench.numerics.active_set import OptimizationResult
from workbench.numerics.bfgs import maximize_bfgs
from workbench.utils.typing import Array, Arrays


class ReferenceEM:
    """EM that never calls a model file's formulas. Call its methods inside `isolate_global_state()`.

    Parameters are those of the free sites. Responsibilities and log joints are [components, rows].
    """

    def __init__(self, problem: Problem, rows: Rows, objective: Objective) -> None:
        self.problem, self.program, self.rows, self.objective = problem, problem.program, rows, objective
        self.density = problem.create_density(rows)

    @cached_property
    def trials(self) -> Array:
        """Each row's number of trials, or ones if the model has no such column."""
        return self._get_column(ColumnKind.TRIALS, np.ones(len(self.rows)))

    @cached_property
    def successes(self) -> Array:
        return self._get_column(ColumnKind.SUCCESSES, self.trials)

    @cached_property
    def log_binomial_coefficients(self) -> Array:
        """The log of the number of sequences with each row's successes, or zeros if the model has no such column."""
        return gammaln(self.trials + 1) - gammaln(self.successes + 1) - gammaln(self.trials - self.successes + 1)

    @cached_property
    def center(self) -> tuple[Array, Array]:
        """A plausible unconstrained vector with unequal, overlapping components, and the whitening matrix there."""
        component_count = self.problem.component_count
        features = compute_row_features(self.rows, self.problem.model.columns)
        bins = split_by_quantile(features, self.rows.counts, component_count)
        weights = (bins + 0.1 / component_count) * np.linspace(1, 0.4, component_count)[:, None]
        return fit_pooled_model(self.problem, self.density, weights / weights.sum(0), tolerance=1e-4)

    @property
    def central_parameters(self) -> Arrays:
        return self.program.constrain_vector(self.center[0])

    def compute_log_joint(self, parameters: Arrays) -> Array:
        return self.program.compute_log_joint(parameters, self.rows)

    def compute_responsibilities(self, parameters: Arrays) -> Array:
        return self.program.compute_posterior(parameters, self.rows).responsibilities

    def compute_log_weights(self, parameters: Arrays) -> Array:
        """Return log P(z), [components, rows]. It differs between rows only if the weights depend on predictors."""
        return self.program.compute_log_weights(parameters, self.rows)

    def compute_component_log_likelihoods(self, parameters: Arrays, log_joint: Array) -> Array:
        """Return log P(row | z), [components, rows], without the binomial coefficient of successes in trials."""
        return log_joint - self.compute_log_weights(parameters) - self.log_binomial_coefficients

    def compute_log_prior(self, parameters: Arrays) -> float:
        """Return the prior's term in the objective, which is 0 for the likelihood."""
        return 0.0 if self.objective is Objective.LIKELIHOOD else self.program.compute_log_prior(parameters)

    def compute_objective(self, parameters: Arrays) -> float:
        return self.program.compute_log_likelihood(parameters, self.rows) + self.compute_log_prior(parameters)

    def compute_q(self, responsibilities: Array, parameters: Arrays) -> float:
        """Return the function that the M-step maximizes."""
        expected_log_joint = self.compute_expectation(responsibilities, self.compute_log_joint(parameters))
        return expected_log_joint + self.compute_log_prior(parameters)

    def compute_expectation(self, responsibilities: Array, log_values: Array) -> float:
        """Return Σᵢₖ rᵢₖ log_valuesᵢₖ over the observations, in which 0 × −∞ is 0."""
        return float(np.einsum("ki,ki->i", responsibilities, np.maximum(log_values, -1e300)) @ self.rows.counts)

    def run_m_step(self, responsibilities: Array, start: Arrays) -> Arrays | None:
        """Return the maximizer of Q, searching from `start`, or None if no maximum is found."""
        start_vector = self.program.unconstrain_parameters(start)

        def maximize(density: BatchedDensity) -> tuple[OptimizationResult, Array]:
            self.density = density  # a fallback stays in use for later calls
            result, _ = maximize_expected_objective(
                self.problem, density, responsibilities, self.objective, start_vector
            )
            return result, result.vector[None]

        result = run_with_verified_density(self.density, maximize)
        parameters = self.program.constrain_vector(result.vector)
        # A scale that has shrunk to the data's rounding error passes the convergence test.
        return parameters if result.is_converged and not self.has_collapsed(parameters, margin=20) else None

    def update(self, start: Arrays) -> Arrays | None:
        """Return the parameters after one EM step, or None if Q has no maximum."""
        return self.run_m_step(self.compute_responsibilities(start), start)

    def find_local_maximum(self, start: Arrays) -> Arrays | None:
        """Return the fixed point of EM that BFGS reaches from `start`, or None if it does not converge."""
        (result,) = maximize_bfgs(
            lambda vectors, _: self.density.compute_gradient(vectors, self.objective),
            self.program.unconstrain_parameters(start)[None],
            self.center[1],
            self.problem.layout.constrained_mask,
            tolerance=1e-13,
            max_iterations=300,
        )
        return self.program.constrain_vector(result.vector) if result.is_converged else None

    def compute_q_gradient(self, responsibilities: Array, vector: Array, objective: Objective | None = None) -> Array:
        """Return the gradient of Q at an unconstrained vector. `objective` defaults to `self.objective`."""
        objective = objective or self.objective
        return self.density.compute_expected_gradient(vector[None], objective, responsibilities[None])[1][0]

    def compute_gradient_norm(self, gradient: Array, site_name: str) -> float:
        """Return the approximate distance of one site from its conditional maximum, in standard errors."""
        part = self.problem.layout.slices[site_name]
        return float(np.sqrt(gradient[part] @ np.linalg.solve(self._information[part, part], gradient[part])))

    def has_collapsed(self, parameters: Arrays, margin: float = 3) -> bool:
        """Return whether a component is collapsing: some log joint exceeds the central maximum by `margin` nats."""
        if self.objective is Objective.MAP or not self.problem.model.continuous_columns:
            return False
        threshold = self._max_central_log_joint + margin + self.program.column_count
        return bool(self.compute_log_joint(parameters).max() > threshold)

    def sample_parameters(self, rng: np.random.Generator, scale: float) -> Arrays:
        """Sample parameters around the center, at about `scale` times the standard error from a single row."""
        vector, whitening_matrix = self.center
        row_count = self.rows.total / self.problem.component_count
        offset = whitening_matrix @ rng.normal(size=len(vector)) * np.sqrt(row_count) * scale
        offset = np.where(self.problem.layout.constrained_mask, 2 * np.tanh(offset / 2), offset)
        return self.program.constrain_vector(vector + offset)

    def compute_scaled_errors(self, parameters: Arrays, expected: Arrays) -> dict[str, Array]:
        """Return each element's absolute error, in units that do not depend on the data's unit."""
        errors = {}
        for site in self.problem.layout.free_sites:
            magnitudes = np.abs(expected[site.name]) * (1e-7 if site.domain == "real" else 1)
            scales = self._single_row_standard_errors[site.name] + magnitudes + 1e-300
            errors[site.name] = np.abs(parameters[site.name] - expected[site.name]) / scales
        return errors

    def compute_distance(self, parameters: Arrays, expected: Arrays) -> float:
        """Return the largest scaled error."""
        return float(np.max([errors.max() for errors in self.compute_scaled_errors(parameters, expected).values()]))

    def _get_column(self, kind: ColumnKind, default: Array) -> Array:
        key = find_column_key(self.problem.model.columns, kind)
        return self.rows.columns[key] if key else default

    @cached_property
    def _single_row_standard_errors(self) -> Arrays:
        """Each element's standard error from one observation, or 1 for an element that cannot vary."""
        vector, whitening_matrix = self.center
        site_values = self.density.compute_site_values(np.vstack([vector, vector + 1e-3 * whitening_matrix.T]))
        standard_errors = {
            name: np.linalg.norm(values[1:] - values[0], axis=0) * 1e3 * np.sqrt(self.rows.total)
            for name, values in site_values.items()
        }
        return {name: np.where(errors > 0, errors, 1) for name, errors in standard_errors.items()}

    @cached_property
    def _information(self) -> Array:
        inverse = np.linalg.inv(self.center[1])
        return inverse.T @ inverse

    @cached_property
    def _max_central_log_joint(self) -> float:
        return float(self.compute_log_joint(self.central_parameters).max())
