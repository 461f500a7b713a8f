"""`workbench.check`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.api.result_classes import Results
from workbench.density.kernels import Objective
from workbench.derivation.verification.synthetic_data import SyntheticProblemFactory
from workbench.derivation.verification.updates import FunctionUpdate, HookUpdate
from workbench.derivation.verification.verifier import UpdateVerifier
from workbench.errors import OptionError
from workbench.evaluation.provenance import describe_run
from workbench.inference.options import FitOptions
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.loader import ModelSource, describe_model_source, load_model
from workbench.results.check import CheckVerdict
from workbench.results.storage import OutputDirectory
from workbench.utils.serialization import to_json_value

OBJECTIVES = {"mle": Objective.LIKELIHOOD, "map": Objective.MAP}


class CheckResult(Results):
    """The result of `check`. Its `repr` is the command's text."""

    @property
    def verdict(self) -> str:
        """`exact`, `ascending` or `wrong`."""
        return self["verdict"]

    @property
    def faulty(self) -> list[str]:
        """The parameters whose update is not the exact one."""
        return self["faulty"]

    def __bool__(self) -> bool:
        """Return False for a wrong update, so that `assert check(...)` fails."""
        return self.verdict != CheckVerdict.WRONG


def check(
    model: ModelSource,
    data: Any = None,
    *,
    update: str | Callable[..., Any] | None = None,
    objective: str = "mle",
    components: int | None = None,
    column: str | Sequence[str] | None = None,
    count: Any = None,
    trials: Any = None,
    predictor: str | Sequence[str] | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    init: Mapping[str, Any] | None = None,
    fix: Mapping[str, Any] | None = None,
    prior: Mapping[str, Any] | None = None,
    seed: int = 0,
    out: str | Path | OutputDirectory | None = None,
    **settings: Any,
) -> CheckResult:
    """Compare a hand-derived EM step with the exact one, which is computed from the Pyro program alone.

    `update` is a function `step(params, data)` or "FILE.py:FUNCTION". If it is None, the model file's own E-step and
    M-step are checked. `objective` is "mle" or "map". If `data` is None, synthetic data is generated to expose
    mistakes. A wrong derivation is a result, not an error. Invalid input raises `workbench.InputError`.
    """
    if not isinstance(objective, str) or objective not in OBJECTIVES:
        raise OptionError("objective", f"is mle or map, not {objective!r}.")
    output_directory = None if out is None else OutputDirectory.from_option(out)
    data_keywords = {"column": column, "count": count, "trials": trials, "predictor": predictor}
    data_keywords |= {"missing": missing, "encoding": encoding, "decimal": decimal, "header": header}
    for name, value in {**data_keywords, "init": init or None}.items():
        if data is None and value is not None:
            raise OptionError(name, "goes with your own data. Name a data file, or leave it out.")
    loaded_model = load_model(model)
    tested_update = HookUpdate(loaded_model) if update is None else FunctionUpdate(update, loaded_model)
    fit_keywords: dict[str, Any] = {"components": components, "init": init, "fix": fix, "prior": prior, "seed": seed}
    options = FitOptions(
        **fit_keywords, settings={name: value for name, value in settings.items() if value is not None}
    )
    problem = None if data is None else prepare_problem(loaded_model, data, **data_keywords, **fit_keywords, **settings)
    data_path = problem.origin.data if problem and problem.origin else None
    saved_options = {"model": describe_model_source(model, loaded_model), "data": data_path}
    saved_options |= data_keywords | options.to_keywords()
    avoids_adapted_prior = objective == "map" and not tested_update.receives_prior
    factory = SyntheticProblemFactory(loaded_model, replace(options, init={}), avoids_adapted_prior)
    with isolate_global_state():
        record = UpdateVerifier(tested_update, factory, OBJECTIVES[objective]).verify_update(
            problem, describe_run("check", loaded_model.name, saved_options, seed)
        )
    result = CheckResult(to_json_value(record))
    if output_directory:
        result.save(output_directory)
    return result
