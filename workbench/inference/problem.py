"""A model, a data set and the fit options: the input of every method."""

import os
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from workbench.data.dataset import Dataset
from workbench.data.options import DataOptions
from workbench.data.reader import read_dataset
from workbench.data.rows import Rows
from workbench.data.subsampling import sort_by_mahalanobis_distance
from workbench.density.batched import BatchedDensity
from workbench.density.tracer import Tracer
from workbench.errors import InputError, ModelError, OptionError
from workbench.inference.options import FitOptions, parse_options
from workbench.modeling.isolation import isolate_global_state, set_validation
from workbench.modeling.layout import Layout
from workbench.modeling.loader import Model, ModelSource, describe_model_source, load_model
from workbench.modeling.program import InvalidPriorError, Program, get_block_row_count, to_tensors
from workbench.modeling.program_notes import iterate_program_notes
from workbench.modeling.row_dependence import BLOCKS_EXPLANATION, COLUMN_REMEDY, select_input_rows
from workbench.modeling.symmetry import Symmetry, find_symmetry
from workbench.utils.limits import MAX_DRAW_ELEMENTS, MAX_MAGNITUDE
from workbench.utils.random_streams import RandomStream, create_rng
from workbench.utils.subsample_sizes import get_alignment_row_count, get_search_row_count
from workbench.utils.timing import add_elapsed_time, measure_time
from workbench.utils.typing import Arrays


@dataclass(frozen=True)
class ProblemOrigin:
    """How the user specified the model, the data and its columns."""

    model: str
    data: str | None  # None unless the data was given as a path
    data_options: DataOptions


