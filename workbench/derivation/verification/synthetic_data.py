"""Synthetic data sets that are designed to expose mistakes in an update."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from workbench.data.column_kinds import ColumnKind
from workbench.data.dataset import Dataset
from workbench.derivation.verification.column_generator import ColumnChoice, ColumnGenerator, Domain, SyntheticDataSpec
from workbench.derivation.verification.masked_data import has_weighted_rows, insert_masked_rows
from workbench.derivation.verification.simulated_data import simulate_dataset
from workbench.errors import InputError
from workbench.inference.options import FitOptions
from workbench.inference.problem import Problem
from workbench.modeling.loader import Model
from workbench.modeling.validation import SupportError
from workbench.utils.typing import Array

# In order of preference. A width of 2 would hide a column axis that is mistaken for the axis of two components.
COLUMN_WIDTHS = (3, 2, 1, 4)
MAX_REDRAW_COUNT = 8

MINIMAL_DATA = SyntheticDataSpec(rows_per_component=0, location=10, scale=2, separation=2.5, max_trials=8)
SMALL_SCALE_DATA = SyntheticDataSpec(rows_per_component=7, location=-0.3, scale=0.1, separation=2, max_trials=12)
LARGE_SCALE_DATA = SyntheticDataSpec(rows_per_component=20, location=162, scale=7, separation=3.5, max_trials=20)
# Has a nondegenerate maximum at which the components overlap.
OVERLAPPING_DATA = SyntheticDataSpec(rows_per_component=75, location=40, scale=3, separation=2.5, max_trials=15)
UNBALANCED_DATA = SyntheticDataSpec(40, location=-2, scale=0.6, separation=10, max_trials=21, weight_ratio=0.02)
STANDARD_SPECS = (MINIMAL_DATA, SMALL_SCALE_DATA, LARGE_SCALE_DATA, OVERLAPPING_DATA, UNBALANCED_DATA)
# Every responsibility is 0 or 1, so most mistakes in an E-step have no effect.
SEPARATED_DATA = SyntheticDataSpec(
    rows_per_component=10, location=5, scale=1.5, separation=40, max_trials=120, rate_range=(1.69, 1e4)
)
# Has rows with no success, no failure or no event, so that a probability or a rate can stay near its bound.
BOUNDARY_DATA = SyntheticDataSpec(45, location=1, scale=0.3, separation=1, max_trials=6, rate_range=(0.25, 4))
# A prior keeps an estimate about 1 / rows from its bound.
MAP_BOUNDARY_DATA = replace(BOUNDARY_DATA, rows_per_component=3000)
# A floor or a cap on a scale binds on these.
TINY_SCALE_DATA = SyntheticDataSpec(20, location=0, scale=5e-3, separation=2.5, max_trials=7)
HUGE_SCALE_DATA = SyntheticDataSpec(20, location=3e4, scale=3e3, separation=2.5, max_trials=8, rate_range=(36, 64))
# For users' programs, whose constants usually assume values of about this size.
UNIT_SCALE_DATA = SyntheticDataSpec(30, location=-0.5, scale=1, separation=2.5, max_trials=10)
# Only the row counts and the conditioning columns of these apply.
SIMULATED_SPECS = (replace(UNIT_SCALE_DATA, rows_per_component=8), replace(UNIT_SCALE_DATA, rows_per_component=60))


class UnsuitableDataError(InputError):
    """The program accepts neither the generated data of one spec nor its own simulation."""


@dataclass(frozen=True)
class SyntheticProblemFactory:
    model: Model
    options: FitOptions
    # A MAP update that is not passed the prior computes its textbook constants, which hold only without adaptation.
    avoids_adapted_prior: bool = False
    domains: tuple[Domain, ...] = tuple(Domain)  # tried in order

    def create_problem(self, spec: SyntheticDataSpec) -> Problem:
        """Return a problem whose labels are the true components."""
        problem = self._create_accepted_problem(spec)
        for _ in range(MAX_REDRAW_COUNT if self.avoids_adapted_prior else 0):
            if not _has_adapted_prior(problem):
                break
            spec = replace(spec, separation=spec.separation / 2, max_trials=spec.max_trials + 1)  # also a new seed
            problem = self._create_accepted_problem(spec)
        return problem

    def create_problems(self, specs: Iterable[SyntheticDataSpec]) -> list[Problem]:
        """Return a problem for each spec that suits the program. Raise `InputError` if none does."""
        problems, errors = [], []
        for spec in specs:
            try:
                problems.append(self.create_problem(spec))
            except UnsuitableDataError as error:
                errors.append(error)
        if not problems:
            raise errors[0]
        return problems

    def create_program_specific_problems(self) -> tuple[list[Problem], list[str]]:
        """Return data at the scale of a user's program, and notes on what that data cannot cover.

        The standard data sets can miss a threshold of the program, such as the bound of one component's support.
        """
        problems, notes = [], []
        for spec in SIMULATED_SPECS:
            with suppress(InputError):
                problems.append(self._create_simulated_problem(spec))
        if not problems:
            notes.append("The program cannot be simulated, so the data is generic and can miss a special case of it.")
        with suppress(InputError):
            problems.append(problem := self.create_problem(UNIT_SCALE_DATA))
            if problem.layout.has_row_weights and not any(map(has_weighted_rows, problems)):
                if dataset := insert_masked_rows(problem):
                    problems.append(Problem(self.model, dataset, self.options))
                else:
                    notes.append("No synthetic row was masked entirely, so a mistake in handling the mask can pass.")
        return problems, [f"{note} Check with your own data as well." for note in notes]

    def iterate_restricted_factories(self) -> Iterator[tuple[str, SyntheticProblemFactory]]:
        """Yield a factory for each narrower range of the observed values, with a description of that range."""
        count_kinds = {ColumnKind.NUMBER: ColumnKind.COUNT, ColumnKind.NUMBERS: ColumnKind.COUNTS}
        count_model = replace(
            self.model, columns={key: count_kinds.get(kind, kind) for key, kind in self.model.columns.items()}
        )
        yield "positive values", replace(self, domains=(Domain.POSITIVE,))
        yield "counts", replace(self, model=count_model)
        yield "values between 0 and 1", replace(self, domains=(Domain.UNIT_INTERVAL,))
        yield "the values 0 and 1", replace(self, model=count_model, domains=(Domain.UNIT_INTERVAL,))

    def _create_accepted_problem(self, spec: SyntheticDataSpec) -> Problem:
        """Use the first column width and domain that the model accepts, or else simulate from the program."""
        errors = []
        for choice in self._list_column_choices():
            try:
                return self._validate_rows(self._create_generated_problem(spec, choice))
            except InputError as error:
                errors.append(error)
        if not any(isinstance(error, SupportError) for error in errors):
            raise errors[0]
        try:
            return self._create_simulated_problem(spec)
        except InputError as error:
            raise UnsuitableDataError(
                f"No synthetic data suits {self.model.interface.function.location}, so give a data file. {error}"
            ) from error

    def _create_simulated_problem(self, spec: SyntheticDataSpec) -> Problem:
        errors = []
        for choice in self._list_column_choices():
            try:
                design = self._create_generated_problem(spec, choice, validates_program=False)
                dataset = simulate_dataset(design, spec.rows_per_component * 1000 + spec.max_trials)
                return Problem(self.model, dataset, self.options)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _list_column_choices(self) -> list[ColumnChoice]:
        has_free_width = any(
            kind.is_multivariate and not kind.is_categorical and key not in self.model.interface.widths
            for key, kind in self.model.columns.items()
        )
        widths = COLUMN_WIDTHS if has_free_width else COLUMN_WIDTHS[:1]
        predictor_domains = Domain if ColumnKind.PREDICTORS in self.model.columns.values() else [Domain.UNRESTRICTED]
        return [ColumnChoice(*choice) for choice in product(widths, self.domains, predictor_domains)]

    def _create_generated_problem(
        self, spec: SyntheticDataSpec, choice: ColumnChoice, *, validates_program: bool = True
    ) -> Problem:
        def create_problem(binary_keys: Collection[str]) -> Problem:
            dataset = self._generate_dataset(spec, choice, binary_keys)
            return Problem(self.model, dataset, self.options, validates_program=validates_program)

        typed_keys = {key for key, item in self.model.column_formats.items() if item.dtype != "float64"}
        problem = create_problem(typed_keys)
        mask_keys = set() if self.model.is_builtin else _find_mask_keys(problem) - typed_keys
        return create_problem(typed_keys | mask_keys) if mask_keys else problem

    def _validate_rows(self, problem: Problem) -> Problem:
        """Raise `SupportError` if a row is impossible, which a factor shows only by its value."""
        program = problem.program
        if not self.model.is_builtin and not np.isfinite(
            program.compute_log_likelihood(program.prior_medians, problem.rows)
        ):
            raise SupportError("Some rows are impossible under every component.")
        return problem

    def create_problem_with_distinct_prior(self, spec: SyntheticDataSpec) -> Problem | None:
        """Scale each default prior constant by a different factor. Return None if the model rejects the result."""
        try:
            problem = self.create_problem(spec)
            prior = {name: value * (1.25 + 0.25 * index) for index, (name, value) in enumerate(problem.prior.items())}
            return Problem(self.model, problem.dataset, replace(self.options, prior={**prior, **self.options.prior}))
        except InputError:
            return None

    def _generate_dataset(self, spec: SyntheticDataSpec, choice: ColumnChoice, binary_keys: Collection[str]) -> Dataset:
        """`binary_keys` are the predictors that serve as masks or indices."""
        rng = np.random.default_rng([self.options.seed, spec.rows_per_component, spec.max_trials])
        kinds, component_count = (
            self.model.columns,
            self.model.resolve_component_count(self.options.components, self.options.settings),
        )
        fixed_widths = self.model.interface.widths
        width = next((size for key, size in fixed_widths.items() if kinds[key].is_observed), choice.width)
        min_row_count = 2 + (width if any(kind.is_multivariate for kind in kinds.values()) else 1)
        extra_row_count = max(spec.rows_per_component - min_row_count, 0) * component_count
        weights = spec.weight_ratio ** np.arange(component_count)
        row_counts = min_row_count + np.rint(extra_row_count * weights / weights.sum()).astype(int)
        labels = rng.permutation(np.repeat(np.arange(component_count), row_counts))
        generator = ColumnGenerator(kinds, spec, labels, width, choice.domain, rng)
        generator.generate_predictors(choice.predictor_domain, fixed_widths, binary_keys)
        row_indices = np.insert(np.arange(len(labels)), -2, 1)  # repeats row 1
        # Adding zero turns -0.0 into 0.0.
        columns = {key: generator.generate_column(key)[row_indices] + 0.0 for key, kind in kinds.items()}
        items = [item for key, kind in kinds.items() if kind.is_categorical for item in columns[key].T]
        levels = tuple(tuple(map(str, range(int(item.max()) + 1))) for item in items)
        return Dataset(columns, kinds, levels=levels, labels=labels[row_indices], source_name="synthetic data")


def _find_mask_keys(problem: Problem) -> set[str]:
    """Return the predictors whose magnitude has no effect, as in `mask.bool()`. Only their zeros can test a step."""
    program, columns = problem.program, problem.dataset.columns

    def evaluate_program(key: str, factor: float) -> Array:
        rows = replace(problem.dataset.unmerged_rows, columns={**columns, key: columns[key] * factor})
        return np.vstack([program.compute_log_joint(parameters, rows), program.compute_row_weights(rows)])

    def has_effect(key: str) -> bool:
        # Neither factor gives a round number, which a comparison such as `event == 1` would match.
        return not np.array_equal(evaluate_program(key, 0.9137), evaluate_program(key, 0.7219), equal_nan=True)

    rng = np.random.default_rng(0)
    parameters = {site.name: site.sample_perturbed_value(rng, 0.5) for site in problem.layout.free_sites}
    return {key for key, kind in problem.model.columns.items() if kind is ColumnKind.PREDICTORS and not has_effect(key)}


def _has_adapted_prior(problem: Problem) -> bool:
    """Return whether `adapt_to_clusters` has reduced `shrinkage`, which it never does for one component."""
    if "shrinkage" not in problem.default_prior:
        return False
    unadapted_prior = problem.model.compute_default_prior(problem.dataset.rows, 1, problem.settings)
    return bool(problem.default_prior["shrinkage"].max() < unadapted_prior["shrinkage"].max())
