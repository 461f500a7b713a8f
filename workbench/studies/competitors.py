"""Run a user's EM update or fitting function as a competitor."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.catalog.methods import Target
from workbench.errors import InputError, ModelError, OptionError
from workbench.inference.degeneracy import find_degeneracy
from workbench.inference.em.user_update import bind_update, create_log_joint_function, fit_with_update
from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.problem import Problem
from workbench.modeling.isolation import seed_torch
from workbench.modeling.user_functions import (
    UserFunction,
    build_arguments,
    copy_arguments,
    reshape_parameters,
)
from workbench.studies.design import Competitor, CompetitorKind
from workbench.utils.timing import measure_time
from workbench.utils.typing import Array, Arrays

RETURN_KEYS = ("estimate", "std_error", "interval", "draws", "converged")
MIN_DRAWS = 100


@dataclass(frozen=True, eq=False)
class CompetitorResult:
    """A fit, with the standard errors and intervals that a user's function returned for its free sites."""

    fit: Fit
    std_error: Arrays = field(default_factory=dict)
    interval: Arrays = field(default_factory=dict)  # the last axis holds the lower and the upper limit


def run_user_function(competitor: Competitor, function: UserFunction, problem: Problem) -> CompetitorResult:
    """Fit `problem` with a user's function. An error in it, or an invalid return value, becomes the fit's status."""
    is_update = competitor.kind is CompetitorKind.UPDATE
    try:
        with _seed_global_generators(problem.options.seed), measure_time() as timer:
            returned = _run_update(function, problem, competitor.target) if is_update else _call_fit(function, problem)
        result = returned if is_update else _parse_return_value(returned, problem, competitor.target)
    except InputError as error:
        result = CompetitorResult(Fit.from_error(error))
    return replace(result, fit=replace(result.fit, seconds=timer.seconds, setup_seconds=timer.setup_seconds))


def _run_update(step: UserFunction, problem: Problem, target: Target | None) -> CompetitorResult:
    with_prior = target is Target.MAP
    update = bind_update(step, problem, with_prior=with_prior)
    return CompetitorResult(fit_with_update(problem, update, with_prior=with_prior))


def _call_fit(function: UserFunction, problem: Problem) -> Any:
    arguments = build_arguments(problem.program, problem.dataset.columns, problem.options.seed)
    return function.call(copy_arguments(function.select_arguments(arguments)))


def _parse_return_value(returned: Any, problem: Problem, target: Target | None) -> CompetitorResult:
    """Parse what a fitting function returned: the parameters by name, or a dict with some of `RETURN_KEYS`."""
    if not (isinstance(returned, Mapping) and returned.keys() & {"estimate", "draws"}):
        returned = {"estimate": returned}
    if unknown_keys := [key for key in returned if key not in RETURN_KEYS]:
        raise ModelError(f"the function returned {unknown_keys[0]!r}, which is none of: {', '.join(RETURN_KEYS)}")
    fit, layout = Fit(Status.CONVERGED), problem.layout
    if not returned.get("converged", True):
        fit = Fit(Status.NOT_CONVERGED, "the function returned converged=False", ReasonCode.REPORTED_BY_FUNCTION)
    if "draws" in returned:
        return CompetitorResult(replace(fit, draws=_parse_draws(returned["draws"], problem)))
    try:
        parameters = layout.validate_values(reshape_parameters(returned["estimate"], layout, "estimate"), "estimate")
    except OptionError as error:
        raise ModelError(error.format_message("the function's estimate of")) from None
    compute_log_joint = create_log_joint_function(problem, parameters)
    if degeneracy := find_degeneracy(problem, compute_log_joint, problem.rows, has_prior=target is not Target.MLE):
        return CompetitorResult(Fit.from_degeneracy(degeneracy))
    return CompetitorResult(
        replace(fit, parameters=parameters),
        reshape_parameters(returned.get("std_error", {}), layout, "std_error", is_partial=True),
        reshape_parameters(returned.get("interval", {}), layout, "interval", trailing_shape=(2,), is_partial=True),
    )


def _parse_draws(returned: Any, problem: Problem) -> Array:
    """Return the draws as one chain of unconstrained vectors, [1, draws, size]."""
    draws = reshape_parameters(returned, problem.layout, "draws", has_draw_axis=True)
    if len(draw_counts := {len(values) for values in draws.values()}) > 1 or min(draw_counts) < MIN_DRAWS:
        raise ModelError(f"every parameter needs the same number of draws, at least {MIN_DRAWS}")
    return problem.alignment_density.unconstrain_parameters(problem.layout.packing.pack(draws, (1, *draw_counts)))


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's global generators, so that a function's draws do not depend on the worker."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))  # noqa: NPY002
    try:
        with seed_torch(seed):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
