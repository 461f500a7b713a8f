"""Local optimization by Pyro's own `SVI` loop with `AutoDelta`.

The loop runs in short stages. Before each, the coordinates are whitened by the curvature at the current point. The
traced program supplies only that curvature: every step, and the test for convergence, uses Pyro's gradient.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from workbench.data.rows import Rows
from workbench.density.kernels import Objective
from workbench.inference.context import OptimizationContext
from workbench.inference.fit import Fit
from workbench.inference.gradient_optimizer import GradientOptimizer
from workbench.inference.multistart import run_multistart
from workbench.modeling.stock_svi import DeltaIterate, StockObjective
from workbench.numerics.active_set import OptimizationResult, concatenate_results
from workbench.numerics.bfgs import RELATIVE_ROUNDING_ERROR
from workbench.utils.typing import Array

STARTS_PER_COMPONENT, MAX_DEFAULT_START_COUNT = 6, 32
STAGE_STEP_COUNT = 8
MAX_STAGE_COUNT = 100
MAX_STALLED_STAGE_COUNT = 8
SEARCH_TOLERANCE, FINAL_TOLERANCE = 1e-4, 1e-7  # optimality gaps, in nats
MAX_FIRST_STEP = 0.3  # in standard deviations of one observation, and in a log or logit coordinate


@dataclass(eq=False)
class _Run:
    best: DeltaIterate
    elbos: list[float] = field(default_factory=list)  # at each step
    is_converged: bool = False
    stage_count: int = 0
    stalled_stage_count: int = 0  # consecutive stages without an improvement

    @property
    def is_nonfinite(self) -> bool:
        return not _is_finite(self.best)

    @property
    def is_done(self) -> bool:
        is_exhausted = self.stage_count == MAX_STAGE_COUNT or self.stalled_stage_count == MAX_STALLED_STAGE_COUNT
        return self.is_converged or self.is_nonfinite or is_exhausted


class StockOptimizer(GradientOptimizer):
    """A `LocalOptimizer` whose steps are Pyro's. `objective` is `MAP` or `POSTERIOR`."""

    def __init__(self, context: OptimizationContext, objective: Objective, tolerance: float = FINAL_TOLERANCE) -> None:
        """`tolerance` applies to the final refinement, in nats."""
        super().__init__(context, objective, tolerance)

    def run_search(self) -> Fit:
        """Return the best optimum from `--init` or from the first few default starts, with the other converged ones."""
        problem, context = self.problem, self.context
        default_count = min(STARTS_PER_COMPONENT * problem.component_count, MAX_DEFAULT_START_COUNT)
        if problem.initial_parameters:
            starts = context.compute_initial_vector()[None]
        else:
            starts = context.get_starts()[: problem.options.starts or default_count]
        runs = self._run_successive_halving(starts)
        results = [self._to_result(run) for run in runs if run.is_done and not run.is_nonfinite]
        fit = run_multistart(self, results or list(map(self._to_result, runs)), use_restarts=len(starts) > 1)
        if fit.parameters is None:
            return fit
        best, *others = fit.optima
        optima = [best, *(optimum for optimum in others if optimum.is_converged)]
        total = sum(optimum.start_fraction for optimum in optima) or 1
        return replace(fit, optima=tuple(replace(o, start_fraction=o.start_fraction / total) for o in optima))

    def optimize_vectors(self, starts: Array) -> list[OptimizationResult]:
        """Optimize `starts`, [starts, size], on the search rows. Those that are eliminated are not converged."""
        return list(map(self._to_result, self._run_successive_halving(starts)))

    def refine_on_full_data(self, result: OptimizationResult) -> OptimizationResult:
        objective = self.create_objective(self.problem.rows)
        run = _Run(objective.evaluate_vector(result.vector))
        while not run.is_done:
            self._run_stage(objective, run, self.tolerance)
        return concatenate_results(result, self._to_result(run))

    def create_objective(self, rows: Rows) -> StockObjective:
        return StockObjective(self.problem.program, rows, has_jacobian=self.objective is Objective.POSTERIOR)

    def _run_successive_halving(self, starts: Array) -> list[_Run]:
        """Eliminate the lower half of the runs after each stage, because Pyro cannot run them as a batch."""
        objective = self.create_objective(self.problem.search_rows)
        runs = survivors = [_Run(objective.evaluate_vector(start)) for start in starts]
        while active_runs := [run for run in survivors if not run.is_done]:
            for run in active_runs:
                self._run_stage(objective, run, max(self.tolerance, SEARCH_TOLERANCE))
            survivors = sorted(survivors, key=lambda run: np.inf if run.is_nonfinite else -run.best.elbo)
            survivors = survivors[: max(self.problem.component_count + 1, len(survivors) // 2)]
        return runs

    def _run_stage(self, objective: StockObjective, run: _Run, tolerance: float) -> None:
        """Test `run` for convergence, and otherwise advance it to the best iterate of one stage."""
        start, whitening_matrix = run.best, self.compute_whitening_matrix(run.best.vector)
        rounding_error = RELATIVE_ROUNDING_ERROR * abs(start.elbo)

        def compute_gap(iterate: DeltaIterate) -> float:
            return float(np.square(iterate.gradient @ whitening_matrix).sum() / 2)

        def is_stationary(iterate: DeltaIterate) -> bool:
            return compute_gap(iterate) < max(tolerance, rounding_error)

        run.elbos = run.elbos or [start.elbo]
        if is_stationary(start):
            run.is_converged = True
            return
        distance = np.sqrt(2 * compute_gap(start) / len(start.vector))  # for each axis, in standard errors
        matrix = self._limit_steps(distance * whitening_matrix) / 4**run.stalled_stage_count
        _, *iterates = objective.run_delta_steps(start.vector, matrix, STAGE_STEP_COUNT + 1, is_stationary)
        candidates = [start, *filter(_is_finite, iterates)]
        min_elbo = max(iterate.elbo for iterate in candidates) - 10 * rounding_error
        run.best = min((iterate for iterate in candidates if iterate.elbo >= min_elbo), key=compute_gap)
        run.elbos += [iterate.elbo for iterate in iterates]
        run.stage_count += 1
        run.stalled_stage_count = run.stalled_stage_count + 1 if run.best is start else 0

    def _limit_steps(self, matrix: Array) -> Array:
        """Return the principal axes of `matrix`, each shortened to `MAX_FIRST_STEP`. A flat direction has no limit."""
        basis = self.context.whitening_matrix * np.sqrt(self.problem.rows.total)
        rotation, lengths, _ = np.linalg.svd(np.linalg.solve(basis, matrix))
        axes = basis @ rotation
        link_lengths = np.abs(axes[self.problem.layout.constrained_mask]).max(0, initial=1)
        return axes * np.minimum(lengths, MAX_FIRST_STEP / link_lengths)

    def _to_result(self, run: _Run) -> OptimizationResult:
        vector, elbo, _ = run.best
        is_nonfinite = run.is_nonfinite or self._is_prior_unbounded(vector, run.is_converged)
        trace = tuple(enumerate(run.elbos))
        return OptimizationResult(vector, elbo, run.is_converged, is_nonfinite, max(0, len(trace) - 1), trace)


def _is_finite(iterate: DeltaIterate) -> bool:
    return bool(np.isfinite(iterate.elbo + iterate.gradient.sum()))
