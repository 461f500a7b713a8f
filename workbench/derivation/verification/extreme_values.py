"""Test an update at very small and very large parameter values, where a floor, a cap or a clip binds."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from workbench.density.kernels import Objective
from workbench.derivation.verification.ascent import AscentViolation, check_step, find_ascent_violation, try_step
from workbench.derivation.verification.column_generator import SyntheticDataSpec
from workbench.derivation.verification.numerical_guards import compute_guard_share, discard_guard_effects
from workbench.derivation.verification.reference import CheckReference
from workbench.derivation.verification.starts import MIN_ROW_LOG_LIKELIHOOD, generate_starts
from workbench.derivation.verification.step_comparison import StepComparison, compare_step
from workbench.derivation.verification.synthetic_data import (
    BOUNDARY_DATA,
    HUGE_SCALE_DATA,
    MAP_BOUNDARY_DATA,
    TINY_SCALE_DATA,
    SyntheticProblemFactory,
)
from workbench.derivation.verification.updates import Update
from workbench.errors import InputError
from workbench.modeling.layout import Site
from workbench.results.check import ViolationKind
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array

BOUNDARY_LOG_DISTANCE = 14  # a boundary start has an element about e⁻¹⁴ = 1e-6 from its bound
# A guard has more effect here than on ordinary values, and a bound that binds has far more.
MAX_SCALE_GUARD_ERROR = 1e-2
MAX_BOUNDARY_GUARD_ERROR = 5e-5


def compare_at_extreme_values(
    update: Update, factory: SyntheticProblemFactory, objective: Objective, inexact_names: Collection[str]
) -> tuple[list[StepComparison], AscentViolation | None]:
    """Return the comparisons, and the evidence if the update is not an ascent method at these values.

    `inexact_names` are the sites whose update differs from EM at ordinary values too.
    """

    def create_references(*specs: SyntheticDataSpec) -> Iterator[CheckReference]:
        for spec in specs:
            with suppress(InputError):  # the model's support or fixed values can exclude such data
                problem = factory.create_problem(spec)
                yield CheckReference(problem, objective)

    scale_comparisons = [
        comparison
        for reference in create_references(TINY_SCALE_DATA, HUGE_SCALE_DATA)
        for start in generate_starts(reference, (0.25,), RandomStream.CHECK)
        if (comparison := compare_step(update, reference, start))
    ]
    comparisons = discard_guard_effects(discard_guard_effects(scale_comparisons), MAX_SCALE_GUARD_ERROR)
    violation = find_ascent_violation(update, [item for item in comparisons if item.has_failed])
    for reference in create_references(MAP_BOUNDARY_DATA if objective is Objective.MAP else BOUNDARY_DATA):
        for site, vector in _generate_boundary_vectors(reference):
            if comparison := _compare_site(update, reference, site, vector):
                comparisons.append(comparison)
                if comparison.has_failed and not violation:
                    violation = _check_bound(update, comparison, site, vector, is_exact=site.name not in inexact_names)
    return comparisons, violation


def _generate_boundary_vectors(reference: CheckReference) -> Iterator[tuple[Site, Array]]:
    """Yield each constrained site with unconstrained starts at which one of its elements is near a bound.

    A positive site of continuous data is omitted, because a scale near 0 empties or collapses its component.
    """
    problem = reference.problem
    for site in problem.layout.free_sites:
        if site.size and (
            site.domain == "bounded" or (site.domain == "other" and not problem.model.continuous_columns)
        ):
            part = problem.layout.slices[site.name]
            for index, sign in [(part.start, -1), (part.stop - 1, 1 if site.domain == "bounded" else -1)]:
                vector = reference.center[0].copy()
                vector[index] = sign * BOUNDARY_LOG_DISTANCE
                yield site, vector


def _compare_site(update: Update, reference: CheckReference, site: Site, vector: Array) -> StepComparison | None:
    """Compare `site` alone, because the other sites of a nearly empty component are ill-conditioned."""
    start = reference.program.constrain_vector(vector)
    if not reference.compute_log_joint(start).max(0).min() > MIN_ROW_LOG_LIKELIHOOD:
        return None
    if (comparison := compare_step(update, reference, start)) is None or comparison.error:
        return comparison
    comparison = replace(comparison, actual={**comparison.expected, site.name: comparison.actual[site.name]})
    max_error = MAX_BOUNDARY_GUARD_ERROR + 4 * compute_guard_share(reference, start)
    return next(iter(discard_guard_effects([comparison], max_error)), None)


def _check_bound(
    update: Update, comparison: StepComparison, site: Site, vector: Array, *, is_exact: bool
) -> AscentViolation | None:
    """Decide whether a failure at a boundary start is a bound. `is_exact` refers to `site` at ordinary values."""
    reference = comparison.reference
    if not comparison.has_valid_result:
        return check_step(comparison)
    violation = AscentViolation(ViolationKind.BOUNDED_PARAMETER, comparison)
    if is_exact:
        return violation
    # Without a prior, a damped or accelerated step follows its start toward the bound, and a clipped one does not.
    if reference.objective is Objective.MAP:
        return None
    closer_vector = np.where(np.abs(vector) == BOUNDARY_LOG_DISTANCE, 2 * vector, vector)
    closer_result = try_step(update, reference, reference.program.constrain_vector(closer_vector))
    if closer_result is None:
        return None
    expected, actual, closer = (
        site.compute_boundary_distance(parameters[site.name]).min()
        for parameters in (comparison.expected, comparison.actual, closer_result)
    )
    return violation if actual > 10 * expected and np.isclose(closer, actual, 0.1, 0) else None
