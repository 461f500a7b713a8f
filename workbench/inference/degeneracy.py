"""Detect empty and collapsed components from the components' densities alone."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from workbench.data.rows import Rows
from workbench.inference.fit import Degeneracy, ReasonCode
from workbench.inference.problem import Problem
from workbench.numerics.log_space import compute_hard_assignments
from workbench.utils.typing import Array, Arrays

# Maps data columns to the log joint at fixed parameters, [components, rows].
type LogJointFunction = Callable[[Arrays], Array]

MIN_EXPECTED_COUNT = 0.01
EMPTY_COMPONENT = Degeneracy(
    ReasonCode.EMPTY_COMPONENT, "a component was left with no rows; start nearer the data or use fewer components"
)
UNBOUNDED_PRIOR = Degeneracy(
    ReasonCode.UNBOUNDED_PRIOR,
    "the posterior has no mode, because the prior is unbounded at the edge of the parameter space",
)


def get_downweighting(problem: Problem) -> float:
    """Return the mean poutine.scale of the rows, or 1 if it is larger. Rules that count rows must divide it out."""
    return min(1.0, problem.rows.total / problem.unscaled_rows.total) if problem.is_scaled else 1.0


def has_empty_component(problem: Problem, parameters: Arrays) -> bool:
    """Return whether a mixture weight times the observation count is below `MIN_EXPECTED_COUNT`."""
    weights = parameters.get(problem.layout.weights_site_name or "")
    return weights is not None and bool(weights.min() * problem.unscaled_rows.total < MIN_EXPECTED_COUNT)


def find_degeneracy(
    problem: Problem,
    compute_log_joint: LogJointFunction,
    rows: Rows,
    *,
    has_prior: bool,
    is_nonfinite: bool = False,
    is_stalled: bool = False,
) -> Degeneracy | None:
    """Return the reason that the parameters behind `compute_log_joint` are not a valid estimate, if there is one.

    `is_nonfinite` means that the next step from them was not finite, and `is_stalled` that their run did not converge.
    With a prior, an empty component is not degenerate in itself, because the prior determines its parameters.
    """
    components = ComponentDensities(problem, compute_log_joint, rows)
    if has_prior and is_nonfinite and (np.isnan(components.log_joint).any() or not problem.model.continuous_columns):
        return UNBOUNDED_PRIOR
    if not (is_finite := np.isfinite(components.log_likelihoods)).all():
        row_text = describe_rows(problem, rows, ~is_finite * rows.counts)
        return Degeneracy(ReasonCode.NONFINITE_LIKELIHOOD, f"the parameters give no finite likelihood to {row_text}")
    is_occupied = components.is_occupied
    if problem.model.continuous_columns:
        fraction = 1e-3 if is_stalled else 1e-6
        is_singular, expected_counts = ~(components.compute_sensitivity(fraction) < 0.5), components.expected_counts
        if is_nonfinite and not has_prior:  # the non-finite step had hard assignments, as hard EM always does
            expected_counts = compute_hard_assignments(components.log_joint[is_occupied]) * rows.counts
        is_collapsed = is_singular & expected_counts.any(1)
        if not (has_prior or is_collapsed.any()) and is_occupied.all() and expected_counts.any(1).all():
            # The step that collapses a component onto a single outlier can start from a component that is still wide.
            row_counts = compute_effective_row_counts(expected_counts)
            if (is_nonfinite or is_stalled) and row_counts.min() < problem.program.column_count + 0.5:
                is_collapsed[row_counts.argmin()] = True
            elif is_nonfinite:
                is_collapsed[components.entropies.argmin()] = True
        if is_collapsed.any():
            row_text = describe_rows(problem, rows, expected_counts[is_collapsed.argmax()])
            message = f"the likelihood has no maximum, because a component can collapse onto {row_text}"
            return Degeneracy(ReasonCode.COLLAPSE, message)
    if has_prior:
        return UNBOUNDED_PRIOR if is_nonfinite else None
    return EMPTY_COMPONENT if is_nonfinite or not is_occupied.all() else None


def compute_effective_row_counts(expected_counts: Array) -> Array:
    """Return each component's effective number of distinct rows, from expected counts of shape [components, rows]."""
    return expected_counts.sum(1) ** 2 / (expected_counts**2).sum(1)


