"""`workbench.steps`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.api.result_classes import Results
from workbench.catalog.methods import METHODS, MethodKind
from workbench.derivation.walkthrough.runner import EMWalkthrough
from workbench.errors import OptionError
from workbench.evaluation.provenance import describe_problem
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.loader import ModelSource
from workbench.results.storage import OutputDirectory
from workbench.utils.serialization import to_json_value
from workbench.utils.validation import validate_integer

EM_METHODS = [name for name, spec in METHODS.items() if spec.is_hand_written and spec.kind is MethodKind.OPTIMIZER]
DEFAULT_ITERATIONS = 100
MAX_ITERATIONS = 10_000


def steps(
    model: ModelSource,
    data: Any,
    *,
    method: str = "em",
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
    max_iter: int | None = None,
    seed: int = 0,
    out: str | Path | OutputDirectory | None = None,
    **settings: Any,
) -> Results:
    """Run plain EM from one start, and record every quantity of a worked example under `result["steps"]`.

    `method` is "em", "em-map" or "hard-em". It stops when the objective no longer increases, or after `max_iter` steps
    (default 100). The other keywords are those of `workbench.compare`. Nothing is written if `out` is None.
    """
    method_name = str(method).strip().lower().replace("_", "-")
    if method_name not in EM_METHODS:
        raise OptionError("method", f"is one of {', '.join(EM_METHODS)}, not {method!r}.")
    max_iterations = validate_integer(
        DEFAULT_ITERATIONS if max_iter is None else max_iter, "max_iter", 0, MAX_ITERATIONS
    )
    output_directory = None if out is None else OutputDirectory.from_option(out)
    data_keywords = {"column": column, "count": count, "trials": trials, "predictor": predictor}
    data_keywords |= {"missing": missing, "encoding": encoding, "decimal": decimal, "header": header}
    fit_keywords = {"components": components, "init": init, "fix": fix, "prior": prior, "max_iter": max_iter}
    problem = prepare_problem(model, data, **data_keywords, **fit_keywords, seed=seed, **settings)
    provenance = describe_problem("steps", problem, method=method_name)
    with isolate_global_state():
        record = EMWalkthrough(problem, METHODS[method_name].target).run_walkthrough(
            method_name, max_iterations, provenance
        )
    result = Results(to_json_value(record))
    if output_directory:
        result.save(output_directory)
    return result
