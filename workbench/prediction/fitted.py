"""One method's estimate, with membership probabilities, scores, simulation and the bootstrap."""

from __future__ import annotations  # inspect.signature would evaluate the names under TYPE_CHECKING

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.catalog.methods import METHODS, UPDATE_METHOD, parse_method_names
from workbench.data.column_kinds import ColumnKind
from workbench.data.dataset import Dataset
from workbench.data.options import DATA_OPTION_NAMES, DataOptions
from workbench.data.rows import Rows
from workbench.data.schema import Schema
from workbench.errors import InputError, OptionError
from workbench.evaluation.estimates import Estimate
from workbench.evaluation.predictive_density import thin_draws
from workbench.evaluation.saved_run import SavedRun
from workbench.inference.fit import Status
from workbench.inference.problem import Problem
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.loader import ModelSource
from workbench.modeling.program import Program
from workbench.prediction.bootstrap import MIN_REPLICATES, Bootstrap, run_bootstrap
from workbench.prediction.membership import Prediction, predict_from_draws, predict_from_point
from workbench.prediction.simulation import simulate_frame
from workbench.utils.limits import MAX_BOOTSTRAP_REPLICATES, MAX_SEED, MAX_SIMULATED_ROWS
from workbench.utils.packing import truncate_to_site_shape
from workbench.utils.progress import ProgressCallback, track_stage
from workbench.utils.serialization import from_json_value
from workbench.utils.typing import Array, Arrays
from workbench.utils.validation import validate_integer

if TYPE_CHECKING:
    import pandas as pd

MAX_AVERAGED_DRAWS = 1000
_NEW_DATA_OPTION_NAMES = tuple(name for name in DATA_OPTION_NAMES if name != "labels")


def select_method(results: Mapping[str, Any], method: str | None = None) -> str:
    """Return `method` if it has an estimate. None selects the first converged method, or the first with an estimate."""
    fits = results["fits"]
    candidates = [name for name, fit in fits.items() if fit["estimate"]]
    if not candidates:
        raise InputError("No method of this run gave an estimate, so there is no fit to use.")
    if method is None:
        return min(candidates, key=lambda name: fits[name]["status"] != Status.CONVERGED)
    name, *other_names = parse_method_names(method)
    if other_names or name not in candidates:
        was_run = name in fits and not other_names
        cause = f"has no estimate: {fits[name]['reason']}" if was_run else "is not a fit of this run"
        raise InputError(f"{method} {cause}. Choose one of: {', '.join(candidates)}.")
    return name


