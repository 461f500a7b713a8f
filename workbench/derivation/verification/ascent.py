"""Test whether an update that is not the EM step still never decreases the objective, and has EM's fixed points."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench.derivation.parameter_space import find_support_violations
from workbench.derivation.verification.guarded_calls import UpdateError
from workbench.derivation.verification.numerical_guards import is_sensitive_to_guard
from workbench.derivation.verification.reference import CheckReference
from workbench.derivation.verification.starts import generate_starts
from workbench.derivation.verification.step_comparison import (
    TOLERANCE,
    StepComparison,
    compare_step,
    group_by_dataset,
    select_free_sites,
)
from workbench.derivation.verification.updates import Update
from workbench.inference.em.driver import Tolerance, find_objective_decrease, iterate_update
from workbench.results.check import ViolationKind
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array, Arrays

EXTRA_START_SCALES = (0.1, 0.3, 0.6, 1.0) * 4
MAX_ITERATIONS = 600
RUN_TIMEOUT_SECONDS = 0.5  # of CPU time, for one run of a slow update
MIN_RELATIVE_STEP_LENGTH = 1e-4  # a smaller fraction of the reference step does not converge in practice


@dataclass(frozen=True)
class AscentViolation:
    kind: ViolationKind
    comparison: StepComparison
    objective_values: tuple[float, float] | None = None  # before and after, if the step decreases the objective


def find_ascent_violation(update: Update, comparisons: Sequence[StepComparison]) -> AscentViolation | None:
    """Return the first violation. The smallest data set comes first, so that the evidence is easy to follow."""
    return next(filter(None, _run_ascent_tests(update, group_by_dataset(comparisons))), None)


def _run_ascent_tests(update: Update, groups: list[list[StepComparison]]) -> Iterator[AscentViolation | None]:
    for group in groups:
        yield from map(check_step, group)
        yield _check_at_maximum(update, group[0])
    yield from (_check_extra_starts(update, group[0].reference) for group in groups)
    yield from (_check_convergence(update, group[0].reference, group[0].start) for group in groups)
    yield from (_check_frozen_elements(update, group) for group in groups)


def check_step(comparison: StepComparison | None) -> AscentViolation | None:
    if comparison is None:
        return None
    if not comparison.has_valid_result:
        return AscentViolation(ViolationKind.INVALID_RESULT, comparison)
    if comparison.layout.fixed.keys() & comparison.faulty_names:
        return AscentViolation(ViolationKind.FIXED_PARAMETER_CHANGED, comparison)
    decrease = _measure_decrease(comparison.reference, comparison.start, comparison.actual)
    return AscentViolation(ViolationKind.OBJECTIVE_DECREASE, comparison, decrease) if decrease else None


def _check_at_maximum(update: Update, initial: StepComparison) -> AscentViolation | None:
    """Take one step from a local maximum. Any displacement decreases the objective, so this test is the strictest."""
    reference = initial.reference
    maximum = reference.find_local_maximum(initial.expected)
    if maximum is None or reference.has_collapsed(maximum):
        return None
    comparison = compare_step(update, reference, maximum)
    if comparison is None or not comparison.has_valid_result:
        return None  # the maximum can lie on the boundary, where a correct formula can take the log of zero
    actual = select_free_sites(reference, comparison.actual)
    max_distance = TOLERANCE + 30 * reference.compute_distance(comparison.expected, maximum)
    # Sorting makes the test invariant to a permutation of the components.
    before, after = (np.sort(reference.compute_log_joint(parameters), axis=0) for parameters in (maximum, actual))
    has_moved = reference.compute_distance(actual, maximum) > max_distance and not np.allclose(
        before, after, 1e-7, 1e-7
    )
    decrease = _measure_decrease(reference, maximum, actual)
    if decrease or (has_moved and comparison.faulty_names):
        return AscentViolation(ViolationKind.LEAVES_MAXIMUM, comparison, decrease)
    # An update that sorts the components permutes them once. One that permutes them again has no fixed point.
    if comparison.faulty_names and reference.compute_distance(actual, maximum) > max_distance:
        second_result = try_step(update, reference, actual)
        if second_result and reference.compute_distance(second_result, actual) > 2 * max_distance:
            return AscentViolation(ViolationKind.LABEL_CYCLE, comparison)
    return None


def _check_frozen_elements(update: Update, group: Sequence[StepComparison]) -> AscentViolation | None:
    """Find an element that EM moves and that the update never does.

    The other tests miss it in a nonidentifiable model, where the remaining elements can reach a maximum alone.
    """

    def find_unmoved_elements(comparison: StepComparison, name: str, result: Arrays) -> Array:
        actual, expected = (np.abs(end[name] - comparison.start[name]) for end in (result, comparison.expected))
        return actual <= MIN_RELATIVE_STEP_LENGTH * expected

    for name in group[0].layout.slices:
        is_frozen = np.all([find_unmoved_elements(item, name, item.actual) for item in group], axis=0)
        if comparison := next((item for item in group if (item.mismatch_masks[name] & is_frozen).any()), None):
            # A coordinate ascent may move the element only in a later step.
            steps = iterate_update(partial(try_step, update, comparison.reference), comparison.start, 30)
            is_unmoved = [find_unmoved_elements(comparison, name, result) for _, result in steps if result]
            if np.all([is_frozen & comparison.mismatch_masks[name], *is_unmoved], axis=0).any():
                return AscentViolation(ViolationKind.FROZEN_PARAMETER, comparison)
    return None


def _check_extra_starts(update: Update, reference: CheckReference) -> AscentViolation | None:
    for start in generate_starts(reference, EXTRA_START_SCALES, RandomStream.CHECK_EXTRA_STARTS):
        # The reference step is costly, so it is taken only to confirm a violation.
        result = try_step(update, reference, start)
        has_failed = result is None or bool(_measure_decrease(reference, start, result))
        is_suspect = has_failed and not is_sensitive_to_guard(reference, start)
        if is_suspect and (violation := check_step(compare_step(update, reference, start))):
            return violation
    return None


def _check_convergence(update: Update, reference: CheckReference, start: Arrays) -> AscentViolation | None:
    """Iterate the update until it converges, and test whether EM has a fixed point there."""
    deadline = time.process_time() + RUN_TIMEOUT_SECONDS
    steps = iterate_update(partial(try_step, update, reference), start, MAX_ITERATIONS)
    for iteration, (previous, current) in enumerate(steps):
        is_monitored = iteration < 8 or iteration % 25 == 0
        # Rounding error dominates in a collapse, and a lower bound on a variance is not a mistake.
        if current is None or (is_monitored and reference.has_collapsed(current)):
            return None
        is_suspect = is_monitored and _measure_decrease(reference, previous, current)
        if is_suspect and (violation := check_step(compare_step(update, reference, previous))):
            return violation
        end = current
        if reference.compute_distance(end, previous) < 1e-10 or time.process_time() > deadline:
            break
    comparison = None if reference.has_collapsed(end) else compare_step(update, reference, end)
    if comparison is None or not comparison.has_valid_result:
        return None
    expected_length = reference.compute_distance(comparison.expected, end)
    actual_length = reference.compute_distance(comparison.actual, end)
    if expected_length > 10 * TOLERANCE and actual_length < MIN_RELATIVE_STEP_LENGTH * expected_length:
        return AscentViolation(ViolationKind.SPURIOUS_FIXED_POINT, comparison)
    return None


def try_step(update: Update, reference: CheckReference, start: Arrays) -> Arrays | None:
    """Return the free sites after one step, or None if the step fails or leaves the parameter space."""
    try:
        result = update.run_step(reference, start)
    except UpdateError:
        return None
    return None if find_support_violations(reference.problem.layout, result) else select_free_sites(reference, result)


def _measure_decrease(reference: CheckReference, start: Arrays, result: Arrays) -> tuple[float, float] | None:
    """Return the objective before and after a step that decreases it, and None for any other step."""
    values = reference.compute_objective(start), reference.compute_objective(select_free_sites(reference, result))
    # Weights that sum to 1 − ε cost each row ε, so a harmless guard can lose this much.
    tolerance = Tolerance(absolute=1e-7 * reference.rows.total, relative=1e-12)
    return values if find_objective_decrease(values, tolerance) else None
