"""`workbench.compare`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.api.result_classes import Comparison
from workbench.catalog.methods import (
    METHODS,
    UPDATE_METHOD,
    Target,
    build_update_spec,
    find_optimizer,
    parse_method_names,
)
from workbench.comparison.runner import run_comparison
from workbench.errors import OptionError
from workbench.inference.em.user_update import validate_step_signature
from workbench.inference.problem import prepare_problem
from workbench.modeling.loader import ModelSource
from workbench.modeling.user_functions import bind_step, load_function
from workbench.results.storage import OutputDirectory
from workbench.utils.progress import ProgressCallback, track_stage
from workbench.utils.serialization import to_json_value


def compare(
    model: ModelSource,
    data: Any,
    *,
    methods: str | Sequence[str] | None = None,
    update: str | Callable[..., Any] | None = None,
    objective: str | None = None,
    components: int | None = None,
    column: str | Sequence[str] | None = None,
    count: Any = None,
    trials: Any = None,
    labels: Any = None,
    predictor: str | Sequence[str] | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    init: Mapping[str, Any] | None = None,
    fix: Mapping[str, Any] | None = None,
    prior: Mapping[str, Any] | None = None,
    max_iter: int | None = None,
    starts: int | None = None,
    draws: int | None = None,
    chains: int | None = None,
    compile: str = "auto",
    seed: int = 0,
    out: str | Path | OutputDirectory | None = None,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> Comparison:
    """Fit `model` to `data` by several methods and report whether they agree.

    `model` is a built-in name, "FILE.py", "FILE.py:FUNCTION" or a Pyro function.
    `data` is a path, list, array, tensor or data frame.
    The keywords are the command's options, and `settings` are the model's own, such as `equal_variance=True`.
    `methods` may be "all". `update` is an EM step, as a function or "FILE.py:FUNCTION". It runs as the method `update`,
    and is compared with the Pyro method for its `objective`, which is "mle" (the default) or "map".
    Nothing is written unless `out` names a directory. Invalid input raises `workbench.InputError`.
    """
    target = _parse_objective(objective, has_update=update is not None)
    method_names = _select_methods(methods, target)
    output_directory = None if out is None else OutputDirectory.from_option(out)
    problem = prepare_problem(
        model,
        data,
        column=column,
        count=count,
        trials=trials,
        labels=labels,
        predictor=predictor,
        missing=missing,
        encoding=encoding,
        decimal=decimal,
        header=header,
        components=components,
        init=init,
        fix=fix,
        prior=prior,
        max_iter=max_iter,
        starts=starts,
        draws=draws,
        chains=chains,
        compile=compile,
        seed=seed,
        **settings,
    )
    registry, saved_options = dict(METHODS), {}
    if update is not None and target:
        step = bind_step(load_function(update), problem.model.settings)
        validate_step_signature(step, problem)
        registry[UPDATE_METHOD] = build_update_spec(step, target)
        saved_options = {
            "update": f"<function {step.name}>" if callable(update) else str(update),
            "objective": target.value,
        }
    record, estimates = run_comparison(problem, method_names, progress, registry, **saved_options)
    comparison = Comparison(to_json_value(record), problem, estimates)
    if output_directory:
        with track_stage("report", progress):
            comparison.save(output_directory)
    return comparison


def _parse_objective(objective: Any, *, has_update: bool) -> Target | None:
    """Return the target of the user's step, or None if there is no step."""
    if objective is not None and not has_update:
        raise OptionError("objective", "is that of your own step. Give the step too, as the update FILE.py:FUNCTION.")
    if objective not in (None, Target.MLE, Target.MAP):
        raise OptionError("objective", f"is mle or map, not {objective!r}.")
    return Target(objective or Target.MLE) if has_update else None


def _select_methods(methods: str | Sequence[str] | None, update_target: Target | None) -> list[str]:
    """Return the method names. A step that `methods` does not list is added, along with its partner."""
    names = parse_method_names(methods)
    if UPDATE_METHOD in names and update_target is None:
        raise OptionError("update", "is required by the method update. Give your step as FILE.py:FUNCTION.")
    if UPDATE_METHOD in names or update_target is None:
        return names
    return list(dict.fromkeys([*names, find_optimizer(update_target, is_hand_written=False), UPDATE_METHOD]))
