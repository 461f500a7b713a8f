"""Whether `TraceEnum_ELBO` applies to a problem, and whether it gives the density that the other methods use."""

import math

from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.problem import Problem
from workbench.modeling.stock_svi import StockObjective
from workbench.utils.limits import MAX_PARAMETERS
from workbench.utils.typing import Array

ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-5, 1e-9


def check_availability(
    problem: Problem, max_element_count: int, alternative: str, max_parameter_count: int = MAX_PARAMETERS
) -> Fit | None:
    """Return a skipped fit that suggests the method `alternative`, or None if Pyro's loop can run on `problem`."""
    program = problem.program
    max_row_count = max_element_count // (problem.component_count * program.column_count)
    if len(problem.rows) > max_row_count:
        reason = f"Pyro's SVI loop is limited to {max_row_count:,} distinct rows for this model; use {alternative}"
        return Fit(Status.SKIPPED, reason, ReasonCode.UNAVAILABLE)
    if problem.layout.size > max_parameter_count:
        reason = f"Pyro's SVI loop is limited to {max_parameter_count:,} parameters with this guide; use {alternative}"
        return Fit(Status.SKIPPED, reason, ReasonCode.UNAVAILABLE)
    objective = StockObjective(program, program.example_rows, has_jacobian=False)
    try:
        objective.evaluate_vector(program.unconstrain_parameters(program.prior_medians))
    except ValueError as error:  # for example, two sites of one row with different scales
        message = str(error).splitlines()[0].rstrip(".")
        reason = f"Pyro's TraceEnum_ELBO rejects this program ({message}); use {alternative}"
        return Fit(Status.SKIPPED, reason, ReasonCode.UNAVAILABLE)
    return None


def check_log_density(fit: Fit, objective: StockObjective, vector: Array) -> Fit:
    """Return `fit`, as failed if `objective` at `vector` differs from the eager density of the other methods.

    Every estimate is scored with that density, so a comparison of the scores could not reveal a difference.
    """
    program, stock_value = objective.program, objective.evaluate_vector(vector).elbo
    terms, log_likelihood = (
        program.evaluate(vector),
        program.compute_log_likelihood(program.constrain_vector(vector), objective.rows),
    )
    value = log_likelihood + float(terms.log_prior + terms.log_jacobian * objective.has_jacobian)
    if math.isclose(stock_value, value, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE):
        return fit
    reason = (
        f"Pyro's TraceEnum_ELBO gives a log posterior of {stock_value:.6f} where the other methods' density gives "
        f"{value:.6f}, so they do not fit the same model"
    )
    return fit.with_failure(reason, ReasonCode.DENSITY_MISMATCH)
