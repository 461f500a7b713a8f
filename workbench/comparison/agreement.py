"""A verdict for each pair of methods that estimate the same target."""

from collections.abc import Mapping
from copy import replace
from typing import NamedTuple

import numpy as np

from workbench.catalog.methods import METHODS, UPDATE_METHOD, MethodKind, MethodSpec, Target, list_method_names
from workbench.evaluation.estimates import Estimate, relabel_estimate
from workbench.inference.fit import ReasonCode, Status
from workbench.inference.posterior.normal_guide import estimate_averaging_loss
from workbench.inference.problem import Problem
from workbench.inference.relabeling import build_matcher, match_components
from workbench.results.comparison import FitRecord, PairAgreement, Verdict
from workbench.results.posterior_spread import find_std_error_mismatch, find_width_mismatch
from workbench.utils.typing import Arrays

OBJECTIVE_TOLERANCE = 1e-4  # nats
ESTIMATE_TOLERANCE = 0.02  # standard errors
ROW_LIKELIHOOD_TOLERANCE = 0.02  # nats
VARIATIONAL_TOLERANCE = 0.5  # posterior standard deviations
ELBO_TOLERANCE = 0.1  # nats, beyond the noise of the steps and of the estimates
SAMPLER_TOLERANCE = 4  # Monte Carlo standard errors
NOT_IDENTIFIABLE = "The parameters are not identifiable{}, so only the likelihoods can be compared."


class _Assessment(NamedTuple):
    verdict: Verdict
    is_agreement: bool  # of the estimates, or of the likelihoods if the parameters are not identifiable
    predicate: str  # completes "A and B ..."


def assess_agreement(
    problem: Problem,
    estimates: Mapping[str, Estimate],
    fits: Mapping[str, FitRecord],
    is_identifiable: bool,
    specs: Mapping[str, MethodSpec] = METHODS,
) -> list[PairAgreement]:
    """Compare each method that has an estimate with the first of its partners that has one."""
    names = [name for name in list_method_names() if name in estimates and estimates[name].parameters is not None]
    pairs = []
    for name in names:
        if partner := next((partner for partner in specs[name].partners if partner in names), None):
            methods = (name, partner)
            compare = _compare_optima if specs[name].kind is MethodKind.OPTIMIZER else _compare_posteriors
            assessment = _assess_convergence(methods, estimates)
            verdict, is_agreement, predicate = assessment or compare(problem, methods, estimates, fits, is_identifiable)
            if name == UPDATE_METHOD and not is_agreement and problem.options.max_iter is None:
                predicate += " Test the step with `workbench check`."
            pairs.append(PairAgreement(methods, is_agreement, verdict, f"{name} and {partner} {predicate}"))
    return pairs


def find_largest_difference(first: Estimate, second: Estimate, scales: Arrays) -> tuple[float, str]:
    """Return the largest difference between two estimates in units of `scales`, and the free site that has it."""
    assert first.parameters is not None
    assert first.reported_values is not None
    assert second.reported_values is not None
    differences = []
    for name in first.parameters:
        difference, scale = np.abs(first.reported_values[name] - second.reported_values[name]), np.asarray(scales[name])
        differences.append((float((difference[scale > 0] / scale[scale > 0]).max(initial=0)), name))
    return max(differences)


def align_estimate(problem: Problem, estimate: Estimate, reference: Estimate) -> Estimate:
    """Return `estimate` in the labeling nearer to `reference`, with each angle within half a turn of the reference's.

    Sorting can put an empty component in any position.
    """
    if not (estimate.parameters and reference.parameters and (scales := reference.std_error)):
        return estimate
    order = match_components(problem, estimate.parameters, build_matcher(problem, reference.parameters)).permutation
    candidates = (
        replace(
            item,
            reported_values=problem.layout.unwrap_angles(item.reported_values or {}, reference.reported_values or {}),
        )
        for item in (estimate, relabel_estimate(problem, estimate, order))
    )
    return min(candidates, key=lambda candidate: find_largest_difference(candidate, reference, scales))


def _assess_convergence(methods: tuple[str, str], estimates: Mapping[str, Estimate]) -> _Assessment | None:
    """Return None if both methods converged."""
    name, partner = methods
    unconverged = [method for method in methods if estimates[method].fit.status is not Status.CONVERGED]
    if not unconverged:
        return None
    if unconverged == [UPDATE_METHOD] and estimates[name].fit.reason_code is not ReasonCode.ITERATION_LIMIT:
        return _Assessment(
            Verdict.DIFFER, False, f"differ: the step does not lead to the maximum that {partner} found."
        )
    # An unconverged fit is no evidence either way: two can share a saddle point, and a low ESS hides any gap.
    predicate = f"cannot be compared, because {' and '.join(unconverged)} did not converge."
    return _Assessment(Verdict.NOT_CONVERGED, False, predicate)


