"""`workbench.select` and its result."""

from __future__ import annotations  # inspect.signature would evaluate the names under TYPE_CHECKING

from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.api.result_classes import Results
from workbench.catalog.criteria import (
    DEFAULT_ALPHA,
    DEFAULT_COMPONENTS,
    DEFAULT_FOLDS,
    DEFAULT_REPLICATES,
    parse_component_counts,
    parse_criterion_names,
)
from workbench.errors import InputError
from workbench.results.storage import MAX_MEMBERSHIP_ROWS, MEMBERSHIP_FILE, OutputDirectory
from workbench.utils.progress import ProgressCallback
from workbench.utils.serialization import to_json_value

if TYPE_CHECKING:  # these import torch, which loading saved results does not need
    from workbench.modeling.loader import ModelSource
    from workbench.prediction.fitted import Fitted
    from workbench.selection.information_criteria import Candidate

UNSUPPORTED_OPTIONS = frozenset({"init", "max_iter", "labels"})


class Selection(Results):
    """The result of `select`. Index it like results.json: `selection["table"]`."""

    def __init__(self, results: dict[str, Any], candidates: Sequence[Candidate] = ()) -> None:
        super().__init__(results)
        self._candidates = {candidate.problem.component_count: candidate for candidate in candidates}

    @property
    def best(self) -> dict[str, int | None]:
        """The number of components that each criterion selects."""
        return self.results["best"]

    def fit(self, components: int | None = None, *, model: ModelSource | None = None, data: Any = None) -> Fitted:
        """Return the maximum-likelihood fit with this number of components. None means BIC's choice.

        Loaded results need a user's `model` again, and `data` if the fitted rows are needed and have moved.
        """
        from workbench.prediction.fitted import Fitted

        component_count = self.best["bic"] if components is None else components
        saved_fits = {row["components"]: row for row in self.results["table"] if row["estimate"]}
        if not saved_fits:
            raise InputError("No number of components gave a fit, so there is none to use.")
        if component_count not in saved_fits:
            choices = ", ".join(map(str, saved_fits))
            raise InputError(f"There is no fit with {component_count!r} components. Choose from: {choices}.")
        saved_fit, method = saved_fits[component_count], self.results["method"]
        if candidate := self._candidates.get(saved_fit["components"]):
            return Fitted(candidate.problem, candidate.estimate, method)
        return Fitted.from_results({**self.results, **saved_fit, "fits": {method: saved_fit}}, method, model, data=data)

    def _collect_files(self) -> Mapping[str, bytes]:
        candidate = self._candidates.get(self.best["bic"] or 0)
        if candidate is None or len(candidate.problem.dataset) > MAX_MEMBERSHIP_ROWS:
            return {}
        return {MEMBERSHIP_FILE: self.fit().predict().format_csv()}


def select(
    model: ModelSource,
    data: Any,
    *,
    components: str | int | Iterable[int] = DEFAULT_COMPONENTS,
    criteria: str | Sequence[str] | None = None,
    folds: int = DEFAULT_FOLDS,
    replicates: int = DEFAULT_REPLICATES,
    alpha: float = DEFAULT_ALPHA,
    column: str | Sequence[str] | None = None,
    count: Any = None,
    trials: Any = None,
    predictor: str | Sequence[str] | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    fix: Mapping[str, Any] | None = None,
    prior: Mapping[str, Any] | None = None,
    starts: int | None = None,
    draws: int | None = None,
    compile: str = "auto",
    seed: int = 0,
    out: str | Path | OutputDirectory | None = None,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> Selection:
    """Compare numbers of components by AIC, BIC and ICL, and by the optional `criteria`: held-out, loo, lrt or all.

    `folds` applies to held-out, `draws` to loo, and `replicates` and `alpha` to lrt. The other keywords are those of
    `compare`. Nothing is written unless `out` names a directory. Invalid input raises `workbench.InputError`.
    """
    from workbench.inference.problem import Problem, prepare_problem
    from workbench.selection.runner import SelectionOptions, run_selection

    first_count, *other_counts = parse_component_counts(components)
    options = SelectionOptions(parse_criterion_names(criteria), folds, replicates, alpha)
    if names := UNSUPPORTED_OPTIONS & settings.keys():
        raise InputError(f"select takes no {min(names)}: it runs a new search for each number of components.")
    output_directory = None if out is None else OutputDirectory.from_option(out)
    data_options = {"column": column, "count": count, "trials": trials, "predictor": predictor}
    data_options |= {"missing": missing, "encoding": encoding, "decimal": decimal, "header": header}
    fit_options = {"fix": fix, "prior": prior, "starts": starts, "draws": draws, "compile": compile, "seed": seed}
    first = prepare_problem(model, data, components=first_count, **data_options, **fit_options, **settings)
    # Every problem is built before any is fitted, so that an option that is invalid for one count fails at once.
    others = [
        Problem(first.model, first.dataset, replace(first.options, components=component_count), origin=first.origin)
        for component_count in other_counts
    ]
    record, candidates = run_selection([first, *others], options, progress)
    selection = Selection(to_json_value(record), candidates)
    if output_directory:
        selection.save(output_directory)
    return selection
