"""One step of the update under test and of the reference EM, from the same start on the same data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from workbench.derivation.parameter_space import find_support_violations
from workbench.derivation.verification.guarded_calls import UpdateError
from workbench.derivation.verification.reference import CheckReference
from workbench.derivation.verification.updates import Update
from workbench.modeling.layout import Layout
from workbench.results.check import CheckFinding
from workbench.utils.typing import Array, Arrays

# In units of the standard error from a single row. A guard such as `+ 1e-9` passes, and the smallest realistic
# mistake is 100 times larger.
TOLERANCE = 1e-5
MIN_EXPECTED_COUNT = 1e-6  # the M-step of an emptier component is undefined


@dataclass(frozen=True, eq=False)
class StepComparison:
    reference: CheckReference
    start: Arrays
    responsibilities: Array  # [components, rows], from the reference E-step
    expected: Arrays
    actual: Arrays = field(default_factory=dict)  # empty if there is an `error`
    error: CheckFinding | None = None

    @property
    def layout(self) -> Layout:
        return self.reference.problem.layout

    @cached_property
    def scaled_errors(self) -> dict[str, Array]:
        """The error of each element. That of a fixed site is relative to its largest element."""
        if self.error:
            return {}
        return self.reference.compute_scaled_errors(self.actual, self.expected) | {
            name: np.abs(self.actual[name] - value) / (np.abs(value).max() or 1)
            for name, value in self.layout.fixed.items()
            if name in self.actual
        }

    @property
    def mismatch_masks(self) -> dict[str, Array]:
        return {name: ~(errors <= TOLERANCE) for name, errors in self.scaled_errors.items()}  # NaN is a mismatch

    @cached_property
    def support_violations(self) -> dict[str, str]:
        return find_support_violations(self.layout, self.actual)

    @cached_property
    def faulty_names(self) -> list[str]:
        if self.error:
            return list(self.error.parameter_names)
        return [name for name, mask in self.mismatch_masks.items() if mask.any() or name in self.support_violations]

    @property
    def nonfinite_names(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.actual.items() if not np.isfinite(value).all())

    @property
    def evaluable_names(self) -> list[str]:
        """The free sites at whose actual values, normalized if they are probabilities, Q can be evaluated."""
        return [
            site.name
            for site in self.layout.free_sites
            if site.name not in self.support_violations or (site.is_simplex and (self.actual[site.name] > 0).all())
        ]

    @property
    def has_failed(self) -> bool:
        return bool(self.error or self.faulty_names)

    @property
    def has_valid_result(self) -> bool:
        """Whether the update returned parameters inside the parameter space."""
        return not (self.error or self.support_violations)

    def build_vector(self, actual_names: Collection[str], overrides: Arrays | None = None) -> Array | None:
        """Return the unconstrained vector of the actual values of `actual_names` and the expected values of the rest.

        `overrides` replace expected values, and probabilities are normalized. None means outside the parameter space.
        """
        parameters = {**self.expected, **(overrides or {}), **{name: self.actual[name] for name in actual_names}}
        for site in self.layout.free_sites:
            if site.is_simplex:
                parameters[site.name] = parameters[site.name] / parameters[site.name].sum(-1, keepdims=True)
        if find_support_violations(self.layout, parameters):
            return None
        return self.reference.program.unconstrain_parameters(parameters)

    def is_stationary(self, name: str, vector: Array, gradient: Array, mean_row_weight: float = 1) -> bool:
        """Return whether `gradient`, of another Q at `vector`, is negligible for one site beside that of the true Q.

        `mean_row_weight` scales the threshold for responsibilities that sum to less than 1 in each row.
        """
        reference = self.reference
        true_norm = reference.compute_gradient_norm(reference.compute_q_gradient(self.responsibilities, vector), name)
        threshold = min(1, mean_row_weight) * max(1e-3 * min(true_norm, 1), 1e-7)
        return bool(reference.compute_gradient_norm(gradient, name) < threshold)


def compare_step(update: Update, reference: CheckReference, start: Arrays) -> StepComparison | None:
    """Take both steps from `start`. Return None if the reference step does not exist, or a prior's bound stops it."""
    comparison = _compare_with_reference(update, reference, start)
    if comparison and comparison.faulty_names and (other_reference := reference.with_masked_rows):
        other = _compare_with_reference(update, other_reference, start)
        if other and len(other.faulty_names) < len(comparison.faulty_names):
            return other
    return comparison


def _compare_with_reference(update: Update, reference: CheckReference, start: Arrays) -> StepComparison | None:
    responsibilities = reference.compute_responsibilities(start)
    expected = reference.run_m_step(responsibilities, start)
    if expected is None or responsibilities.sum(1).min() < MIN_EXPECTED_COUNT:
        return None
    try:
        comparison = StepComparison(reference, start, responsibilities, expected, update.run_step(reference, start))
    except UpdateError as error:
        return StepComparison(reference, start, responsibilities, expected, error=error.finding)
    if _is_limited_by_prior(comparison):
        return None
    if comparison.faulty_names and comparison.has_valid_result:
        # Q can have several maxima, and an update that finds another of equal value is also exact.
        max_q, actual = reference.compute_q(responsibilities, expected), select_free_sites(reference, comparison.actual)
        if reference.compute_q(responsibilities, actual) >= max_q - 1e-12 * abs(max_q):
            return replace(comparison, expected=reference.run_m_step(responsibilities, actual) or expected)
    return comparison


def _is_limited_by_prior(comparison: StepComparison) -> bool:
    """Return whether the update passed a bound, such as that of Uniform(-20, 20), at which the exact step stopped.

    Such data lies outside the range for which the program was written. The bounds 0 and 1 belong to the likelihood.
    """
    for name in comparison.support_violations:
        if site := comparison.layout.sites.get(name):
            expected = comparison.expected[name]
            is_on_bound = site.compute_boundary_distance(expected) < 1e-6
            if (is_on_bound & (np.minimum(np.abs(expected), np.abs(expected - 1)) > 1e-4)).any():
                return True
    return False


def select_free_sites(reference: CheckReference, parameters: Arrays) -> Arrays:
    return {name: parameters[name] for name in reference.problem.layout.slices}


def list_faulty_names(comparisons: Sequence[StepComparison]) -> list[str]:
    """Return the sites that are wrong in any comparison, in the order of the report."""
    faulty_names = {name for comparison in comparisons for name in comparison.faulty_names}
    return [name for name in comparisons[0].layout.reported_names if name in faulty_names]


def group_by_dataset(comparisons: Sequence[StepComparison]) -> list[list[StepComparison]]:
    groups: dict[CheckReference, list[StepComparison]] = {}
    for comparison in comparisons:
        groups.setdefault(comparison.reference, []).append(comparison)
    return list(groups.values())
