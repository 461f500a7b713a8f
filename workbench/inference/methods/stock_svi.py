"""`pyro-svi`: Pyro's own `SVI` loop with `AutoMultivariateNormal` on the eager program, as a slow reference for `svi`.

Stochastic gradient steps only fluctuate around the maximum, so the loop runs in stages and averages the iterates of
each (Polyak and Juditsky, 1992). A stage starts at the last average, with twice the steps and a lower learning rate.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.density.verification import run_with_verified_density, select_verified_density
from workbench.inference.context import get_context
from workbench.inference.fit import Fit, Optimum
from workbench.inference.posterior.laplace import Mode, approximate_mode
from workbench.inference.posterior.modes import select_dominant_modes
from workbench.inference.posterior.normal_guide import (
    MAX_LOG_MASS_GAP,
    MAX_STARTS,
    GaussianApproximation,
    estimate_averaging_loss,
    sample_guide,
    sample_particles,
)
from workbench.inference.problem import Problem
from workbench.inference.stock_checks import check_availability, check_log_density
from workbench.inference.stock_optimizer import SEARCH_TOLERANCE, StockOptimizer
from workbench.modeling.isolation import seed_torch
from workbench.modeling.stock_svi import LearningRates, StockObjective
from workbench.numerics.active_set import ObjectiveTrace, OptimizationResult
from workbench.utils.progress import report_progress
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array

MAX_ELEMENTS = 400_000
MAX_PARAMETER_COUNT = 150  # the guide has half the square of this many, and the steps grow in proportion to it
INITIAL_SCALE = 0.7  # relative to the Laplace approximation
# The first stage. The noise in a row of the Cholesky factor grows with its length, so larger models take smaller steps.
MIN_STEP_COUNT, STEPS_PER_PARAMETER = 120, 6
LOC_RATE, MAX_SCALE_RATE, ROW_SCALE_RATE = 0.15, 0.05, 0.5
MIN_STAGE_COUNT, MAX_STAGE_COUNT = 3, 6
MAX_NONFINITE_STAGE_COUNT = 4
# Between the averages of two stages.
CHANGE_TOLERANCE = 0.2  # of a mean in standard deviations, and of a log standard deviation
GAIN_TOLERANCE = 0.04  # nats, beyond what the longer average explains
SCORE_PARTICLE_COUNT = 512
TRACE_POINT_COUNT = 120

type GuideScorer = Callable[[Array, Array], float]  # of a guide's `loc` and `scale_tril`


@dataclass(eq=False)
class _Run:
    loc: Array
    scale_tril: Array
    elbos: list[float] = field(default_factory=list)  # at each step
    score: float = -np.inf
    stage_count: int = 0
    nonfinite_stage_count: int = 0
    is_converged: bool = False

    @property
    def is_done(self) -> bool:
        is_exhausted = self.stage_count == MAX_STAGE_COUNT or self.nonfinite_stage_count == MAX_NONFINITE_STAGE_COUNT
        return self.is_converged or is_exhausted


def fit_problem(problem: Problem) -> Fit:
    if skipped_fit := check_availability(problem, MAX_ELEMENTS, "svi", MAX_PARAMETER_COUNT):
        return skipped_fit
    context, rng = get_context(problem), problem.create_rng(RandomStream.PYRO_SVI)
    optimizer = StockOptimizer(context, Objective.POSTERIOR, SEARCH_TOLERANCE)
    search_fit = optimizer.run_search()
    if search_fit.parameters is None:
        return search_fit
    objective, modes = optimizer.create_objective(problem.rows), _approximate_modes(optimizer, search_fit.optima)
    density = select_verified_density(optimizer.full_density, np.array([mode.vector for mode in modes]))
    particles = sample_particles(max(SCORE_PARTICLE_COUNT, 4 * problem.layout.size), problem.layout.size, rng)

    def score_guide(loc: Array, scale_tril: Array) -> float:
        """Return the ELBO up to a constant. Pyro's own estimate is too noisy to rank two similar guides."""
        log_densities = density.compute_objective(loc + particles @ scale_tril.T, Objective.POSTERIOR)
        return float(np.nan_to_num(log_densities.mean(), nan=-np.inf) + np.log(scale_tril.diagonal()).sum())

    with seed_torch(int(rng.integers(2**62))):
        run = _maximize_elbo(objective, modes, score_guide)
    approximation = GaussianApproximation(run.loc, run.scale_tril, run.score, len(run.elbos), run.is_converged)

    def sample(density: BatchedDensity) -> tuple[Fit, Array]:
        fit = sample_guide(problem, density, approximation, rng)
        assert fit.draws is not None
        return fit, fit.draws[0]

    fit = replace(run_with_verified_density(density, sample), objective_trace=_average_trace(np.array(run.elbos)))
    return check_log_density(fit, objective, run.loc)