def _compare_optima(
    problem: Problem,
    methods: tuple[str, str],
    estimates: Mapping[str, Estimate],
    fits: Mapping[str, FitRecord],
    is_identifiable: bool,
) -> _Assessment:
    first, second = (estimates[name] for name in methods)
    assert first.parameters is not None
    assert second.parameters is not None
    is_map = fits[methods[0]].target is Target.MAP
    objective_name = "log posterior" if is_map else "log likelihood"
    values = np.array([fits[name].log_posterior if is_map else fits[name].log_likelihood for name in methods], float)
    matched = match_components(problem, second.parameters, build_matcher(problem, first.parameters, is_map)).parameters
    matched = problem.layout.unwrap_angles(matched, first.parameters)
    differences = {name: np.abs(value - matched[name]) for name, value in first.parameters.items()}
    if first.std_error is None:
        is_close = all((differences[site.name] < 5e-3 * site.prior_scale).all() for site in problem.layout.free_sites)
    else:
        is_close = all((differences[name] <= ESTIMATE_TOLERANCE * first.std_error[name]).all() for name in differences)
    # With huge counts, rounding alone separates the objective values of two estimates that are otherwise identical.
    tolerance = OBJECTIVE_TOLERANCE * (100 if is_close and first.std_error is not None else 1) + 1e-13 * abs(values[0])
    if abs(gap := values[0] - values[1]) > tolerance:
        higher = methods[0] if gap > 0 else methods[1]
        predicate = f"found different optima: the {objective_name} of {higher} is {abs(gap):.3g} higher."
        return _Assessment(Verdict.DIFFERENT_OPTIMA, False, predicate)

    first_terms = problem.program.compute_log_likelihoods(first.parameters, problem.search_rows)
    second_terms = problem.program.compute_log_likelihoods(second.parameters, problem.search_rows)
    is_same_density = np.abs(first_terms - second_terms).max() < ROW_LIKELIHOOD_TOLERANCE
    same_value = f"the same {objective_name}, {values[0]:.4f}."
    if is_same_density and not is_map and not is_identifiable:
        scope = ""
    elif is_close or (is_same_density and first.std_error is not None):
        return _Assessment(Verdict.AGREE, True, f"agree: the same estimate, at {objective_name} {values[0]:.4f}.")
    elif is_same_density:
        scope = " at this maximum"
    else:
        return _Assessment(Verdict.DIFFERENT_OPTIMA, False, f"found different optima with {same_value}")
    return _Assessment(Verdict.NOT_IDENTIFIABLE, True, f"reach {same_value} {NOT_IDENTIFIABLE.format(scope)}")


def _compare_elbos(
    problem: Problem, methods: tuple[str, str], fits: Mapping[str, FitRecord], is_identifiable: bool
) -> _Assessment | None:
    """Compare a guide from stochastic steps with another. Return None if their estimates decide the verdict."""
    first, second = (fits[name] for name in methods)
    gap = float(np.subtract(first.elbo or 0, second.elbo or 0))
    expected_loss = estimate_averaging_loss(problem.layout.size, first.iteration_count / 2)  # about the last stage
    mcse = np.hypot(first.elbo_mcse or 0, second.elbo_mcse or 0)
    if not abs(gap) <= ELBO_TOLERANCE + 2 * expected_loss + SAMPLER_TOLERANCE * mcse:
        predicate = f"found different optima: the ELBO of {methods[gap < 0]} is {abs(gap):.3g} higher."
        return _Assessment(Verdict.DIFFERENT_OPTIMA, False, predicate)
    if is_identifiable:
        return None
    predicate = f"agree: their ELBOs are {abs(gap):.2f} apart. {NOT_IDENTIFIABLE.format('')}"
    return _Assessment(Verdict.NOT_IDENTIFIABLE, True, predicate)


def _compare_posteriors(
    problem: Problem,
    methods: tuple[str, str],
    estimates: Mapping[str, Estimate],
    fits: Mapping[str, FitRecord],
    is_identifiable: bool,
) -> _Assessment:
    name, partner = methods
    is_variational, is_guide_pair = (METHODS[method].kind is MethodKind.VARIATIONAL for method in methods)
    if is_guide_pair and (assessment := _compare_elbos(problem, methods, fits, is_identifiable)):
        return assessment
    if is_variational:
        tolerance = VARIATIONAL_TOLERANCE
    else:
        tolerance = SAMPLER_TOLERANCE * np.sqrt(sum(1 / max(1, fits[method].ess_bulk_min or 0) for method in methods))
    if not is_identifiable:
        if not is_variational:  # the posterior variance of the log likelihood is about half the parameter count
            tolerance *= np.sqrt(max(1, problem.layout.size / 2))
        gap = float(np.ptp(np.array([fits[method].mean_log_likelihood for method in methods], float)))
        predicate = f"{'agree' if gap < tolerance else 'differ'}: mean log likelihoods {gap:.2f} apart."
        return _Assessment(
            Verdict.NOT_IDENTIFIABLE, bool(gap < tolerance), f"{predicate} {NOT_IDENTIFIABLE.format('')}"
        )

    reference = estimates[partner]
    estimate = align_estimate(problem, estimates[name], reference)
    assert reference.std_error is not None
    assert reference.interval is not None
    scales = reference.std_error
    if is_variational:  # a few extreme draws must not widen the tolerance
        scales = {key: np.minimum(scale, np.diff(reference.interval[key])[..., 0] / 2) for key, scale in scales.items()}
    gap, site_name = find_largest_difference(estimate, reference, scales)
    width_clause = ""
    if mismatch := find_width_mismatch(fits[name], fits[partner]):
        width_clause = (
            f"{name}'s 95% interval for {mismatch.parameter_name} is {mismatch.ratio:.0%} as wide as {partner}'s."
        )
    if not gap <= tolerance:
        predicate = f"differ: their {site_name} are {gap:.2f} posterior standard deviations apart"
        return _Assessment(Verdict.DIFFER, False, f"{predicate}, and {width_clause}" if mismatch else f"{predicate}.")
    distance = f"within {gap:.2f} posterior standard deviations"
    if mismatch:
        predicate = f"have means {distance}, but differ in uncertainty: {width_clause}"
        return _Assessment(Verdict.DIFFERENT_WIDTHS, True, predicate)
    predicate = f"agree: their means are {distance}, and their 95% intervals have similar widths."
    if mismatch := find_std_error_mismatch(fits[name], fits[partner]):
        predicate += (
            f" Draws outside the intervals make {name}'s standard deviation of {mismatch.parameter_name} "
            f"{mismatch.ratio:.0%} of {partner}'s."
        )
    return _Assessment(Verdict.AGREE, True, predicate)