class ComponentDensities:
    """The densities, on `rows`, of the components that are not empty. Arrays are [such components, rows]."""

    def __init__(self, problem: Problem, compute_log_joint: LogJointFunction, rows: Rows) -> None:
        self._problem, self._compute_log_joint, self.rows = problem, compute_log_joint, rows
        self.log_joint = self._compute_in_blocks(rows)  # of every component
        self.log_likelihoods, counts = problem.program.latent_structure.compute_posterior(self.log_joint, rows.counts)
        self.is_occupied = counts.sum(1) >= MIN_EXPECTED_COUNT * get_downweighting(problem)
        self.expected_counts = counts[self.is_occupied]

    @cached_property
    def log_densities(self) -> Array:
        """The log joint without the log weights, which are taken to be the components' fractions of the rows."""
        return self.log_joint[self.is_occupied] - np.log(self.expected_counts.sum(1, keepdims=True) / self.rows.total)

    @property
    def entropies(self) -> Array:
        return -self.average_rows(self.log_densities)

    def average_rows(self, values: Array) -> Array:
        """Return each component's mean of `values` over its own rows."""
        weighted_values = self.expected_counts * np.where(self.expected_counts > 0, values, 0)
        return weighted_values.sum(1) / self.expected_counts.sum(1)

    def compute_loss(self, shifted_rows: Rows) -> Array:
        """Return each component's mean decrease in log density from `rows` to `shifted_rows`."""
        return self.average_rows((self.log_joint - self._compute_in_blocks(shifted_rows))[self.is_occupied])

    def compute_sensitivity(self, fraction: float) -> Array:
        """Return each component's loss from a shift of the rows by `fraction` of their resolution."""
        problem, rows = self._problem, self.rows

        def perturb(multiple: int) -> Rows:
            key = ("perturbed", rows, fraction, multiple)
            return problem.get_or_compute(key, lambda: _perturb_rows(problem, rows, fraction, multiple))

        if not (problem.layout.form.has_zero_densities or problem.layout.has_masks):
            return self.compute_loss(perturb(1))
        # A density jumps at a point mass, a bound or a missing-value code. Two shifts lie on one side of the jump.
        near, far = (self._compute_in_blocks(perturb(multiple))[self.is_occupied] for multiple in (1, 2))
        is_outside = np.isinf(near) & np.isinf(far)
        return self.average_rows(np.where(is_outside, 0, near - far))

    def _compute_in_blocks(self, rows: Rows) -> Array:
        blocks = self._problem.program.split_rows(rows)
        return np.concatenate([self._compute_log_joint(block.columns) for block in blocks], axis=-1)


def shift_rows(rows: Rows, offsets: Arrays) -> Rows:
    """Add or subtract `offsets`, which broadcast against [rows, width] columns, with fixed pseudorandom signs."""
    columns = dict(rows.columns)
    for name, offset in offsets.items():
        signs = np.sign(np.sin(np.arange(1, columns[name].size + 1) ** 2.0)).reshape(len(rows), -1)
        columns[name] = columns[name] + (signs * offset).reshape(columns[name].shape)
    return Rows(columns, rows.counts)


def _perturb_rows(problem: Problem, rows: Rows, fraction: float, multiple: int) -> Rows:
    """Shift the continuous columns by `multiple` steps, so small that they affect only a collapsed component."""
    offsets = {}
    for name in problem.model.continuous_columns:
        column = rows.columns[name].reshape(len(rows), -1)
        spacings = [np.sort(np.diff(np.unique(values))) for values in column.T]
        resolutions = np.array([spacing[len(spacing) // 4] if len(spacing) else 1.0 for spacing in spacings])
        offsets[name] = multiple * (fraction * resolutions + 16 * np.spacing(np.abs(column)))
    return shift_rows(rows, offsets)


def describe_rows(problem: Problem, rows: Rows, expected_counts: Array) -> str:
    """Describe the rows that hold most of `expected_counts`, [rows], by value and by position in the user's input."""
    dataset, responsibilities = problem.dataset, expected_counts / rows.counts
    member_indices = np.flatnonzero(responsibilities > 0.5 * responsibilities.max())
    listed_indices = member_indices[np.argsort(-expected_counts[member_indices], kind="stable")][:3]
    is_listed = np.zeros(len(dataset), dtype=bool)
    for index in listed_indices:
        matches = [dataset.columns[name] == column[index] for name, column in rows.columns.items()]
        is_listed |= np.column_stack(matches).all(1)
    if dataset.line_numbers is None:
        unit, positions = "row", np.flatnonzero(is_listed) + 1
    else:
        unit, positions = "line", np.unique(dataset.line_numbers[is_listed])
    listed_rows = rows.take(np.sort(listed_indices)).to_matrix()
    value_text = ", ".join("/".join(f"{value:.10g}" for value in row[:4]) for row in listed_rows)
    position_text = ", ".join(map(str, positions[:8])) + (", ..." if len(positions) > 8 else "")
    omitted_count = len(member_indices) - len(listed_indices)
    suffix = f" and {omitted_count:,} more" if omitted_count else ""
    return f"{value_text} ({unit}{'s' * (len(positions) > 1)} {position_text}){suffix}"
