"""`mle` and `map`: gradient-based optimization of the Pyro program from several starts."""

from dataclasses import replace

import numpy as np

from workbench.density.kernels import Objective
from workbench.inference.context import OptimizationContext, get_context, run_with_verified_context
from workbench.inference.degeneracy import EMPTY_COMPONENT
from workbench.inference.fit import Degeneracy, Fit, ReasonCode
from workbench.inference.gradient_optimizer import GradientOptimizer
from workbench.inference.multistart import run_multistart
from workbench.inference.problem import Problem
from workbench.utils.typing import Array

MAX_EMPTY_MODE_EXCESS = 50  # nats by which a discarded mode with an empty component may exceed the estimate
PRIOR_CONFLICT = Degeneracy(
    ReasonCode.EMPTY_COMPONENT,
    "the prior outweighs the data, and the posterior mode leaves a component with no rows; "
    "put the prior on the scale of the data",
)


def fit_problem(problem: Problem, with_prior: bool = False) -> Fit:
    def run_search(context: OptimizationContext) -> tuple[Fit, Array]:
        optimizer = GradientOptimizer(context, Objective.MAP if with_prior else Objective.LIKELIHOOD)
        if problem.initial_parameters:
            starts = context.compute_initial_vector()[None]
        else:
            starts = context.get_posterior_starts() if with_prior else context.get_starts()
        fit = run_multistart(optimizer, optimizer.optimize_vectors(starts), use_restarts=len(starts) > 1)
        if with_prior and context.with_weak_prior() is not context:
            fit = _check_prior_conflict(fit)
        return fit, optimizer.to_vector(fit.parameters)[None] if fit.parameters else np.empty((0, problem.layout.size))

    context = get_context(problem)
    return run_with_verified_context(context if with_prior else context.with_weak_prior(), run_search)


def _check_prior_conflict(fit: Fit) -> Fit:
    """Return `fit`, or a degenerate one if a mode with an empty component is far higher than any valid mode."""
    empty_values = [optimum.objective_value for optimum in fit.optima if optimum.degeneracy == EMPTY_COMPONENT]
    is_minor_mode = fit.has_estimate and any(
        v > fit.optima[0].objective_value + MAX_EMPTY_MODE_EXCESS for v in empty_values
    )
    if not (is_minor_mode or fit.reason_code is ReasonCode.EMPTY_COMPONENT):
        return fit
    optima = tuple(replace(optimum, degeneracy=optimum.degeneracy or PRIOR_CONFLICT) for optimum in fit.optima)
    return Fit.from_degeneracy(PRIOR_CONFLICT, optima)
