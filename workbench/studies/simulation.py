"""Simulate a scenario's data sets from a Pyro program."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np

from workbench.data.column_kinds import ColumnKind
from workbench.data.dataset import Dataset
from workbench.data.rows import Rows
from workbench.errors import InputError, ModelError, OptionError
from workbench.inference.options import FitOptions
from workbench.inference.problem import Problem
from workbench.modeling.column_format import ColumnFormat
from workbench.modeling.loader import Model
from workbench.modeling.validation import SupportError
from workbench.studies.design import Scenario
from workbench.utils.limits import MAX_COLUMNS, MAX_COMPONENTS
from workbench.utils.typing import Array, Arrays

MIN_PLACEHOLDER_ROWS = 64
# The kinds of column whose size each key of a scenario gives.
SIZE_KEY_KINDS = {
    "trials": {ColumnKind.TRIALS},
    "columns": {ColumnKind.NUMBERS, ColumnKind.COUNTS},
    "predictors": {ColumnKind.PREDICTORS},
    "levels": {ColumnKind.CATEGORIES},
}


class DataShape(NamedTuple):
    """The sizes that a program needs before any data exists. The field order is part of the simulation's seed."""

    component_count: int | None
    trial_count: int | None
    column_count: int
    predictor_count: int
    level_counts: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Replicate:
    dataset: Dataset
    held_out_rows: Rows
    held_out_labels: Array  # the true component of each held-out row
    held_out_log_joint: Array  # [components, held-out rows], at the truth
    truth: Arrays  # the reported values of the simulating program
    seed: int  # for the methods

    @property
    def component_count(self) -> int:
        return len(self.held_out_log_joint)


