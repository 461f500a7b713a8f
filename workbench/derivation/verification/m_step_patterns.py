"""Identify the mistake in one parameter's M-step from the relation between its actual and expected values."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import partial

import numpy as np

from workbench.density.kernels import Objective
from workbench.derivation.verification.step_comparison import TOLERANCE, StepComparison
from workbench.numerics.log_space import compute_hard_assignments
from workbench.results.check import ErrorPattern
from workbench.utils.typing import Array

MAX_GRADIENT_COMPARISONS = 4  # for the searches that evaluate gradients of Q
N_K = "nₖ, the sum of the component's responsibilities"

type Match = tuple[ErrorPattern, str]  # the message follows the parameter's name and a colon
type Candidate = tuple[ErrorPattern, str, Array]  # a match with the array that tests it


class Divisor(Enum):
    """A count by which a sum can be divided. The value is its symbol in messages."""

    ROWS = "n"
    COMPONENT_ROWS = "nₖ"
    TRIALS = "trials"
    COMPONENT_TRIALS = "the component's trials"


def find_m_step_pattern(name: str, comparisons: Sequence[StepComparison]) -> Match | None:
    """Return the first pattern that explains site `name` in all `comparisons`, in which it is finite and wrong."""
    first_comparisons = comparisons[:MAX_GRADIENT_COMPARISONS]
    return (
        _find_common_match(first_comparisons, partial(_match_wrong_inputs, name))
        or _find_common_prediction(name, comparisons, _predict_formula_mistakes)
        or _find_common_match(first_comparisons, partial(_match_other_q, name))
        or _match_constant_error(name, comparisons)
        or _match_shifted_divisor(name, comparisons)
        or _match_error_structure(name, comparisons)
        or _match_floor(name, comparisons)
    )


def _find_common_match(
    comparisons: Sequence[StepComparison], find_matches: Callable[[StepComparison], Iterator[Match]]
) -> Match | None:
    common_matches = list(find_matches(comparisons[0]))
    for comparison in comparisons[1:]:
        if common_matches:
            matches = set(find_matches(comparison))
            common_matches = [match for match in common_matches if match in matches]
    return next(iter(common_matches), None)


def _find_common_prediction(
    name: str, comparisons: Sequence[StepComparison], predict: Callable[[str, StepComparison], Iterator[Candidate]]
) -> Match | None:
    """Return the first candidate whose predicted value equals the actual value in every comparison."""

    def find_matches(comparison: StepComparison) -> Iterator[Match]:
        for pattern, message, prediction in predict(name, comparison):
            if _matches_actual(name, comparison, prediction):
                yield pattern, message

    return _find_common_match(comparisons, find_matches)


def _matches_actual(name: str, comparison: StepComparison, prediction: Array) -> bool:
    actual = comparison.actual[name]
    tolerance = min(1e-2 * np.abs(actual - comparison.expected[name]).max(), TOLERANCE * np.abs(actual).max())
    return bool((np.abs(actual - prediction) <= tolerance).all())


def _match_wrong_inputs(name: str, comparison: StepComparison) -> Iterator[Match]:
    """Match a correct formula that is given a wrong or an outdated value of another parameter."""
    reference = comparison.reference

    def maximizes_q(vector: Array | None) -> bool:
        gradient = None if vector is None else reference.compute_q_gradient(comparison.responsibilities, vector)
        return gradient is not None and reference.compute_gradient_norm(gradient, name) < TOLERANCE

    if name in comparison.support_violations:
        return
    if maximizes_q(comparison.build_vector(comparison.evaluable_names)):
        yield ErrorPattern.PROPAGATED, "the formula is right, but it uses another parameter's wrong new value."
    for other in comparison.expected:
        if other != name and maximizes_q(comparison.build_vector([name], {other: comparison.start[other]})):
            message = f"it maximizes Q with the old {other} in place of the new, as a step of ECM may."
            yield ErrorPattern.OLD_VALUES, message


def _predict_formula_mistakes(name: str, comparison: StepComparison) -> Iterator[Candidate]:
    expected, start = comparison.expected[name], comparison.start[name]
    divisors, is_simplex = _compute_divisors(name, comparison), comparison.layout.sites[name].is_simplex
    n, n_k = divisors[Divisor.ROWS], divisors[Divisor.COMPONENT_ROWS]
    yield from _predict_transforms(expected, start)
    yield from _predict_wrong_row_divisors(expected, comparison.responsibilities, n, n_k)
    for decimals in range(7):
        yield ErrorPattern.ROUNDED, f"it is rounded to {decimals} decimals.", expected.round(decimals)
    squared_sums = _align_counts((comparison.responsibilities**2).sum(1), expected)
    message = "it divides by nₖ − Σᵢ rᵢₖ² / nₖ, the weighted form of n − 1, where nₖ belongs. In np.cov, pass ddof=0."
    yield ErrorPattern.BIAS_CORRECTION, message, expected * n_k / (n_k - squared_sums / n_k)
    if is_simplex:
        yield ErrorPattern.UNIFORM, "they are always equal.", np.full_like(expected, 1 / expected.shape[-1])
    if Divisor.TRIALS in divisors and is_simplex:
        message = "it divides by the number of trials where the number of rows belongs."
        yield ErrorPattern.WRONG_DIVISOR, message, expected * n / divisors[Divisor.TRIALS]
    elif Divisor.TRIALS in divisors:
        yield from _predict_wrong_trial_divisors(expected, comparison.reference.trials, divisors)
    if expected.ndim and len(expected) > 1:
        message = "it is pooled over the components, but each has its own."
        yield ErrorPattern.POOLED, message, (expected * n_k).sum(0) / n


def _predict_transforms(expected: Array, start: Array) -> list[Candidate]:
    reversed_value = expected[::-1] if expected.ndim else expected
    return [
        (ErrorPattern.UNCHANGED, "it comes back unchanged.", start),
        (
            ErrorPattern.SQUARE_ROOT,
            "it is the square root of the right value, like an sd for a variance.",
            expected**0.5,
        ),
        (ErrorPattern.SQUARE, "it is the square of the right value.", expected**2),
        (ErrorPattern.RECIPROCAL, "it is one over the right value. Is a fraction inverted?", 1 / expected),
        (ErrorPattern.COMPLEMENT, "it is one minus the right value. Are two outcomes swapped?", 1 - expected),
        (
            ErrorPattern.ODDS,
            "it is the odds p / (1 − p). The divisor must count both outcomes.",
            expected / (1 - expected),
        ),
        (ErrorPattern.WRONG_SIGN, "it has the wrong sign.", -expected),
        (ErrorPattern.LOG, "it is the log of the right value.", np.log(expected)),
        (ErrorPattern.PERMUTED_COMPONENTS, "the values are right but belong to other components.", reversed_value),
        (ErrorPattern.INCREMENT, "it is the change from the old value, not the new value.", expected - start),
    ]


def _predict_wrong_row_divisors(expected: Array, responsibilities: Array, n: Array, n_k: Array) -> Iterator[Candidate]:
    component_count = len(responsibilities)
    hard_counts = _align_counts(compute_hard_assignments(responsibilities).sum(1), expected)
    yield ErrorPattern.NOT_DIVIDED, "the sum is never divided by n, the number of rows.", expected * n
    yield ErrorPattern.NOT_DIVIDED, f"the sum is never divided by {N_K}.", expected * n_k
    factors = {
        f"n, the number of rows, where {N_K}, belongs": n_k / n,
        f"n / K where {N_K}, belongs": n_k * component_count / n,
        f"the other components' share of the rows, not by {N_K}": n_k / (n - n_k),
        f"a count of whole rows where {N_K}, belongs": n_k / hard_counts,
        "K, the number of components, where n belongs": n / component_count,
    }
    for description, factor in factors.items():
        yield ErrorPattern.WRONG_DIVISOR, f"it divides by {description}.", expected * factor


def _predict_wrong_trial_divisors(
    expected: Array, trials: Array, divisors: dict[Divisor, Array]
) -> Iterator[Candidate]:
    numerator = expected * divisors[Divisor.COMPONENT_TRIALS]
    correction = "where Σᵢ rᵢₖ tᵢ, the component's expected number of trials, belongs."
    for divisor, description in (
        (Divisor.COMPONENT_ROWS, "the component's rows"),
        (Divisor.TRIALS, "all the trials"),
        (Divisor.ROWS, "the number of rows"),
    ):
        yield ErrorPattern.WRONG_DIVISOR, f"it divides by {description} {correction}", numerator / divisors[divisor]
    for count, description in ((trials[0], "first row's"), (trials.max(), "most"), (trials.mean(), "average")):
        message = f"it takes every row to have the {description} trials, so it divides by a multiple of nₖ {correction}"
        yield ErrorPattern.EQUAL_TRIALS, message, numerator / (divisors[Divisor.COMPONENT_ROWS] * count)


def _match_other_q(name: str, comparison: StepComparison) -> Iterator[Match]:
    """Match a value that maximizes a Q with another prior, or with other weights on the rows."""
    if name not in comparison.support_violations:
        for vector in (comparison.build_vector([name]), comparison.build_vector(comparison.evaluable_names)):
            if vector is not None:
                candidates = (
                    *_differentiate_other_priors(comparison, vector),
                    *_differentiate_other_weights(comparison, vector),
                )
                for pattern, message, gradient in candidates:
                    if comparison.is_stationary(name, vector, gradient):
                        yield pattern, message
    # If only the numerator is unweighted, replacing the divisor by its total gives the maximum of the unweighted Q.
    divisors, unit_weights = _compute_divisors(name, comparison), np.ones_like(comparison.responsibilities)
    for part, total in ((Divisor.COMPONENT_ROWS, Divisor.ROWS), (Divisor.COMPONENT_TRIALS, Divisor.TRIALS)):
        if part in divisors:
            vector = comparison.build_vector([], {name: comparison.actual[name] * divisors[part] / divisors[total]})
            if vector is not None and comparison.is_stationary(
                name, vector, comparison.reference.compute_q_gradient(unit_weights, vector)
            ):
                message = "the responsibilities are missing from its numerator, which sums over every row in full."
                yield ErrorPattern.MISSING_WEIGHT, message


def _differentiate_other_priors(comparison: StepComparison, vector: Array) -> list[Candidate]:
    """Return the gradient of Q at `vector` under each mistaken treatment of the prior."""
    likelihood, mode, posterior = (
        comparison.reference.compute_q_gradient(comparison.responsibilities, vector, objective)
        for objective in (Objective.LIKELIHOOD, Objective.MAP, Objective.POSTERIOR)
    )
    jacobian = posterior - mode
    if comparison.reference.objective is Objective.LIKELIHOOD:
        return [
            (
                ErrorPattern.PRIOR_INCLUDED,
                "it includes the prior. For the posterior mode, check with --objective map.",
                mode,
            ),
            (
                ErrorPattern.SMOOTHING,
                "it adds pseudo-counts, which maximum likelihood does not.",
                likelihood + jacobian,
            ),
            (ErrorPattern.POSTERIOR_MEAN, "it is the posterior mean, not the maximum of the likelihood.", posterior),
        ]
    is_mean = "it is the posterior mean where the mode belongs"
    explanation = (
        "a Dirichlet, Beta or Gamma constant lacks its − 1. A mode on the log scale, Jacobian included, looks the same."
    )
    # One Jacobian turns the mode of a Dirichlet, Beta or Gamma into its mean. An inverse Gamma needs two, and two and
    # a half where a normal mean is integrated out.
    return [
        (ErrorPattern.PRIOR_OMITTED, "it leaves out the prior, so it is the maximum-likelihood update.", likelihood),
        (ErrorPattern.POSTERIOR_MEAN, f"{is_mean}: {explanation}", posterior),
        (ErrorPattern.POSTERIOR_MEAN, f"{is_mean}.", mode + 2 * jacobian),
        (ErrorPattern.POSTERIOR_MEAN, f"{is_mean}.", mode + 2.5 * jacobian),
        (ErrorPattern.PRIOR_TWICE, "it counts the prior twice.", 2 * mode - likelihood),
    ]


def _differentiate_other_weights(comparison: StepComparison, vector: Array) -> list[Candidate]:
    """Return the gradient of Q at `vector` under each mistaken weighting of the rows."""
    reference, r = comparison.reference, comparison.responsibilities
    weightings = [
        (
            ErrorPattern.MISSING_WEIGHT,
            "the responsibilities are missing from its sums, so every row counts in full.",
            np.ones_like(r),
        ),
        (
            ErrorPattern.HARD_ASSIGNMENT,
            "it counts each row wholly for its most probable component.",
            compute_hard_assignments(r),
        ),
        (ErrorPattern.SQUARED_WEIGHT, "the responsibilities enter its sums twice, squared.", r**2),
        (ErrorPattern.PERMUTED_COMPONENTS, "its sums use another component's responsibilities.", r[::-1]),
        (
            ErrorPattern.EQUAL_TRIALS,
            "it averages the rows' proportions, which is right only for equal trials. Divide the sum of successes by "
            "the sum of trials.",
            r / np.maximum(reference.trials, 1),
        ),
        (
            ErrorPattern.WEIGHTED_BY_TRIALS,
            "it weighs each row by its trials, but a row counts once.",
            r * reference.trials,
        ),
    ]
    return [
        (pattern, message, reference.compute_q_gradient(weights, vector)) for pattern, message, weights in weightings
    ]


def _match_constant_error(name: str, comparisons: Sequence[StepComparison]) -> Match | None:
    """Estimate a step length, a factor and an offset from the largest error, and test them on all the others."""
    first = comparisons[0]
    if len(comparisons) == 1 and first.mismatch_masks[name].sum() <= 1:
        return None
    index = np.abs(first.actual[name] - first.expected[name]).argmax()
    actual, expected, start = (
        parameters[name].flat[index] for parameters in (first.actual, first.expected, first.start)
    )
    step_length, factor, offset = (actual - start) / (expected - start), actual / expected, actual - expected
    step_message = (
        f"it moves {step_length:.4g} times as far as the exact step{': a damped step' * int(step_length < 1)}."
    )
    offset_message = f"it is the right value {'plus' if offset > 0 else 'minus'} {abs(offset):.3g}"

    def predict_constant_errors(name: str, comparison: StepComparison) -> Iterator[Candidate]:
        expected, start = comparison.expected[name], comparison.start[name]
        if 0 < step_length < 10:
            yield ErrorPattern.STEP_LENGTH, step_message, start + step_length * (expected - start)
        yield ErrorPattern.CONSTANT_FACTOR, f"it is {factor:.6g} times the right value.", factor * expected
        yield ErrorPattern.CONSTANT_OFFSET, f"{offset_message}.", expected + offset
        if expected.ndim > 1 and expected.shape[-1] == expected.shape[-2]:
            identity = np.eye(expected.shape[-1])
            yield ErrorPattern.CONSTANT_OFFSET, f"{offset_message} on the diagonal.", expected + offset * identity
            yield ErrorPattern.DIAGONAL, "only its diagonal is computed.", expected * identity

    return _find_common_prediction(name, comparisons, predict_constant_errors)


def _match_shifted_divisor(name: str, comparisons: Sequence[StepComparison]) -> Match | None:
    """Match expected / actual = (m + base + shift) / (m + base), where m is one of the divisors."""
    ratios = np.concatenate([(item.expected[name] / item.actual[name]).ravel() for item in comparisons])
    is_usable = np.isfinite(ratios) & (ratios != 1)
    if not is_usable.any():
        return None
    for divisor in _compute_divisors(name, comparisons[0]):
        counts = [_compute_divisors(name, item)[divisor] * np.ones_like(item.expected[name]) for item in comparisons]
        for shift, base in _estimate_shifts(np.concatenate(counts, axis=None)[is_usable], ratios[is_usable]):
            if all(
                _matches_actual(name, item, item.expected[name] * ((count + base) / (count + base + shift)))
                for item, count in zip(comparisons, counts, strict=True)
            ):
                return _describe_shifted_divisor(divisor, shift, base)
    return None


def _estimate_shifts(counts: Array, ratios: Array) -> Array:
    """Return rows of (shift, base): one with base 0, and one from a regression if the counts vary enough."""
    estimates = [(np.median(counts * (ratios - 1)), 0.0)]
    if len(np.unique(counts.round(6))) > 2:
        slope, intercept = np.polyfit(counts, 1 / (ratios - 1), 1)
        estimates.append((1 / slope, intercept / slope))
    return np.round([estimate for estimate in estimates if np.abs(estimate).max() < 1e3], 3)


def _describe_shifted_divisor(divisor: Divisor, shift: float, base: float) -> Match:
    actual, expected = (
        f"{divisor.value} {'+' if term > 0 else '−'} {abs(term):g}" if term else divisor.value
        for term in (round(base + shift, 3), base)
    )
    legend = " (nₖ is the sum of the component's responsibilities)" if divisor is Divisor.COMPONENT_ROWS else ""
    message = f"it divides by {actual} where {expected} belongs{legend}."
    if (shift, base) == (-1, 0):
        return ErrorPattern.BIAS_CORRECTION, f"{message} Maximum likelihood makes no correction for bias."
    return ErrorPattern.WRONG_DIVISOR, message


def _match_error_structure(name: str, comparisons: Sequence[StepComparison]) -> Match | None:
    """Match unnormalized probabilities, clipped values, or an error in a single component."""
    layout = comparisons[0].layout
    if layout.sites[name].is_simplex and all(
        _matches_actual(name, item, item.expected[name] * item.actual[name].sum(-1, keepdims=True))
        for item in comparisons
    ):
        return ErrorPattern.WRONG_DIVISOR, "the proportions are right, but their divisor is not their total."
    is_mismatch = np.array([item.mismatch_masks[name] for item in comparisons])
    wrong_values = np.array([item.actual[name] for item in comparisons])[is_mismatch]
    limits = np.unique(wrong_values)
    if 0 < len(limits) <= min(2, len(wrong_values) // 2) and not is_mismatch.all():
        message = f"it is held at {' or '.join(f'{limit:g}' for limit in limits)}, as by a floor or a clip."
        return ErrorPattern.CLIPPED, message
    if len(comparisons) > 1 and layout.component_count > 1 and is_mismatch.shape[1:2] == (layout.component_count,):
        indices = np.unique(is_mismatch.nonzero()[1])
        if len(indices) == 1:
            return ErrorPattern.ONE_COMPONENT, f"only {name}[{indices[0]}] is wrong. Look for a mistyped index."
    return None


def _match_floor(name: str, comparisons: Sequence[StepComparison]) -> Match | None:
    """Match tiny values that are raised to a common floor, which a renormalization can perturb."""
    actual = np.concatenate([item.actual[name] for item in comparisons], axis=None)
    expected = np.concatenate([item.expected[name] for item in comparisons], axis=None)
    raised = actual[(actual > 1.1 * np.abs(expected)) & (actual > TOLERANCE)]
    is_constant = raised.size > 0 and np.allclose(raised, raised[0], 0.05, 0)
    if is_constant and np.abs(actual - expected).max() < 2 * raised[0] < 0.1:
        return ErrorPattern.CLIPPED, f"it is held at about {raised[0]:.2g}, as by a floor or a clip."
    return None


def _compute_divisors(name: str, comparison: StepComparison) -> dict[Divisor, Array]:
    """Return the divisors that the data has, each shaped to broadcast against site `name`."""
    expected, r, trials = comparison.expected[name], comparison.responsibilities, comparison.reference.trials
    divisors = {Divisor.ROWS: np.array(float(r.shape[1])), Divisor.COMPONENT_ROWS: _align_counts(r.sum(1), expected)}
    if (trials != 1).any():
        divisors |= {Divisor.TRIALS: trials.sum(), Divisor.COMPONENT_TRIALS: _align_counts(r @ trials, expected)}
    return divisors


def _align_counts(counts: Array, value: Array) -> Array:
    """Reshape per-component `counts` to broadcast against `value`, or sum them if the components share it."""
    return counts.reshape(-1, *[1] * (value.ndim - 1)) if value.shape[:1] == counts.shape else counts.sum()
