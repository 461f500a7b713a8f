"""The two forms of a hand-derived update: a plain function, and a model file's EM hooks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench.data.rows import Rows
from workbench.density.kernels import Objective
from workbench.derivation.verification.guarded_calls import GuardedCaller, UpdateError
from workbench.derivation.verification.reference import CheckReference
from workbench.errors import InputError
from workbench.inference.em.closed_form import ClosedFormEM, get_unavailable_reason
from workbench.modeling.layout import Layout
from workbench.modeling.loader import Model
from workbench.modeling.user_functions import (
    ReturnValueError,
    UserFunction,
    bind_step,
    build_arguments,
    load_function,
    to_real_array,
    validate_parameters,
)
from workbench.results.check import ErrorPattern
from workbench.utils.typing import Array, Arrays


class Update(ABC):
    """The update under test."""

    def __init__(self, name: str, location: str, path: Path, *, receives_prior: bool) -> None:
        self.name = name  # as the user gave it
        self.location = location  # the subject of a message about its code
        self.path, self.receives_prior = path, receives_prior
        self.caller = GuardedCaller()
        self.notes: dict[str, None] = {}  # an ordered set

    @abstractmethod
    def run_step(self, reference: CheckReference, start: Arrays) -> Arrays:
        """Take one step on the data and for the objective of `reference`, or raise `UpdateError`.

        The result holds the free sites, and any fixed site that a plain function returns.
        """

    def _validate_result(self, result: Any, layout: Layout, function: UserFunction, *, is_hook: bool) -> Arrays:
        try:
            parameters = validate_parameters(result, layout, function.location, is_hook=is_hook)
        except ReturnValueError as error:
            raise UpdateError(ErrorPattern(error.kind.value), str(error), tuple(error.parameter_names)) from None
        if unknown_keys := ", ".join(repr(key) for key in result if key not in layout.reported_names):
            self.notes[f"It also returned {unknown_keys}, which the model does not have and nothing checked."] = None
        return parameters


class FunctionUpdate(Update):
    """`step(params, data)`, given as a callable or as "FILE.py:FUNCTION"."""

    def __init__(self, source: str | Callable[..., Any], model: Model) -> None:
        self.function = function = bind_step(load_function(source), model.settings)
        name = f"{function.name}()" if callable(source) else source
        super().__init__(name, function.location, function.path, receives_prior="prior" in function.argument_names)

    def run_step(self, reference: CheckReference, start: Arrays) -> Arrays:
        problem, with_prior = reference.problem, reference.objective is Objective.MAP
        arguments = build_arguments(
            problem.program, problem.dataset.columns, problem.options.seed, start, with_prior=with_prior
        )
        result = self.caller.call(self.function, **arguments)
        return self._validate_result(result, problem.layout, self.function, is_hook=False)


class HookUpdate(Update):
    """A model file's log_joint(), expected_sums() and m_step(), which can also be run separately."""

    def __init__(self, model: Model) -> None:
        file_name, self.hooks = model.path.name, model.hooks
        if not model.has_em:
            raise InputError(
                f"{file_name} has no hand-written EM to check. Define log_joint(), expected_sums() and m_step() in it, "
                "or name a NumPy function with --update FILE.py:FUNCTION."
            )
        name, location = f"the hand-written step in {file_name}", f"{file_name}: the hand-written step"
        super().__init__(name, location, model.path, receives_prior=True)

    def run_step(self, reference: CheckReference, start: Arrays) -> Arrays:
        # As in a fit, identical rows are merged into one with a count, and the rows are passed in blocks.
        rows = reference.problem.rows
        blocks = reference.program.latent_structure.split_rows(rows, len(rows) * 2 // 3 + 1)
        e_steps = [(block, self.compute_responsibilities(reference, start, block)) for block in blocks]
        return self.run_m_step(reference, start, e_steps)

    def compute_log_joint(self, reference: CheckReference, start: Arrays, rows: Rows) -> Array:
        em, all_parameters = self._prepare_hooks(reference, start)
        log_joint = to_real_array(em.compute_log_joint(all_parameters, rows.columns))
        expected_shape = (reference.problem.component_count, len(rows))
        if log_joint is None or log_joint.shape != expected_shape:
            result = "no array" if log_joint is None else f"shape {log_joint.shape}"
            message = f"returned {result}, where (components, rows) = {expected_shape} is needed."
            raise UpdateError(ErrorPattern.WRONG_SHAPE, f"{self.hooks['log_joint'].location} {message}")
        return log_joint

    def compute_responsibilities(self, reference: CheckReference, start: Arrays, rows: Rows) -> Array:
        log_joint = self.compute_log_joint(reference, start, rows)
        return reference.program.latent_structure.compute_posterior(log_joint).responsibilities

    def run_m_step(self, reference: CheckReference, start: Arrays, e_steps: Sequence[tuple[Rows, Array]]) -> Arrays:
        """Run expected_sums() on each block's rows and responsibilities, and m_step() on the total."""
        if reason := get_unavailable_reason(reference.problem, reference.objective is Objective.MAP):
            raise InputError(f"{reason}. Add that argument, or check with --objective mle.")
        em, all_parameters = self._prepare_hooks(reference, start)
        block_sums = [
            em.compute_expected_sums(responsibilities * rows.counts, all_parameters, rows.columns)
            for rows, responsibilities in e_steps
        ]
        try:
            totals = {
                key: np.sum([sums[key] for sums in block_sums], 0, np.float64) for key, _ in block_sums[0].items()
            }
        except AttributeError, KeyError, TypeError, ValueError:
            message = f"{self.hooks['expected_sums'].location} must return a dict of arrays, each summed over the rows."
            raise UpdateError(ErrorPattern.WRONG_SHAPE, message) from None
        result = em.run_m_step(totals, all_parameters)
        return self._validate_result(result, reference.problem.layout, self.hooks["m_step"], is_hook=True)

    def _prepare_hooks(self, reference: CheckReference, start: Arrays) -> tuple[ClosedFormEM, Arrays]:
        """Return the guarded hooks, and `start` with the fixed sites added."""
        problem, with_prior = reference.problem, reference.objective is Objective.MAP
        em = ClosedFormEM([problem], with_prior, wrap_hook=lambda hook: partial(self.caller.call, hook))
        return em, {**start, **problem.layout.fixed}
