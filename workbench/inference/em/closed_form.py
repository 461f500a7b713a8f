"""The EM step of a model file's hooks: `log_joint`, `expected_sums` and `m_step`."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from workbench.data.rows import Rows
from workbench.density.batched import BatchedDensity
from workbench.errors import ModelError
from workbench.inference.em.batching import (
    MAX_BLOCK_ELEMENTS,
    PaddedRowBatch,
    RunDispatcher,
    is_singular_matrix_error,
    map_in_threads,
)
from workbench.inference.em.driver import EMStep
from workbench.inference.initialization import get_initial_responsibilities
from workbench.inference.problem import Problem
from workbench.modeling.loader import EM_HOOKS
from workbench.modeling.user_functions import UserFunction
from workbench.utils.typing import Array, Arrays

MIN_BLOCK_ROW_COUNT = 256
MAX_SERIAL_BLOCK_COUNT = 12  # more blocks are processed in threads


def get_unavailable_reason(problem: Problem, with_prior: bool) -> str | None:
    """Return the reason that the model has no closed-form EM for this objective, or None if it has one."""
    model = problem.model
    if not model.has_em:
        return f"{model.path.name} has no hand-written EM: it defines no log_joint(), expected_sums() and m_step()"
    if with_prior and "prior" not in model.hooks["m_step"].argument_names:
        return f"m_step() in {model.path.name} takes no `prior`, so it cannot find the posterior mode"
    return None


class ClosedFormEM:
    """The hooks of `problems`, which share a model and options. Each run belongs to one of their data sets.

    `all_parameters` holds the free and the fixed sites. `constants` are the prior's, by default those of the first
    problem. `wrap_hook` replaces each hook, for example to validate its arguments, and the replacement receives every
    keyword that a hook may name.
    """

    def __init__(
        self,
        problems: Sequence[Problem],
        with_prior: bool = False,
        hard: bool = False,
        *,
        wrap_hook: Callable[[UserFunction], Callable[..., Any]] | None = None,
    ) -> None:
        self.problems, self.with_prior, self.hard = problems, with_prior, hard
        self.problem = problem = problems[0]
        self.packing, self.fixed = problem.layout.packing, problem.layout.fixed
        self.settings = {"components": problem.component_count, **problem.settings}
        self.elements_per_row = problem.component_count * -(-problem.program.column_count // 4)
        hooks = problem.model.hooks
        self._hooks = {name: wrap_hook(hooks[name]) if wrap_hook else hooks[name] for name in EM_HOOKS}
        self._latent_structure = problem.program.latent_structure
        self._dispatcher = RunDispatcher(problem.component_count)

    def compute_log_joint(self, all_parameters: Arrays, columns: Arrays) -> Any:
        return self._hooks["log_joint"](params=all_parameters, data=columns, **self.settings)

    def compute_expected_sums(
        self, expected_counts: Array, all_parameters: Arrays, columns: Arrays, constants: Arrays | None = None
    ) -> Any:
        """Call `expected_sums`. `expected_counts` are the responsibilities times the row counts."""
        return self._hooks["expected_sums"](
            responsibilities=expected_counts,
            params=all_parameters,
            data=columns,
            constants=self.problem.prior if constants is None else constants,
            **self.settings,
        )

    def run_m_step(self, sums: Arrays, all_parameters: Arrays, constants: Arrays | None = None) -> Any:
        constants = self.problem.prior if constants is None else constants
        return self._hooks["m_step"](
            sums=sums,
            params=all_parameters,
            prior=constants if self.with_prior else None,
            fixed={name: all_parameters[name] for name in self.fixed},
            constants=constants,
            **self.settings,
        )

    def run_e_step(
        self, all_parameters: Arrays, constants: Arrays, columns: Arrays, counts: Array
    ) -> tuple[Array, Arrays]:
        """Return the log likelihood and the expected sums of one block of rows."""
        log_joint = self.compute_log_joint(all_parameters, columns)
        log_likelihoods, expected_counts = self._latent_structure.compute_posterior(log_joint, counts, hard=self.hard)
        log_likelihood = (log_likelihoods[..., None, :] * counts).sum((-2, -1))
        return log_likelihood, self.compute_expected_sums(expected_counts, all_parameters, columns, constants)

    def unpack_all_parameters(self, packed_parameters: Array) -> Arrays:
        """Unpack [..., size], and add the fixed sites with the same leading axes."""
        all_parameters = self.packing.unpack(packed_parameters)
        for name, value in self.fixed.items():
            all_parameters[name] = np.broadcast_to(value, packed_parameters.shape[:-1] + value.shape)
        return all_parameters

    def compute_batch_log_joint(self, packed_parameters: Array, columns: Arrays) -> Array:
        """Return the log joint of each run, [runs, components, rows]."""
        try:
            if self._dispatcher.supports_broadcasting:
                return self.compute_log_joint(self.unpack_all_parameters(packed_parameters), columns)
            runs = map(self.unpack_all_parameters, packed_parameters)
            return np.stack([self.compute_log_joint(all_parameters, columns) for all_parameters in runs])
        except ModelError as error:
            if not is_singular_matrix_error(error):
                raise
        row_count = len(next(iter(columns.values())))
        return np.full((len(packed_parameters), self.problem.component_count, row_count), np.nan)

    def create_step(self, rows: Rows | PaddedRowBatch, dataset_indices: Array | int = 0) -> EMStep:
        """Return the step on `rows`. `dataset_indices` gives the data set of each run, or one for all runs."""
        batch = PaddedRowBatch.from_datasets([rows]) if isinstance(rows, Rows) else rows

        def step(packed_parameters: Array, run_indices: Array) -> tuple[Array, Array]:
            if isinstance(dataset_indices, int):
                indices = np.full(len(packed_parameters), dataset_indices)
            else:
                indices = dataset_indices[run_indices]
            values, next_parameters = self._run_step(packed_parameters, indices, batch)
            if self.with_prior:
                values = values + self._prior_density.compute_log_prior(packed_parameters, indices)
            return values, next_parameters

        return step

    def create_update(self, rows: Rows) -> Callable[[Arrays], Arrays]:
        """Return the step of a single run on `rows`, without the objective. A singular matrix gives NaN."""
        batch, indices, packing = PaddedRowBatch.from_datasets([rows]), np.zeros(1, dtype=int), self.packing
        return lambda parameters: packing.unpack(self._run_step(packing.pack(parameters)[None], indices, batch)[1][0])

    def compute_starts(self) -> tuple[Array, Array]:
        """Return packed starts, [starts, size], and the data set of each. Sites that `--init` omits are pooled."""
        problems, packing, component_count = self.problems, self.packing, self.problem.component_count
        initial_parameters = self.problem.initial_parameters
        if initial_parameters.keys() == packing.shapes.keys():
            return np.stack([packing.pack(problem.initial_parameters) for problem in problems]), np.arange(
                len(problems)
            )
        if initial_parameters:
            uniform = np.full((1, component_count, 1), 1 / component_count)
            initializations = [(problem.search_rows, uniform) for problem in problems]
        else:
            initializations = [get_initial_responsibilities(problem) for problem in problems]
        batch = PaddedRowBatch.from_datasets([rows for rows, _ in initializations])
        dataset_indices = np.repeat(np.arange(len(problems)), len(initializations[0][1]))
        responsibilities = np.zeros((len(dataset_indices), component_count, batch.counts.shape[-1]))
        for index, (rows, dataset_responsibilities) in enumerate(initializations):
            responsibilities[dataset_indices == index, :, : len(rows)] = dataset_responsibilities
        starts = self.fit_responsibilities(responsibilities, dataset_indices, batch)
        for name, value in initial_parameters.items():
            starts[:, packing.slices[name]] = value.ravel()
        return starts, dataset_indices

    @cached_property
    def _prior_density(self) -> BatchedDensity:
        """The program's prior only tests extrapolations and convergence. It never enters a step."""
        programs, datasets = zip(*((problem.program, problem.rows) for problem in self.problems), strict=True)
        return BatchedDensity.from_datasets(self.problem.tracer, programs, datasets)

    @cached_property
    def _prior_medians(self) -> Array:
        return np.stack([self.packing.pack(problem.program.prior_medians) for problem in self.problems])

    @cached_property
    def _stacked_constants(self) -> Arrays:
        return {name: np.stack([problem.prior[name] for problem in self.problems]) for name in self.problem.prior}

    def _get_constants(self, dataset_indices: Any) -> Arrays:
        """Return the prior constants, with axes for the runs and the components if the runs span several data sets."""
        if len(self.problems) == 1:
            return self.problem.prior
        if not dataset_indices.ndim:
            return self.problems[dataset_indices].prior
        prior, default_prior = self.problem.prior, self.problem.default_prior
        return {
            name: values[dataset_indices]
            if prior[name].ndim > default_prior[name].ndim
            else values[dataset_indices, None]
            for name, values in self._stacked_constants.items()
        }

    def _run_packed_m_step(self, sums: Arrays, all_parameters: Arrays, constants: Arrays, batch_shape: tuple) -> Array:
        parameters = self.run_m_step(sums, all_parameters, constants)
        for name in self.packing.shapes:
            if not isinstance(parameters, dict) or (
                name not in parameters or np.shape(parameters[name]) != all_parameters[name].shape
            ):
                shapes = ", ".join(f"{site_name} {shape}" for site_name, shape in self.packing.shapes.items())
                raise ModelError(f"{self.problem.model.path.name}: m_step() must return a dict of arrays: {shapes}.")
        return self.packing.pack(parameters, batch_shape)

    def _run_step(self, packed_parameters: Array, dataset_indices: Array, batch: PaddedRowBatch) -> Sequence[Array]:
        """Return each run's log likelihood and its packed parameters after one step."""
        row_count, run_e_step = batch.counts.shape[-1], batch.compiled_e_step or self.run_e_step
        block_size = max(MIN_BLOCK_ROW_COUNT, MAX_BLOCK_ELEMENTS // self.elements_per_row)
        map_blocks: Callable[..., Any] = map
        if batch.compiled_e_step:
            block_size = row_count
        elif row_count > MAX_SERIAL_BLOCK_COUNT * block_size:
            block_size, map_blocks = 2 * block_size, map_in_threads

        def evaluate_runs(index: Any) -> tuple[Any, Array]:
            packed, indices, log_likelihood = packed_parameters[index], dataset_indices[index], np.float64(np.nan)
            all_parameters, constants = self.unpack_all_parameters(packed), self._get_constants(indices)

            def evaluate_block(start: int) -> tuple[Array, Arrays]:
                return run_e_step(
                    all_parameters, constants, *batch.get_block(indices, slice(start, start + block_size))
                )

            try:
                log_likelihood, sums = reduce(_add_blocks, map_blocks(evaluate_block, range(0, row_count, block_size)))
                return log_likelihood, self._run_packed_m_step(sums, all_parameters, constants, packed.shape[:-1])
            except ModelError as error:
                return log_likelihood, _get_nan_parameters(error, packed)

        # A compiled E-step takes one run at a time.
        elements = MAX_BLOCK_ELEMENTS if batch.compiled_e_step else self.elements_per_row * min(row_count, block_size)
        return self._dispatcher.map_runs(evaluate_runs, len(packed_parameters), elements)

    def fit_responsibilities(self, responsibilities: Array, dataset_indices: Array, batch: PaddedRowBatch) -> Array:
        """Return the packed result of the M-step for `responsibilities`, [runs, components, rows]."""

        def evaluate_runs(index: Any) -> tuple[Array]:
            indices = dataset_indices[index]
            packed, constants = self._prior_medians[indices], self._get_constants(indices)
            columns, counts = batch.get_block(indices, slice(None))
            expected_counts = responsibilities[index] * counts
            try:
                for _ in range(2):  # sums may be centered on the old parameters, so only the second pass is accurate
                    all_parameters = self.unpack_all_parameters(packed)
                    sums = self.compute_expected_sums(expected_counts, all_parameters, columns, constants)
                    packed = self._run_packed_m_step(sums, all_parameters, constants, packed.shape[:-1])
            except ModelError as error:
                packed = _get_nan_parameters(error, packed)
            return (packed,)

        # This does not call `log_joint`, so its test of broadcasting says nothing about the full step.
        dispatcher = RunDispatcher(self.problem.component_count)
        return dispatcher.map_runs(evaluate_runs, len(dataset_indices), self.elements_per_row * batch.counts.shape[-1])[
            0
        ]


def _add_blocks(total: tuple[Any, Arrays], block: tuple[Any, Arrays]) -> tuple[Any, Arrays]:
    return total[0] + block[0], {name: value + block[1][name] for name, value in total[1].items()}


def _get_nan_parameters(error: ModelError, packed_parameters: Array) -> Array:
    """Return NaN for a single run with a singular matrix. Raise any other `error`, and any error of several runs."""
    if packed_parameters.ndim > 1 or not is_singular_matrix_error(error):
        raise error
    return np.full_like(packed_parameters, np.nan)
