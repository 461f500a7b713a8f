"""Run a method by name. An exception inside it becomes the fit's status, so other methods keep their results."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from workbench.catalog.methods import METHODS, MethodSpec, Target, find_optimizer
from workbench.inference.em.closed_form import get_unavailable_reason
from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.initialization import get_start_count
from workbench.inference.problem import Problem
from workbench.modeling.isolation import isolate_global_state
from workbench.utils.timing import measure_setup_time, measure_time

MAX_BATCH_START_COUNT = 16_000  # bounds the memory of one batch


def run_method(method: str | MethodSpec, problem: Problem) -> Fit:
    """Fit `problem` with `method`, which is a name or an entry, and record the duration in the fit."""
    spec = METHODS[method] if isinstance(method, str) else method
    if spec.target is Target.POSTERIOR and (reason := problem.layout.missing_prior_reason):
        return Fit(Status.SKIPPED, reason, ReasonCode.UNAVAILABLE)
    with measure_time() as timer:
        module = _import_method(spec)
        try:
            with isolate_global_state():
                fit = module.fit_problem(problem, **spec.arguments)
        except Exception as error:
            fit = Fit.from_error(error)
    return replace(fit, seconds=timer.seconds, setup_seconds=timer.setup_seconds)


def fit_problems(problems: Sequence[Problem], method: str) -> list[Fit]:
    """Fit problems that share a model and options, as one batch if `method` supports it.

    The duration of a batch is divided equally among its fits.
    """
    problem_count = len(problems)
    if problem_count < 2 or not METHODS[method].supports_batching:
        return [run_method(method, problem) for problem in problems]
    start_count = 1 if problems[0].initial_parameters else get_start_count(problems[0])
    if problem_count * start_count > MAX_BATCH_START_COUNT:
        middle = problem_count // 2
        return fit_problems(problems[:middle], method) + fit_problems(problems[middle:], method)
    try:
        with measure_time() as timer, isolate_global_state():
            fits = _import_method(METHODS[method]).fit_problems(problems, **METHODS[method].arguments)
    except Exception:  # when fitted singly, only the faulty problem fails, and its fit gives the reason
        return [run_method(method, problem) for problem in problems]
    seconds, setup_seconds = timer.seconds / problem_count, timer.setup_seconds / problem_count
    return [replace(fit, seconds=seconds, setup_seconds=setup_seconds) for fit in fits]


def select_optimizer(problem: Problem, target: Target, *, prefer_em: bool = True) -> str:
    """Return the name of an optimizer for `target`. Hand-written EM is preferred because it supports batching."""
    use_em = prefer_em and get_unavailable_reason(problem, target.uses_prior) is None
    return find_optimizer(Target.MAP if target.uses_prior else Target.MLE, is_hand_written=use_em)


def _import_method(spec: MethodSpec) -> ModuleType:
    with measure_setup_time():
        return import_module(f"workbench.inference.methods.{spec.module}")
