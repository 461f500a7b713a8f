"""`pyro-map`: Pyro's own `SVI` loop with `AutoDelta` on the eager program, as a slow reference for `map`."""

import numpy as np

from workbench.density.kernels import Objective
from workbench.inference.context import OptimizationContext, get_context, run_with_verified_context
from workbench.inference.fit import Fit
from workbench.inference.problem import Problem
from workbench.inference.stock_checks import check_availability, check_log_density
from workbench.inference.stock_optimizer import StockOptimizer
from workbench.utils.typing import Array

MAX_ELEMENTS = 4_000_000  # TraceEnum_ELBO holds every row in one autograd graph


def fit_problem(problem: Problem) -> Fit:
    def run_search(context: OptimizationContext) -> tuple[Fit, Array]:
        optimizer = StockOptimizer(context, Objective.MAP)
        fit = optimizer.run_search()
        if fit.parameters is None:
            return fit, np.empty((0, problem.layout.size))
        vector = optimizer.to_vector(fit.parameters)
        return check_log_density(fit, optimizer.create_objective(problem.rows), vector), vector[None]

    return check_availability(problem, MAX_ELEMENTS, "map") or run_with_verified_context(
        get_context(problem), run_search
    )
