"""`update`: the user's own step, run with the starts, the acceleration and the stopping rule of `em`.

Acceleration finds a step's fixed point even if the step itself does not lead there, and the starts are not the step's
own work. So a converged fit is accepted only if plain steps ascend, and if the step can return to the estimate.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from workbench.errors import ModelError
from workbench.inference.em.driver import (
    CHECK_HINT,
    DEFAULT_TOLERANCE,
    Acceleration,
    measure_objective_decrease,
    run_em,
)
from workbench.inference.em.user_update import UpdateOptimizer, bind_update
from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.problem import Problem
from workbench.modeling.user_functions import UserFunction
from workbench.numerics.active_set import OptimizationResult
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array

PROBE_COUNT = 3
PLAIN_STEP_COUNT = 3
SHORT_RUN_LENGTH = 150
SIMPLEX_TOLERANCE = 1e-5  # admits single precision
MAX_PROBE_LOSS = 0.5  # nats below the estimate, which is within its basin of attraction
RETURN_TOLERANCE = 1e-4  # nats
MAX_OBSERVATIONS = 10_000_000  # with --count, which the step receives as repeated rows


def fit_problem(problem: Problem, step: UserFunction, with_prior: bool = False) -> Fit:
    if problem.dataset.counts is not None and problem.rows.total > MAX_OBSERVATIONS:
        reason = f"the step receives a row for each observation, and --count gives more than {MAX_OBSERVATIONS:,}"
        return Fit(Status.SKIPPED, reason, ReasonCode.UNAVAILABLE)
    update = bind_update(step, problem, with_prior=with_prior)
    optimizer = UpdateOptimizer(problem, update, with_prior, record_trace=True)
    try:
        _validate_first_step(optimizer)
        fit = _check_starts(optimizer) or optimizer.run_search()
    except ModelError as error:
        return Fit(Status.FAILED, f"{str(error).rstrip('.')}; try `workbench check`", ReasonCode.MODEL_ERROR)
    if fit.status is Status.DEGENERATE:  # a step that returns NaN looks the same as a collapse
        return replace(fit, reason=f"{fit.reason}; if the Pyro methods have an estimate, try `workbench check`")
    return fit if fit.parameters is None else _check_estimate(optimizer, fit)


def _validate_first_step(optimizer: UpdateOptimizer) -> None:
    """Raise `ModelError` for probabilities that do not sum to 1. Pyro normalizes them, so the objective is the same."""
    parameters = optimizer.update(optimizer.to_parameters(optimizer.starts[0])) or {}
    for site in optimizer.problem.layout.free_sites:
        if site.is_simplex and (errors := np.abs(parameters[site.name].sum(-1) - 1)).max() > SIMPLEX_TOLERANCE:
            total = parameters[site.name].sum(-1).flat[errors.argmax()]
            raise ModelError(f"the step returned {site.name} that sum to {total:.6g}, not 1")


def _check_starts(optimizer: UpdateOptimizer) -> Fit | None:
    """Return a failed fit if short runs from a few starts descend. The search would cycle to its iteration limit."""
    step, starts = optimizer.search_step, optimizer.starts[:PROBE_COUNT]
    first_steps = run_em(step, starts, Acceleration.NONE, max_iterations=1, record_trace=True)
    short_runs = run_em(
        step, starts, Acceleration.SQUAREM, scales=optimizer.scales, max_iterations=SHORT_RUN_LENGTH, record_trace=True
    )
    return _check_ascent(optimizer, [*first_steps, *(result for result in short_runs if not result.is_converged)])


def _check_estimate(optimizer: UpdateOptimizer, fit: Fit) -> Fit:
    """Return `fit`, unless the step descends near its estimate or does not return to it."""
    assert fit.parameters is not None
    step, probes = optimizer.search_step, np.array(list(_sample_probes(optimizer, optimizer.to_vector(fit.parameters))))
    plain_runs = run_em(step, probes, Acceleration.NONE, max_iterations=PLAIN_STEP_COUNT, record_trace=True)
    if failed_fit := _check_ascent(optimizer, plain_runs):
        return failed_fit
    if fit.status is not Status.CONVERGED:
        return fit
    value, results = fit.optima[0].objective_value, run_em(step, probes, Acceleration.NEWTON, scales=optimizer.scales)
    shortfall = np.median([np.inf if result.is_nonfinite else value - result.objective_value for result in results])
    if shortfall <= RETURN_TOLERANCE + DEFAULT_TOLERANCE.relative * abs(value):
        return fit
    reason = f"started near its own estimate, the step does not return to it; {CHECK_HINT}"
    return replace(fit, status=Status.NOT_CONVERGED, reason=reason, reason_code=ReasonCode.NONSTATIONARY)


def _check_ascent(optimizer: UpdateOptimizer, results: Iterable[OptimizationResult]) -> Fit | None:
    """Return a failed fit if a trace decreases beyond rounding."""
    for result in results:
        values = [value for _, value in result.objective_trace if np.isfinite(value)]
        if result.is_nonfinite:  # near a collapse the values are erratic, but far above the first
            values = [*values[:1], min(values, default=0)]
        if decrease := measure_objective_decrease(optimizer.search_step, values, result.vector, optimizer.scales):
            objective_name = "log posterior" if optimizer.has_prior else "log likelihood"
            reason = f"one step lowered the {objective_name} by {decrease:.3g}, which EM cannot do; {CHECK_HINT}"
            return Fit(Status.FAILED, reason, ReasonCode.OBJECTIVE_DECREASE)
    return None


def _sample_probes(optimizer: UpdateOptimizer, estimate: Array) -> Iterator[Array]:
    """Yield packed parameters near `estimate`. Each lies on a segment toward a random valid point, so it is valid."""
    problem, fractions = optimizer.problem, 0.5 ** np.arange(1, 50)[:, None]
    rng = problem.create_rng(RandomStream.UPDATE_PROBES)
    (value,) = optimizer.compute_objective(estimate[None])
    for _ in range(PROBE_COUNT):
        probe, sites = estimate, problem.layout.free_sites
        # The sites move one at a time, so that the most sensitive does not limit the others.
        for index, site in enumerate(sites, 1):
            end = {**optimizer.to_parameters(probe), site.name: site.sample_perturbed_value(rng, 1.0)}
            candidates = probe + fractions * (optimizer.to_vector(end) - probe)
            min_value = value - MAX_PROBE_LOSS * index / len(sites)
            probe = next((c for c in candidates if optimizer.compute_objective(c[None])[0] > min_value), probe)
        yield probe