class Fitted:
    """A fit that can be applied to data.

    In each method, `data` is any source that `compare` reads, and None means the fitted rows. Columns are matched by
    their fitted names, unless the keywords `column`, `predictor`, `trials` or `count` override them. `missing` and
    `decimal` default to those of the fit. `encoding` and `header` apply to one file.
    """

    def __init__(self, problem: Problem, estimate: Estimate, method: str | None = None) -> None:
        if estimate.parameters is None:
            raise InputError(f"{method or 'This fit'} has no estimate: {estimate.fit.reason}.")
        self.method, self.status = method, str(estimate.fit.status)
        data_options = problem.origin.data_options if problem.origin else DataOptions()
        self._schema = Schema.from_dataset(problem.dataset, data_options)
        self._get_problem: Callable[[], Problem] = lambda: problem
        self._get_checksum: Callable[[], str] = lambda: problem.dataset.checksum
        self._set_estimate(problem.program, estimate.parameters, estimate.draws)

    @classmethod
    def from_results(
        cls,
        results: Mapping[str, Any],
        method: str | None = None,
        model: ModelSource | None = None,
        draws: Arrays | None = None,
        data: Any = None,
    ) -> Fitted:
        """Restore a fit, with its levels, prior and fixed values, from the content of results.json.

        `model` is required unless the run used a built-in model. `draws`, each [chains, draws, ...], are averaged for a
        posterior fit. `data` is required only if the fitted rows are needed and have moved.
        """
        if "fits" not in results:
            raise InputError("These are not the results of `workbench compare`, so they hold no fit to use.")
        fitted = cls.__new__(cls)
        try:
            fitted.method = select_method(results, method)
            saved_fit, run = results["fits"][fitted.method], from_json_value(results, SavedRun)
            loaded_model, options = run.load_model(model), run.build_fit_options()
            schema = run.build_schema(loaded_model)
            settings = {**loaded_model.settings, **options.settings, "levels": tuple(map(len, schema.levels))}
            rows = schema.create_placeholder_rows()
            program = Program(loaded_model, run.component_count, options.prior, settings, run.fixed, rows)
            fitted.status, fitted._schema = saved_fit["status"], schema
            fitted._set_estimate(program, _validate_saved_estimate(program, saved_fit["estimate"]), draws)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The saved results are damaged or incomplete ({error!r}). Fit again.") from error
        fitted._get_checksum = lambda: run.data.checksum
        fitted._get_problem = cache(lambda: Problem(loaded_model, run.read_dataset(schema, data), options))
        return fitted

    def __repr__(self) -> str:
        program = self._program
        return f"<Fitted {program.model.name}, {program.component_count} component(s), by {self.method}: {self.status}>"

    def predict(self, data: Any = None, **data_options: Any) -> Prediction:
        """Return each row's membership probabilities and log likelihood, in input order."""
        dataset = self._read_dataset(data, data_options)
        with isolate_global_state():
            if not self._draws:
                return predict_from_point(self._program, self._parameters, dataset)
            is_fitted_data = data is None or dataset.checksum == self._get_checksum()
            return predict_from_draws(self._program, self._draw_vectors, dataset, is_fitted_data)

    def membership(self, data: Any = None, **data_options: Any) -> Array:
        """Return probabilities of shape [rows, components]. A row that is dropped for an empty cell has NaN."""
        return self.predict(data, **data_options).probabilities

    def score(self, data: Any = None, **data_options: Any) -> float:
        """Return the total log likelihood. For a posterior fit, it is the sum of the log predictive densities."""
        return self.predict(data, **data_options).log_likelihood

    def simulate(
        self, rows: int | None = None, *, data: Any = None, seed: int = 0, **data_options: Any
    ) -> pd.DataFrame:
        """Return simulated rows, each with the component that generated it.

        Trials and predictors come from `data`, or else from the fitted rows: in order, or at random if `rows` is given.
        """
        row_count = None if rows is None else validate_integer(rows, "simulate", 1, MAX_SIMULATED_ROWS)
        design, seed = self._build_design(row_count, data, data_options), validate_integer(seed, "seed", 0, MAX_SEED)
        with isolate_global_state():
            return simulate_frame(
                self._program, self._schema, self._draws or [self._parameters], design, row_count, seed
            )

    def bootstrap(
        self,
        replicates: int = 200,
        *,
        level: float = 0.95,
        parametric: bool = False,
        seed: int = 0,
        progress: ProgressCallback | None = None,
    ) -> Bootstrap:
        """Return percentile intervals from refits to resampled rows, or with `parametric` to simulated rows."""
        replicate_count = validate_integer(replicates, "bootstrap", MIN_REPLICATES, MAX_BOOTSTRAP_REPLICATES)
        seed = validate_integer(seed, "seed", 0, MAX_SEED)
        if not (isinstance(level, Real) and 0 < float(level) < 1):
            raise OptionError("level", f"must lie between 0 and 1, such as 0.95, not {level!r}.")
        if self.method == UPDATE_METHOD:
            raise InputError("The bootstrap does not run your own step. Use mle or map, which has the same objective.")
        if self.method not in METHODS:
            raise InputError("The bootstrap repeats the fit's method, so name it: Fitted(problem, estimate, method).")
        with track_stage("bootstrap", progress), isolate_global_state():
            problem = self._get_problem()
            return run_bootstrap(problem, self._parameters, self.method, replicate_count, level, parametric, seed)

    def _set_estimate(self, program: Program, parameters: Arrays, draws: Arrays | None) -> None:
        self._program, self._parameters = program, parameters
        self._draws: list[Arrays] = []
        self.estimate = program.compute_reported_values(parameters)
        if draws:
            site_draws = {
                name: truncate_to_site_shape(np.concatenate(draws[name]), np.shape(value))
                for name, value in parameters.items()
            }
            # Shuffling prevents the thinning interval from aligning with the chain length.
            order = np.random.default_rng(0).permutation(len(next(iter(site_draws.values()))))
            self._draws = [
                {name: values[index] for name, values in site_draws.items()}
                for index in thin_draws(order, MAX_AVERAGED_DRAWS)
            ]

    @cached_property
    def _draw_vectors(self) -> Array:
        return np.array([self._program.unconstrain_parameters(draw) for draw in self._draws])

    def _read_dataset(self, data: Any, data_options: Mapping[str, Any]) -> Dataset:
        if data is not None:
            return self._schema.read_dataset(data, _parse_data_options(data_options))
        if any(value is not None for value in data_options.values()):
            raise InputError("Options for reading columns apply to new data. Give the data too, or leave them out.")
        return self._get_problem().dataset

    def _build_design(self, row_count: int | None, data: Any, data_options: Mapping[str, Any]) -> Rows:
        """Return the columns that the model conditions on, with their counts."""
        schema, trials = self._schema, data_options.get("trials")
        design_kinds = {key: kind for key, kind in schema.kinds.items() if not kind.is_observed}
        kinds = list(design_kinds.values())
        if data is None and row_count is not None and not kinds:
            return Rows({}, np.ones(1))
        if data is None and trials is not None and kinds == [ColumnKind.TRIALS]:
            trials = int(trials) if isinstance(trials, str) and trials.strip().isdecimal() else trials
            column = np.full(1, float(validate_integer(trials, "trials", 1, MAX_SIMULATED_ROWS)))
            return Rows(
                dict.fromkeys(design_kinds, column), np.full(1, row_count or self._get_problem().dataset.rows.total)
            )
        if data is not None and set(kinds) == {ColumnKind.PREDICTORS}:  # `data` need not have the response
            design_schema = Schema(design_kinds, schema.names, options=replace(schema.options, column=None))
            dataset = design_schema.read_dataset(data, _parse_data_options({**data_options, "column": None}))
        else:
            dataset = self._read_dataset(data, data_options)
        return Rows({key: dataset.columns[key] for key in design_kinds}, dataset.unmerged_rows.counts)


def _parse_data_options(keywords: Mapping[str, Any]) -> DataOptions:
    if unknown_names := keywords.keys() - _NEW_DATA_OPTION_NAMES:
        raise InputError(
            f"{min(unknown_names)} is not an option for reading data. Choose from: {', '.join(_NEW_DATA_OPTION_NAMES)}."
        )
    return DataOptions(**keywords)


def _validate_saved_estimate(program: Program, estimate: Mapping[str, Any]) -> Arrays:
    """Return the free parameters of `estimate`, validated like initial values."""
    try:
        return program.layout.validate_values({name: estimate[name] for name in program.layout.slices}, "init")
    except OptionError as error:
        raise InputError(error.format_message("The saved")) from None