def _approximate_modes(optimizer: StockOptimizer, optima: tuple[Optimum, ...]) -> list[Mode]:
    """Return the Laplace approximations of the optima with the most mass."""
    maxima = (
        OptimizationResult(optimizer.to_vector(optimum.parameters), optimum.objective_value, optimum.is_converged)
        for optimum in optima
        if not optimum.degeneracy
    )
    modes = sorted((approximate_mode(optimizer, maximum) for maximum in maxima), key=lambda mode: -mode.log_mass)
    return select_dominant_modes(modes[:MAX_STARTS], MAX_LOG_MASS_GAP)


def _maximize_elbo(objective: StockObjective, modes: list[Mode], score_guide: GuideScorer) -> _Run:
    """Start a guide at each of `modes`. After two stages, continue only the one with the highest ELBO."""
    runs = [_Run(mode.vector, INITIAL_SCALE * mode.cholesky_factor) for mode in modes]
    for run in runs:
        while run.stage_count < 2 and not run.is_done:
            _run_stage(objective, run, score_guide)
    best = max(runs, key=lambda run: run.score)
    while not best.is_done:
        report_progress(best.stage_count / MAX_STAGE_COUNT)
        _run_stage(objective, best, score_guide)
    return best


def _run_stage(objective: StockObjective, run: _Run, score_guide: GuideScorer) -> None:
    size, decay = len(run.loc), 0.5 ** (run.stage_count + run.nonfinite_stage_count)
    step_count = max(MIN_STEP_COUNT, STEPS_PER_PARAMETER * size) << run.stage_count
    # The mean's rate decays more slowly, because the ELBO of overlapping components is nearly flat along a ridge.
    rates = LearningRates(LOC_RATE * np.sqrt(decay), min(MAX_SCALE_RATE, ROW_SCALE_RATE / size) * decay)
    loc, scale_tril, elbos = objective.run_normal_steps(run.loc, run.scale_tril, step_count, rates)
    if not np.isfinite(elbos.sum() + loc.sum() + scale_tril.sum()):  # repeat it from a narrower guide
        run.scale_tril, run.nonfinite_stage_count = run.scale_tril / 2, run.nonfinite_stage_count + 1
        return
    score = score_guide(loc, scale_tril)
    scales, previous_scales = (np.linalg.norm(factor, axis=1) for factor in (scale_tril, run.scale_tril))
    change = np.abs([(loc - run.loc) / scales, np.log(scales / previous_scales)]).max()
    max_gain = GAIN_TOLERANCE + 1.5 * estimate_averaging_loss(size, step_count)
    is_stationary = change < CHANGE_TOLERANCE and abs(score - run.score) < max_gain
    run.loc, run.scale_tril, run.score = loc, scale_tril, score
    run.elbos += elbos.tolist()
    run.stage_count += 1
    run.is_converged = bool(is_stationary) and run.stage_count >= MIN_STAGE_COUNT


def _average_trace(elbos: Array) -> ObjectiveTrace:
    """Return the last step and the mean ELBO of each of at most `TRACE_POINT_COUNT` consecutive windows."""
    windows = np.array_split(np.arange(len(elbos)), TRACE_POINT_COUNT)
    return tuple((int(window[-1]) + 1, float(elbos[window].mean())) for window in windows if len(window))
