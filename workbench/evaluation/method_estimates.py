"""The estimates of several methods on one problem, with one labeling of the components."""

from collections.abc import Mapping
from copy import replace

from workbench.catalog.methods import METHODS, MethodKind, MethodSpec, Target, list_method_names
from workbench.evaluation.component_notes import list_collapse_notes, list_component_notes
from workbench.evaluation.estimates import Estimate, summarize_fits
from workbench.inference.context import get_context
from workbench.inference.fit import Fit, Status
from workbench.inference.problem import Problem
from workbench.inference.relabeling import (
    ReferenceLabeling,
    build_reporting_matcher,
    extend_matcher,
    get_exchangeable_classes,
)
from workbench.utils.typing import Arrays

PARTNER_WEIGHT = 4  # relative to the reference's


def summarize_method_fits(
    problem: Problem, fits: Mapping[str, Fit], is_identifiable: bool = True, specs: Mapping[str, MethodSpec] = METHODS
) -> dict[str, Estimate]:
    """Return each method's estimate. The first optimizer with an estimate sets the labels. Call inside isolation.

    If the prior distinguishes components, a fit that uses the prior goes first, since it cannot be relabeled. A fit is
    also matched to the first one with its own target, so that a pair has one labeling even if neither resembles the
    reference.
    """
    reference, estimates = None, {}
    parameters_by_target: dict[Target, Arrays] = {}
    has_point_estimate = any(fit.parameters for fit in fits.values())
    if problem.initial_parameters and not has_point_estimate:
        initial_vector = get_context(problem).compute_initial_vector()
        reference = build_reporting_matcher(problem, problem.program.constrain_vector(initial_vector))
    prior_sets_labels = not problem.initial_parameters and bool(
        (get_exchangeable_classes(problem, has_prior=True) != get_exchangeable_classes(problem, has_prior=False)).any()
    )

    def get_priority(name: str) -> tuple[bool, bool, bool, int]:
        ignores_prior = not specs[name].target.uses_prior
        # A poor approximation must not change a sampler's match to the reference.
        is_deferred = has_point_estimate and specs[name].kind is MethodKind.VARIATIONAL
        return (
            prior_sets_labels and ignores_prior,
            fits[name].parameters is None,
            is_deferred,
            list_method_names().index(name),
        )

    for name in sorted(fits, key=get_priority):
        spec, matcher = specs[name], reference
        try:
            if reference and spec.target in parameters_by_target:
                matcher = extend_matcher(problem, reference, parameters_by_target[spec.target], PARTNER_WEIGHT)
            estimate = _summarize_method_fit(problem, fits[name], spec, matcher, is_identifiable)
        except Exception as error:  # one method's failure must not discard the other methods' results
            failure = Fit.from_error(error)
            estimate = Estimate(fits[name].with_failure(failure.reason, failure.reason_code))
        estimates[name] = estimate
        if estimate.parameters is not None and len(fits) > 1:
            reference = reference or build_reporting_matcher(problem, estimate.parameters)
            parameters_by_target.setdefault(spec.target, estimate.parameters)
    return {name: estimates[name] for name in fits}


def _summarize_method_fit(
    problem: Problem, fit: Fit, spec: MethodSpec, reference: ReferenceLabeling | None, is_identifiable: bool
) -> Estimate:
    is_sampler = spec.kind is MethodKind.SAMPLER
    (estimate,) = summarize_fits([problem], [fit], spec.target, reference=reference, is_sampler=is_sampler)
    if estimate.parameters is None:
        return estimate
    if spec.target is Target.MLE and not is_identifiable:
        estimate = replace(estimate, std_error=None, interval=None)
    assert estimate.parameters is not None
    notes = []
    if estimate.draws is not None:
        notes = list_collapse_notes(problem, estimate.parameters)
    elif fit.status is Status.CONVERGED and spec.target is not Target.CLASSIFICATION:
        notes = list_component_notes(problem, estimate.parameters, spec.target.uses_prior)
    return replace(estimate, fit=replace(estimate.fit, notes=(*fit.notes, *notes)))