class Simulator:
    """Use inside `isolate_global_state()`."""

    def __init__(self, model: Model, fitted_model: Model, scenario: Scenario, trial_count: int | None) -> None:
        self.model, self.fitted_model, self.scenario = model, fitted_model, scenario
        self._column_keys = _match_columns(model, fitted_model)
        _validate_size_keys(model, scenario, trial_count)
        truth = _parse_truth(scenario)
        option_candidates = _list_option_candidates(scenario, truth, model is fitted_model)
        errors = []
        candidates = (
            (options, shape, has_positive_predictors)
            for has_positive_predictors in (False, True)[: 1 + (ColumnKind.PREDICTORS in model.columns.values())]
            for options in option_candidates
            for shape in _iterate_shapes(model, scenario, trial_count, truth, options)
        )
        for options, self.shape, self._has_positive_predictors in candidates:
            try:
                self.problem = self._create_placeholder_problem(replace(options, components=self.shape.component_count))
                self.truth = None if scenario.is_truth_from_prior else self._validate_truth(truth)
                break
            except InputError as error:
                errors.append(error)
        else:
            raise errors[0]
        if scenario.is_truth_from_prior:
            self._validate_constant_prior()

    @property
    def signature(self) -> str:
        """Everything that determines the data, so that scenarios that differ only in fit options share replicates."""
        values = self.truth or {**self.problem.prior, **self.problem.layout.fixed}
        return repr((tuple(self.shape), sorted((name, value.tolist()) for name, value in values.items())))

    def simulate_replicates(
        self, replicate_count: int, row_count: int, held_out_count: int, rng: np.random.Generator
    ) -> list[Replicate]:
        """Simulate replicates. Rows are independent, so those with a common truth come from one run of the program."""
        if self.truth is None and replicate_count > 1:
            return [self.simulate_replicates(1, row_count, held_out_count, rng)[0] for _ in range(replicate_count)]
        program, stride = self.problem.program, row_count + held_out_count
        design = self._create_columns(replicate_count * stride, rng)
        try:
            columns, labels, sampled_parameters = program.simulate(self.truth, design, int(rng.integers(2**62)))
        except ModelError as error:
            if not program.layout.row_factor_names:
                raise
            raise ModelError(f'{error} Name one that can, as in simulate = {{ model = "FILE.py:FUNCTION" }}.') from None
        if not all(np.isfinite(column).all() for column in columns.values()):
            raise InputError(
                f"Scenario {self.scenario.name!r} gives data that is not finite. Narrow its truth or prior."
            )
        rows, truth = Rows(columns, np.ones(len(labels))), self.truth or sampled_parameters
        held_out_indices = np.arange(len(rows)).reshape(replicate_count, stride)[:, row_count:]
        log_joint = program.compute_log_joint(truth, rows.take(held_out_indices.ravel()))
        reported_truth = program.compute_reported_values(truth)
        rows = Rows({key: columns[own_key] for key, own_key in self._column_keys.items()}, rows.counts)
        return [
            Replicate(
                self._create_dataset(
                    self.fitted_model, rows.take(slice(index * stride, index * stride + row_count)).columns
                ),
                rows.take(slice(index * stride + row_count, (index + 1) * stride)),
                labels[held_out_indices[index]],
                log_joint[:, index * held_out_count : (index + 1) * held_out_count],
                reported_truth,
                int(seed),
            )
            for index, seed in enumerate(rng.integers(2**62, size=replicate_count))
        ]

    def _create_columns(self, row_count: int, rng: np.random.Generator, randomize: bool = False) -> dict[str, Array]:
        """Return every column. The observed ones are constant, or hold random valid values if `randomize`."""
        widths = {
            ColumnKind.NUMBERS: self.shape.column_count,
            ColumnKind.COUNTS: self.shape.column_count,
            ColumnKind.PREDICTORS: self.shape.predictor_count,
            ColumnKind.CATEGORIES: len(self.shape.level_counts),
        }
        columns = {}
        for name, kind in self.model.columns.items():
            shape = kind.get_shape(row_count, self.model.interface.widths.get(name) or widths.get(kind, 1))
            if kind is ColumnKind.TRIALS:
                columns[name] = np.full(shape, float(self.shape.trial_count or 1))
            elif kind is ColumnKind.PREDICTORS:
                columns[name] = rng.normal(size=shape)
                if self.model.column_formats.get(name, ColumnFormat()).dtype != "float64":  # an index or a mask
                    columns[name] = (columns[name] > 0).astype(float)
                elif self._has_positive_predictors:  # the program rejects negative values, as of an exposure
                    columns[name] = np.exp(columns[name])
            elif kind.is_continuous:
                columns[name] = rng.uniform(0.1, 0.9, shape) if randomize else np.full(shape, 0.5)
            else:
                upper_bound = 50 if kind in (ColumnKind.COUNT, ColumnKind.COUNTS) else 2
                columns[name] = rng.integers(upper_bound, size=shape).astype(float) if randomize else np.zeros(shape)
        return columns

    def _create_dataset(self, model: Model, columns: Arrays) -> Dataset:
        levels = tuple(tuple(map(str, range(level_count))) for level_count in self.shape.level_counts)
        return Dataset(columns, model.columns, levels=levels, source_name="simulated")

    def _create_placeholder_problem(self, options: FitOptions, seed: int = 0) -> Problem:
        """Build the program on random data of the right shape, since its structure is inferred from a run."""
        row_count = MIN_PLACEHOLDER_ROWS + 4 * (self.shape.column_count + self.shape.predictor_count) + seed
        columns = self._create_columns(row_count, np.random.default_rng(seed), randomize=True)
        dataset = self._create_dataset(self.model, columns)
        try:
            return Problem(self.model, dataset, options)
        except SupportError:  # these values are arbitrary, and simulation replaces them
            return Problem(self.model, dataset, options, validates_program=False)

    def _validate_truth(self, truth: Arrays) -> Arrays:
        layout = self.problem.layout
        parameters = layout.validate_values(truth, "truth")
        if missing_names := [site.name for site in layout.free_sites if site.name not in parameters]:
            raise InputError(f"truth needs a value for {' and '.join(missing_names)}.")
        return parameters

    def _validate_constant_prior(self) -> None:
        prior, other_prior = self.problem.prior, self._create_placeholder_problem(self.problem.options, seed=1).prior
        if varying_names := [name for name in prior if not np.allclose(prior[name], other_prior[name], 1e-12, 0)]:
            raise InputError(
                f'truth = "prior" needs a prior that does not depend on the data. Set {" and ".join(varying_names)} in '
                "prior = { ... }."
            )


def has_own_component_count(model: Model, settings: Mapping[str, Any]) -> bool:
    """Return whether the program, its variant or one of `settings` determines the number of components."""
    name = model.interface.function.component_parameter
    is_fixed = name is None and model.interface.probe is not None
    return is_fixed or name in settings or bool(model.variant and model.variant.components)


def _match_columns(model: Model, fitted_model: Model) -> dict[str, str]:
    """Return the key of `model` for each column of `fitted_model`: the same one, or else the only one of its kind."""
    if dict(model.columns) == dict(fitted_model.columns):
        return {key: key for key in model.columns}
    keys_by_kind = {kind: key for key, kind in model.columns.items()}
    if len(keys_by_kind) < len(model.columns) or sorted(keys_by_kind) != sorted(fitted_model.columns.values()):
        columns, fitted_columns = (
            {key: str(kind) for key, kind in item.columns.items()} for item in (model, fitted_model)
        )
        raise InputError(f"{model.name} makes the columns {columns}, but {fitted_model.name} fits {fitted_columns}.")
    return {key: keys_by_kind[kind] for key, kind in fitted_model.columns.items()}


