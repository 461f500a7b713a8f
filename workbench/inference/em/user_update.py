"""Run a user's update in place of the model's own EM step."""

from contextlib import suppress
from functools import partial

import numpy as np

from workbench.data.rows import Rows
from workbench.density.kernels import Objective
from workbench.errors import ModelError
from workbench.inference.context import get_context
from workbench.inference.degeneracy import LogJointFunction
from workbench.inference.em.batching import PaddedRowBatch
from workbench.inference.em.closed_form import ClosedFormEM
from workbench.inference.em.driver import EMStep, ParameterUpdate
from workbench.inference.em.optimizer import EMOptimizer
from workbench.inference.fit import Fit
from workbench.inference.gradient_optimizer import PROPOSAL_TOLERANCE
from workbench.inference.problem import Problem
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.user_functions import UserFunction, call_step
from workbench.numerics.active_set import OptimizationResult
from workbench.utils.typing import Array, Arrays


def fit_with_update(problem: Problem, update: ParameterUpdate, *, with_prior: bool) -> Fit:
    """Fit with the starts, the acceleration and the stopping rule of `em`. The Pyro program gives the objective."""
    return UpdateOptimizer(problem, update, with_prior).run_search()


def bind_update(step: UserFunction, problem: Problem, *, with_prior: bool) -> ParameterUpdate:
    """Return the user's `step` on the data in input order, with a row for each observation that `--count` gives."""
    dataset, rows = problem.dataset, problem.dataset.unmerged_rows
    columns = dataset.columns if dataset.counts is None else rows.take(rows.get_observation_indices()).columns
    return partial(call_step, step, problem.program, columns, problem.options.seed, with_prior=with_prior)


def validate_step_signature(step: UserFunction, problem: Problem) -> None:
    """Raise `InputError` if `step` names arguments that the model does not have, which only a call reveals."""
    program = problem.program
    with suppress(ModelError), isolate_global_state():  # the fit reports any other error
        call_step(step, program, program.example_rows.columns, 0, program.prior_medians, with_prior=True)


def create_log_joint_function(problem: Problem, parameters: Arrays) -> LogJointFunction:
    """Return the log joint of the traced program at `parameters`, as a function of the columns."""
    packed_parameters = problem.layout.packing.pack(parameters)[None]
    return lambda columns: _compute_log_joint(problem, packed_parameters, columns)[0]


class UpdateOptimizer(EMOptimizer):
    """`update` applies to the full data, and receives views that it must not modify."""

    def __init__(
        self, problem: Problem, update: ParameterUpdate, has_prior: bool, *, record_trace: bool = False
    ) -> None:
        super().__init__(problem, has_prior, record_trace=record_trace)
        self.update, self.density = update, problem.create_density()
        # The step does not accept responsibilities, so the starts come from the model's M-step or a numerical one.
        self._em = ClosedFormEM([problem]) if problem.model.has_em else None
        self.starts = self._compute_starts()

    def run_search(self) -> Fit:
        """Optimize from the starts. A `ModelError` at the first start propagates.

        A later one ends only its own run, because an extrapolation can leave the parameter space.
        """
        self.update(self.to_parameters(self.starts[0]))
        return self.complete_search(self.optimize_vectors(self.starts))

    @property
    def search_step(self) -> EMStep:
        return self._apply_update

    def fit_responsibilities(self, responsibilities: Array) -> Array:
        problem, rows = self.problem, self.problem.search_rows
        if self._em:
            dataset_indices, batch = np.zeros(len(responsibilities), dtype=int), PaddedRowBatch.from_datasets([rows])
            return self._em.fit_responsibilities(responsibilities, dataset_indices, batch)
        vectors = get_context(problem).fit_responsibilities(rows, responsibilities, PROPOSAL_TOLERANCE)
        return _pack_vectors(problem, vectors)

    def compute_search_objective(self, vectors: Array) -> Array:
        return self.compute_objective(vectors)

    def refine_on_full_data(self, result: OptimizationResult) -> OptimizationResult:
        return result

    def compute_objective(self, vectors: Array) -> Array:
        objective = Objective.MAP if self.has_prior else Objective.LIKELIHOOD
        return self.density.compute_objective(vectors, objective, packed=True)

    def compute_log_joint(self, vectors: Array, columns: Arrays) -> Array:
        return _compute_log_joint(self.problem, vectors, columns)

    def _apply_update(self, vectors: Array, _: Array) -> tuple[Array, Array]:
        values, next_vectors = self.compute_objective(vectors), np.full_like(vectors, np.nan)
        for index in np.flatnonzero(np.isfinite(values)):
            with suppress(ModelError):
                if parameters := self.update(self.to_parameters(vectors[index])):
                    next_vectors[index] = self.to_vector(parameters)
        return values, next_vectors

    def _compute_starts(self) -> Array:
        if self._em:
            return self._em.compute_starts()[0]
        problem, context = self.problem, get_context(self.problem)
        vectors = context.compute_initial_vector()[None] if problem.initial_parameters else context.get_starts()
        return _pack_vectors(problem, vectors)


def _pack_vectors(problem: Problem, vectors: Array) -> Array:
    return problem.layout.packing.pack(problem.alignment_density.compute_site_values(vectors), (len(vectors),))


def _compute_log_joint(problem: Problem, packed_parameters: Array, columns: Arrays) -> Array:
    rows = Rows(columns, np.ones(len(next(iter(columns.values())))))
    return problem.create_density(rows).compute_log_joint(packed_parameters, packed=True)
