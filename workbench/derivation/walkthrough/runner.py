"""Run plain EM and record each iteration. The model's formulas take the steps, and its Pyro program describes them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.catalog.methods import Target
from workbench.density.kernels import Objective
from workbench.derivation.parameter_space import find_support_violations, round_parameters
from workbench.derivation.walkthrough.bound_plot import compute_bound_plot
from workbench.derivation.walkthrough.fit_plot import compute_fit_plot
from workbench.derivation.walkthrough.start_map import compute_start_map
from workbench.derivation.walkthrough.tables import PREVIEW_ROW_COUNT, build_row_preview, compute_expected_counts
from workbench.errors import OptionError
from workbench.inference.context import get_context
from workbench.inference.em.closed_form import ClosedFormEM, get_unavailable_reason
from workbench.inference.em.driver import find_objective_decrease, iterate_update
from workbench.inference.fit import Status
from workbench.inference.problem import Problem
from workbench.inference.reference_em import ReferenceEM
from workbench.results.steps import IterationRecord, StepsPlotData, StepsRecord
from workbench.utils.text import format_count
from workbench.utils.typing import Array, Arrays

MAX_FRAMES = 101
MAX_TABLE_ELEMENTS = 500_000  # iterations × rows × components, for each per-row table in the JSON
# EM has converged when the objective increases by no more than the sum of these two tolerances.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-11, 1e-14


class Termination(NamedTuple):
    status: Status
    reason: str | None = None


class EMWalkthrough:
    """One run. Create and use it inside isolation."""

    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, self.target, self.is_hard = problem, target, target is Target.CLASSIFICATION
        self.reference = ReferenceEM(problem, problem.rows, Objective.from_target(target))
        self.search_reference = ReferenceEM(problem, problem.search_rows, self.reference.objective)
        self.unavailable_reason = get_unavailable_reason(problem, target.uses_prior)
        self.closed_form = None if self.unavailable_reason else ClosedFormEM([problem], target.uses_prior, self.is_hard)
        self.path: list[Arrays] = []  # the start, then the parameters after each step
        self.iterations: list[IterationRecord] = []  # one for each element of `path`

    def run_walkthrough(self, method: str, max_iterations: int, provenance: Mapping[str, Any]) -> StepsRecord:
        problem, path = self.problem, self.path
        status, reason = self._iterate_em(max_iterations)
        listed_row_count = max(PREVIEW_ROW_COUNT, MAX_TABLE_ELEMENTS // (len(path) * problem.component_count))
        log_likelihoods, frames = self._add_row_tables(listed_row_count), _select_frames(len(path))
        has_default_settings = problem.options.settings.items() <= problem.model.settings.items()
        return StepsRecord(
            **provenance,
            method=method,
            status=status,
            reason=reason,
            iteration_count=len(path) - 1,
            parameter_names=[name for name in problem.layout.reported_names if name in problem.layout.slices],
            iterations=self.iterations,
            log_binomial_coefficient_sum=float(self.reference.log_binomial_coefficients @ problem.rows.counts),
            formulas=problem.model.formulas,
            formulas_apply=self.target is Target.MLE and has_default_settings,
            notes=self._collect_notes(listed_row_count),
            plot_data=StepsPlotData(
                rows=build_row_preview(problem.dataset, log_likelihoods),
                frame_iterations=frames,
                fit=compute_fit_plot(problem, [path[frame] for frame in frames]),
                bound=compute_bound_plot(self.search_reference, path, frames, self._compute_responsibilities),
                start_map=compute_start_map(problem, self.closed_form, path[0]) if self.closed_form else None,
            ),
        )

    def _iterate_em(self, max_iterations: int) -> Termination:
        """Fill `path` and `iterations`. A step whose result is invalid is not recorded."""
        problem, reference, start = self.problem, self.reference, self._select_start()
        log_joint = reference.compute_log_joint(start)
        if problem.initial_parameters and not self._is_feasible(start, log_joint):
            raise OptionError("init", ": at this start some row is impossible under every component. Choose another.")
        current, responsibilities = self._evaluate_estimate(start, log_joint)
        self.path.append(start)
        self.iterations.append(current)
        update = self.closed_form.create_update(problem.rows) if self.closed_form else self._update_numerically
        for step_number, (_, parameters) in enumerate(iterate_update(update, start, max_iterations), 1):
            if parameters is None or find_support_violations(problem.layout, parameters):
                return self._diagnose_degeneracy(step_number, responsibilities)
            previous, log_joint = current, reference.compute_log_joint(parameters)
            current, next_responsibilities = self._evaluate_estimate(parameters, log_joint)
            before, after = objective_values = np.array([previous.objective_value, current.objective_value])
            if not np.isfinite(after):
                return self._diagnose_degeneracy(step_number, responsibilities)
            q = reference.compute_expectation(responsibilities, log_joint) + reference.compute_log_prior(parameters)
            previous.q_after, previous.lower_bound = q, q + (previous.entropy or 0.0)
            self.path.append(parameters)
            self.iterations.append(current)
            if find_objective_decrease(objective_values.tolist()):
                if reference.has_collapsed(parameters):  # the cause is rounding error, not the formulas
                    return self._diagnose_degeneracy(step_number + 1, responsibilities)
                reason = "decreased the objective, which EM never does; `workbench check` will find the fault"
                return Termination(Status.FAILED, f"step {step_number} {reason}")
            if after - before <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * abs(after):
                return Termination(Status.CONVERGED)
            responsibilities = next_responsibilities
        return Termination(Status.NOT_CONVERGED, f"it was stopped after {format_count(max_iterations, 'step')}")

    def _select_start(self) -> Arrays:
        problem = self.problem
        if not problem.initial_parameters:
            return round_parameters(self.search_reference, self.search_reference.central_parameters)
        if self.closed_form:
            packed_starts, _ = self.closed_form.compute_starts()
            return problem.layout.packing.unpack(packed_starts[0])
        vector = get_context(problem).compute_initial_vector()
        return {**problem.program.constrain_vector(vector), **problem.initial_parameters}

    def _is_feasible(self, start: Arrays, log_joint: Array) -> bool:
        """Return whether every row has a positive likelihood at `start`, where the program gives `log_joint`."""
        if not np.isfinite(log_joint.max(0)).all():
            return False
        if self.closed_form:  # torch clamps probabilities of 0 and 1, so the program can miss an impossible row
            all_parameters = {**start, **self.problem.layout.fixed}
            log_joint = self.closed_form.compute_log_joint(all_parameters, self.problem.rows.columns)
        return bool(np.isfinite(log_joint.max(0)).all())

    def _update_numerically(self, parameters: Arrays) -> Arrays | None:
        responsibilities = self._compute_responsibilities(self.reference.compute_log_joint(parameters))
        return self.reference.run_m_step(responsibilities, parameters)

    def _compute_responsibilities(self, log_joint: Array) -> Array:
        return self.problem.program.latent_structure.compute_posterior(log_joint, hard=self.is_hard).responsibilities

    def _evaluate_estimate(self, parameters: Arrays, log_joint: Array) -> tuple[IterationRecord, Array]:
        """Return the responsibilities, and a record that still lacks the M-step and the per-row tables."""
        problem, reference = self.problem, self.reference
        log_likelihoods, responsibilities = problem.program.latent_structure.compute_posterior(log_joint)
        if self.is_hard:
            responsibilities = self._compute_responsibilities(log_joint)
        log_likelihood, log_prior = (
            float(log_likelihoods @ problem.rows.counts),
            reference.compute_log_prior(parameters),
        )
        q_before = reference.compute_expectation(responsibilities, log_joint) + log_prior
        record = IterationRecord(
            estimate=problem.program.compute_reported_values(parameters),
            log_likelihood=log_likelihood,
            objective_value=q_before if self.is_hard else log_likelihood + log_prior,
            expected_counts=compute_expected_counts(problem.dataset, problem.rows, responsibilities),
            entropy=0.0
            if self.is_hard
            else -reference.compute_expectation(responsibilities, log_joint - log_likelihoods),
            q_before=q_before,
            q_after=None,
            lower_bound=None,
            likelihoods=np.empty(0),
            responsibilities=np.empty(0),
        )
        return record, responsibilities

    def _add_row_tables(self, row_count: int) -> Array:
        """Add the likelihoods and responsibilities of the first `row_count` input rows to each record.

        Return the log likelihoods of the previewed rows, [iterations, rows, components].
        """
        rows = self.problem.dataset.unmerged_rows.take(slice(row_count))
        reference, previews = ReferenceEM(self.problem, rows, self.reference.objective), []
        for parameters, record in zip(self.path, self.iterations, strict=True):
            log_joint = reference.compute_log_joint(parameters)
            log_likelihoods = reference.compute_component_log_likelihoods(parameters, log_joint).T
            record.likelihoods = np.exp(log_likelihoods)
            record.responsibilities = self._compute_responsibilities(log_joint).T
            previews.append(log_likelihoods[:PREVIEW_ROW_COUNT].copy())
        return np.stack(previews)

    def _diagnose_degeneracy(self, step_number: int, responsibilities: Array) -> Termination:
        expected_counts = responsibilities @ self.problem.rows.counts
        if expected_counts.min() < 1e-8:
            reason = f"component {expected_counts.argmin()} has no rows left, so step {step_number} cannot estimate it"
        elif self.closed_form and self.reference.run_m_step(responsibilities, self.search_reference.central_parameters):
            reason = f"step {step_number} left the parameter space though Q has a maximum; try `workbench check`"
        else:
            reason = f"Q has no smooth maximum in step {step_number}, as when a component collapses onto a single row"
        return Termination(Status.DEGENERATE, reason)

    def _collect_notes(self, listed_row_count: int) -> list[str]:
        notes, row_count = [*self.problem.dataset.notes, *self.problem.program_notes], len(self.problem.dataset)
        if self.unavailable_reason:
            notes.append(f"{self.unavailable_reason}. Each M-step was found numerically from the program.")
        if not self.problem.initial_parameters:
            notes.append(
                "No start was given, so a rough one was made from quantiles of the data. Set yours with --init."
            )
        if listed_row_count < row_count:
            notes.append(f"The JSON lists the first {listed_row_count:,} of {row_count:,} rows. Totals cover all.")
        return notes


def _select_frames(iterate_count: int) -> list[int]:
    """Return the iterations at which the slider stops. In a long run the later ones are spaced geometrically."""
    if iterate_count <= MAX_FRAMES:
        return list(range(iterate_count))
    later_frames = np.geomspace(MAX_FRAMES // 2, iterate_count - 1, MAX_FRAMES // 2 + 1).round().astype(int)
    return sorted({*range(MAX_FRAMES // 2), *later_frames.tolist()})