def _validate_size_keys(model: Model, scenario: Scenario, trial_count: int | None) -> None:
    kinds = set(model.columns.values())
    if ColumnKind.SUCCESSES in kinds and trial_count is None:
        raise InputError(f"{model.name} needs the number of tosses in a round. Add a line such as trials = 10.")
    if ColumnKind.TOSS in kinds and trial_count not in (None, 1):
        raise InputError(f"{model.name} has one toss in each row, so trials cannot be {trial_count}.")
    for key, sized_kinds in SIZE_KEY_KINDS.items():
        if getattr(scenario, key) is not None and not kinds & sized_kinds:
            raise InputError(f"{model.name} has no use for {key}. Remove that line.")


def _parse_truth(scenario: Scenario) -> Arrays:
    """Return the true values as arrays, or an empty dict if they are drawn from the prior."""
    try:
        return {} if isinstance(scenario.truth, str) else FitOptions(fix=scenario.truth).fix
    except OptionError as error:
        raise InputError(error.format_message("truth")) from None


def _list_option_candidates(scenario: Scenario, truth: Arrays, is_fitted_model: bool) -> list[FitOptions]:
    """Return the options of the simulating program, in order of preference."""
    inherited = scenario.to_table() if is_fitted_model else {}
    settings, prior = (scenario.simulate.get(key, inherited.get(key, {})) for key in ("settings", "prior"))
    fix = {name: value for name, value in inherited.get("fix", {}).items() if name not in truth}
    options = FitOptions(fix=fix, settings=settings, prior=prior)
    if scenario.is_truth_from_prior:
        return [options]
    # With a given truth the prior has no effect, and its shape can be for another component count.
    options = replace(options, prior={})
    # A truth that the fitted settings cannot express, such as unequal variances, is simulated without them.
    return [options, replace(options, settings={})] if settings and "settings" not in scenario.simulate else [options]


def _iterate_shapes(
    model: Model, scenario: Scenario, trial_count: int | None, truth: Arrays, options: FitOptions
) -> Iterator[DataShape]:
    """Yield candidate shapes, the most plausible first. Sizes that the scenario omits come from the truth's axes."""
    shapes = [value.shape for value in truth.values()]
    leading_lengths = [shape[0] for shape in shapes if shape and 1 < shape[0] <= MAX_COMPONENTS]
    inner_lengths = list(dict.fromkeys(length for shape in shapes for length in shape[1:]))
    component_counts = [*sorted(set(leading_lengths), key=leading_lengths.count, reverse=True), scenario.components]
    if not leading_lengths and any(shape[:1] == (1,) for shape in shapes):
        component_counts.insert(0, 1)
    if "components" in scenario.simulate:
        component_counts = [scenario.simulate["components"]]
    elif has_own_component_count(model, options.settings):
        component_counts = [model.resolve_component_count(None, options.settings)]

    def list_sizes(key: str, inferred_sizes: list[Any], default: Any, example: str) -> list[Any]:
        size = getattr(scenario, key)
        widths = [
            model.interface.widths.get(name) for name, kind in model.columns.items() if kind in SIZE_KEY_KINDS[key]
        ]
        if widths and all(widths) and key != "levels":  # the program fixes them
            if size not in (None, widths[0]):
                raise InputError(f"{model.name} takes {key} = {widths[0]}, not {size}. Remove that line.")
            return widths[:1]
        if not widths or size is not None:
            return [size or default]
        if not inferred_sizes:
            raise InputError(f"The truth does not show the size of the data. Add a line such as {example}.")
        return inferred_sizes

    column_counts = [length for length in inner_lengths if length]
    predictor_counts = [count for length in inner_lengths for count in (length - 1, length) if 0 < count <= MAX_COLUMNS]
    level_counts = [(levels,) * items for shape in shapes for items, levels in permutations(shape[1:], 2) if levels > 1]
    level_example = "levels = [2, 2, 3], the number of answers to each item"
    for component_count, *sizes in product(
        dict.fromkeys(component_counts),
        list_sizes("columns", column_counts, 0, "columns = 2"),
        list_sizes("predictors", predictor_counts, 0, "predictors = 2"),
        list_sizes("levels", level_counts, (), level_example),
    ):
        yield DataShape(component_count, trial_count, *sizes)