class Problem:
    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        options: FitOptions,
        template: Problem | None = None,
        *,
        origin: ProblemOrigin | None = None,
        reuse_layout: bool = False,
        validates_program: bool = True,
    ) -> None:
        """Validate the options against the model and the data, and build the program.

        `template` is a problem with the same model and options, whose validation of the program is not repeated.
        `reuse_layout` also takes its layout when the priors differ. Inferring a layout can cost more than an EM fit,
        which needs only approximate scales. `validates_program` is False for placeholder rows from which to simulate.
        """
        self.model, self.dataset, self.options, self.origin = model, dataset, options, origin
        self.rows = Program.latent_structure.prepare_rows(dataset)
        self.settings = {**model.resolve_settings(options.settings), "levels": tuple(map(len, dataset.levels))}
        self.component_count = model.resolve_component_count(options.components, options.settings)
        if (name := model.interface.function.component_parameter) and name in model.settings:
            self.settings[name] = self.component_count
        self._template = template
        self._cache: dict[Hashable, tuple[Any, float]] = {}
        model.interface.validate_widths(dataset, options.settings)
        _validate_magnitudes(dataset)
        with isolate_global_state():
            self.default_prior = model.compute_default_prior(self.rows, self.component_count, self.settings)
            self.prior = _resolve_prior(self.default_prior, options.prior, self.component_count)
            self.program = self._build_program(self._get_template_layout(reuse_layout))
            if template is None and validates_program:
                self.program.validate_structure(self.rows, dataset)
                self.program.validate_fixed_values(self.rows)
            # Neither holds a masked row. The counts of `rows` include poutine.scale, so they may be fractional.
            self.unscaled_rows, self.rows = self.program.weight_rows(self.rows)
        self.layout, self.tracer = self.program.layout, Tracer(self.program)
        if (options.draws or 0) > (max_draw_count := MAX_DRAW_ELEMENTS // self.layout.size):
            detail = f"may be at most {max_draw_count:,} for a model with {self.layout.size:,} parameters."
            raise OptionError("draws", detail)
        self.initial_parameters = _resolve_initial_parameters(self.layout, options.init)

    @cached_property
    def symmetry(self) -> Symmetry | None:
        return self._template.symmetry if self._template else find_symmetry(self.program)

    @cached_property
    def search_rows(self) -> Rows:
        """The rows on which every start is optimized, before the best results are refined on the full data."""
        row_count = get_search_row_count(self.layout.size)
        if len(self.rows) <= 2 * row_count:
            return self.rows
        is_multivariate = self.program.column_count > 1 and self.model.continuous_columns
        return self.subsample_rows(sort_by_mahalanobis_distance(self.rows) if is_multivariate else self.rows, row_count)

    @property
    def program_notes(self) -> list[str]:
        return list(iterate_program_notes(self.layout, self.dataset.rows, self.unscaled_rows, self.rows))

    @property
    def is_scaled(self) -> bool:
        return self.rows is not self.unscaled_rows

    @property
    def is_subsampled(self) -> bool:
        return self.search_rows is not self.rows

    @cached_property
    def alignment_density(self) -> BatchedDensity:
        """The density on the small subsample by which components are matched."""
        row_count = get_alignment_row_count(self.component_count, self.program.column_count)
        return self.create_density(self.subsample_rows(self.search_rows, row_count))

    def create_density(self, rows: Rows | None = None) -> BatchedDensity:
        """Return the traced density on `rows`. None means the full data."""
        return BatchedDensity(self.tracer, self.rows if rows is None else rows)

    def subsample_rows(self, rows: Rows, row_count: int) -> Rows:
        return self.program.latent_structure.subsample_rows(rows, row_count)

    def create_rng(self, stream: RandomStream, *arguments: object) -> np.random.Generator:
        return create_rng(self.options.seed, stream, *arguments)

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a value that several methods need once, and add its duration to the time of each of them."""
        if key in self._cache:
            add_elapsed_time(self._cache[key][1])
        else:
            with measure_time() as timer:
                value = compute()
            self._cache[key] = value, timer.seconds
        return self._cache[key][0]

    def with_initial_parameters(self, parameters: Arrays) -> Self:
        """Return a shallow copy that starts at `parameters` and has no `max_iter`."""
        problem = copy(self)
        problem.initial_parameters = dict(parameters)
        if self.options.max_iter is not None:
            problem.options = replace(self.options, max_iter=None)
        return problem

    def with_search_rows(self, rows: Rows) -> Self:
        """Return a shallow copy that searches on the subsample `rows`."""
        problem = copy(self)
        problem.search_rows = rows
        return problem

    def _get_template_layout(self, reuse_layout: bool) -> Layout | None:
        """Return the template's layout if it applies. It describes the prior, which can depend on the data."""
        if (template := self._template) is None:
            return None
        # A bound other than that of a simplex can depend on the data too.
        if reuse_layout and not any(s.domain == "bounded" and not s.is_simplex for s in template.layout.free_sites):
            return template.layout
        if template.settings != self.settings or template.component_count != self.component_count:
            return None
        has_same_prior = all(np.array_equal(value, template.prior[name]) for name, value in self.prior.items())
        return template.layout if has_same_prior else None

    def _build_program(self, layout: Layout | None) -> Program:
        """Build the program, and attribute an error to the data or to `--prior` where either can have caused it."""
        fixed_values = {**(self.model.variant.fix if self.model.variant else {}), **self.options.fix}
        try:
            return Program(self.model, self.component_count, self.prior, self.settings, fixed_values, self.rows, layout)
        except InvalidPriorError as error:
            text = ", ".join(f"{name}={np.array2string(value, precision=4)}" for name, value in self.prior.items())
            text = " ".join(text.split())
            if any(np.ptp(self.rows.columns[name], axis=0).min() == 0 for name in self.model.continuous_columns):
                raise InputError(
                    "Every row has the same value in a column, so the likelihood has no maximum and the prior cannot "
                    f"be scaled to the data ({text}). Check the column, or set the scale with --prior."
                ) from error
            if self.options.prior:
                raise OptionError("prior", f": these constants do not give a valid distribution: {text}.") from error
            raise
        except ModelError as error:
            for name, value in self.prior.items():
                if value.shape != self.default_prior[name].shape:
                    detail = f"{name}: this model takes one value of it for all components."
                    raise OptionError("prior", detail) from error
            if self._runs_on_input_rows(error):
                raise ModelError(
                    f"{str(error).rstrip('.')}. The program runs on all {len(self.dataset):,} rows but not on other "
                    f"rows, so it assumes their count or order, as a global tensor with a value for each row does. "
                    f"{BLOCKS_EXPLANATION}. {COLUMN_REMEDY}"
                ) from error
            raise

    def _runs_on_input_rows(self, error: ModelError) -> bool:
        """Return whether a user's program, which raised `error` on the example rows, runs on the whole data."""
        if self.model.is_builtin or not isinstance(
            error.__cause__, RuntimeError | ValueError | IndexError | AssertionError
        ):
            return False
        rows = select_input_rows(self.dataset, get_block_row_count(self.rows, self.component_count))
        arguments = {
            "data": to_tensors(rows.columns),
            "components": self.component_count,
            "prior": to_tensors(self.prior),
        }
        try:
            with set_validation(True):
                self.model.hooks["model"](**arguments, **self.settings)
        except InputError:
            return False
        return True


def prepare_problem(model: ModelSource, data: Any, **keywords: Any) -> Problem:
    """Load the model and read the data. `keywords` are data options, fit options and model settings."""
    data_options, fit_options = parse_options(**keywords)
    loaded_model = load_model(model)
    origin = ProblemOrigin(
        describe_model_source(model, loaded_model),
        os.fspath(data) if isinstance(data, str | os.PathLike) else None,
        data_options.without_arrays(),
    )
    dataset = read_dataset(data, loaded_model.columns, data_options)
    if notes := loaded_model.interface.notes:
        dataset = replace(dataset, notes=(*dataset.notes, *notes))
    return Problem(loaded_model, dataset, fit_options, origin=origin)


def _validate_magnitudes(dataset: Dataset) -> None:
    """Reject extreme units. The curvature in a variance scales with their fourth power, which must not overflow."""
    for name, column in dataset.rows.columns.items():
        if dataset.kinds[name].is_real and column.size:
            magnitudes = np.maximum(column.max(0), -column.min(0))
            if np.any((magnitudes > MAX_MAGNITUDE) | ((magnitudes > 0) & (magnitudes < 1 / MAX_MAGNITUDE))):
                raise InputError(
                    f"The largest value in a column must lie between {1 / MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g} in "
                    f"size. Change the unit of {', '.join(dataset.names.get(name, (name,)))}, "
                    "or remove the code for a missing value."
                )


def _resolve_prior(defaults: Arrays, overrides: Arrays, component_count: int) -> Arrays:
    """Apply `overrides`, each of which is given once for all components or once per component."""
    prior = dict(defaults)
    for name, value in overrides.items():
        if name not in defaults:
            raise OptionError("prior", f"{name}: the model's prior constants are {', '.join(defaults) or 'none'}.")
        default = defaults[name]
        if value.size == default.size:
            prior[name] = value.reshape(default.shape)
        elif value.size == 1 and default.ndim == 1:
            prior[name] = np.full(default.shape, value.item())
        elif value.size == component_count * default.size:
            prior[name] = value.reshape(component_count, *default.shape)
        else:
            raise OptionError("prior", f"{name} needs {default.size} value(s), or that many for each component.")
    return prior


def _resolve_initial_parameters(layout: Layout, initial_values: Arrays) -> Arrays:
    """Return the free sites among `initial_values`. A fixed site may be listed only with its fixed value."""
    values = layout.validate_values(initial_values, "init")
    for name in values.keys() & layout.fixed.keys():
        if not np.allclose(values[name], layout.fixed[name]):
            raise OptionError("init", f"{name}: this parameter is fixed, so it cannot start elsewhere.")
    return {name: value for name, value in values.items() if name not in layout.fixed}
