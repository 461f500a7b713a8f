"""Evaluate fits against the truth: match their components to the true ones, and score them on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.catalog.methods import MethodKind, Target
from workbench.density.batched import BatchedDensity
from workbench.density.verification import run_with_verified_density
from workbench.evaluation.estimates import Estimate, flatten_draws, relabel_estimate, summarize_fits
from workbench.evaluation.label_accuracy import compute_matched_accuracy
from workbench.evaluation.predictive_density import compute_predictive_density, thin_draws
from workbench.evaluation.standard_errors import Z_95
from workbench.inference.problem import Problem
from workbench.inference.relabeling import build_matcher, match_components
from workbench.modeling.latent_structure import LatentPosterior
from workbench.numerics.assignment import ComponentMatcher, sort_components
from workbench.studies.competitors import CompetitorResult
from workbench.studies.configured_method import ConfiguredMethod
from workbench.studies.outcomes import Outcome
from workbench.studies.ranks import compute_ranks
from workbench.studies.simulation import Replicate
from workbench.utils.typing import Array, Arrays

MAX_PREDICTIVE_DRAWS = 256


class FittedReplicate(NamedTuple):
    replicate: Replicate
    problem: Problem
    result: CompetitorResult


class _HeldOutScores(NamedTuple):
    component_order: Array  # the fitted component that corresponds to each true one
    scores: dict[str, float]


def score_point_estimates(method: ConfiguredMethod, items: Sequence[FittedReplicate]) -> list[Outcome]:
    """Evaluate fits that all have `parameters`, as one batch."""
    if method.is_reference:  # only its objective value is used
        held_out_scores = [_HeldOutScores(np.arange(method.template_problem.component_count), {})] * len(items)
    else:
        held_out_scores = _score_point_predictions(method, items)
    has_own_uncertainty = any(item.result.std_error or item.result.interval for item in items)
    estimates = summarize_fits(
        [item.problem for item in items],
        [item.result.fit for item in items],
        method.target or Target.MLE,
        component_orders=np.stack([order for order, _ in held_out_scores]),
        with_standard_errors=not (method.target is None or method.is_reference or has_own_uncertainty),
    )
    outcomes = []
    for item, estimate, (order, scores) in zip(items, estimates, held_out_scores, strict=True):
        if estimate.reported_values is None or estimate.log_likelihood is None:
            outcomes.append(Outcome(estimate.fit))
            continue
        statistics = {"estimate": method.pack_reported_values(estimate.reported_values)}
        if has_own_uncertainty:
            statistics |= _pack_own_uncertainty(method, item.result, order)
        elif estimate.std_error is not None and (method.target is Target.MAP or method.is_identifiable):
            statistics |= _pack_uncertainty(method, estimate)
        objective = estimate.log_likelihood + ((estimate.log_prior or 0) if method.target is Target.MAP else 0)
        scores = scores | {"log_likelihood": estimate.log_likelihood, "objective": objective}
        outcomes.append(Outcome(estimate.fit, scores, method.unwrap_angles(statistics, item.replicate)))
    return outcomes


def score_draws(method: ConfiguredMethod, item: FittedReplicate, with_ranks: bool) -> Outcome:
    """Evaluate a fit that has `draws`.

    The draws are first aligned with each other, and then matched to the truth as a whole. Matching each draw to the
    truth would give the posterior information that the data does not contain.
    """
    replicate, problem, result = item
    spec = method.competitor.method_spec
    is_sampler = spec is not None and spec.kind is MethodKind.SAMPLER
    [estimate] = summarize_fits([problem], [result.fit], Target.POSTERIOR, is_sampler=is_sampler)
    if estimate.parameters is None:
        return Outcome(estimate.fit)
    draws = flatten_draws(problem, estimate)
    packed_draws = problem.layout.packing.pack(draws, next(iter(draws.values())).shape[:1])
    thinned_draws = thin_draws(packed_draws, MAX_PREDICTIVE_DRAWS)
    posterior = compute_predictive_density(problem.tracer, replicate.held_out_rows, thinned_draws, packed=True)
    order, scores = _score_predictions(method, item, estimate.parameters, posterior)
    matched = relabel_estimate(problem, estimate, order)
    statistics = {"estimate": method.pack_reported_values(matched.reported_values or {})}
    return Outcome(
        estimate.fit,
        {**scores, "log_likelihood": estimate.log_likelihood},
        method.unwrap_angles(statistics | _pack_uncertainty(method, matched), replicate),
        compute_ranks(problem, method.get_true_parameters(replicate), draws) if with_ranks else (),
    )


def _score_point_predictions(method: ConfiguredMethod, items: Sequence[FittedReplicate]) -> list[_HeldOutScores]:
    first_problem, parameter_sets = items[0].problem, [item.result.fit.parameters or {} for item in items]
    packed = np.stack([first_problem.layout.packing.pack(parameters) for parameters in parameter_sets])
    programs, datasets = [item.problem.program for item in items], [item.replicate.held_out_rows for item in items]
    log_joints = run_with_verified_density(
        BatchedDensity.from_datasets(first_problem.tracer, programs, datasets),
        lambda density: (density.compute_log_joint(packed, packed=True), packed),
        packed=True,
    )
    held_out_scores = []
    for item, parameters, log_joint in zip(items, parameter_sets, log_joints, strict=True):
        posterior = first_problem.program.latent_structure.compute_posterior(log_joint)
        # Normalizing gives NaN for a row that has zero density under every component.
        posterior.log_likelihoods[np.isneginf(log_joint).all(0)] = -np.inf
        held_out_scores.append(_score_predictions(method, item, parameters, posterior))
    return held_out_scores


def _score_predictions(
    method: ConfiguredMethod, item: FittedReplicate, parameters: Arrays, posterior: LatentPosterior[Array]
) -> _HeldOutScores:
    """Score `posterior`, which is on the held-out rows, against the true one."""
    replicate, problem, _ = item
    true_posterior = problem.program.latent_structure.compute_posterior(replicate.held_out_log_joint)
    # Only a fixed value keeps a component from being matched to any true one. The prior does not.
    symmetry, labels = problem.symmetry, replicate.held_out_labels
    classes = symmetry.likelihood_classes if symmetry else np.zeros(problem.component_count, dtype=int)
    if problem.component_count == replicate.component_count:
        matcher = ComponentMatcher(true_posterior.responsibilities, replicate.held_out_rows.counts, classes)
        order = matcher.find_permutation(posterior.responsibilities)
        # One component without held-out rows is matched by elimination. Several are matched on the fitted rows.
        if symmetry and problem.component_count - len(np.unique(labels)) > 1 and method.has_true_parameters:
            matcher = build_matcher(problem, method.get_true_parameters(replicate), has_prior=False)
            order = match_components(problem, parameters, matcher).permutation
        accuracy = float(np.mean(order[labels] == posterior.responsibilities.argmax(0)))
    else:
        sites = [problem.layout.sites[name] for name in problem.layout.reported_names if name in problem.layout.sites]
        locations = symmetry.get_locations(parameters, sites) if symmetry else None
        order = np.arange(problem.component_count) if locations is None else sort_components(locations, classes)
        accuracy = compute_matched_accuracy(posterior.responsibilities, labels)
    log_likelihood = posterior.log_likelihoods.mean()
    loss = true_posterior.log_likelihoods.mean() - log_likelihood
    return _HeldOutScores(order, {"held_out": log_likelihood, "held_out_loss": loss, "accuracy": accuracy})


def _pack_uncertainty(method: ConfiguredMethod, estimate: Estimate) -> dict[str, Array]:
    intervals = (estimate.interval or {}).items()
    return {
        "std_error": method.pack_reported_values(estimate.std_error or {}),
        "lower": method.pack_reported_values({name: interval[..., 0] for name, interval in intervals}),
        "upper": method.pack_reported_values({name: interval[..., 1] for name, interval in intervals}),
    }


def _pack_own_uncertainty(method: ConfiguredMethod, result: CompetitorResult, order: Array) -> dict[str, Array]:
    """Return the standard errors and intervals that a user's function gave, with the components in `order`.

    Relabeling can reflect a value, as in 1 − p, so it is applied to the points estimate + error and not to the errors.
    """
    problem, points = method.template_problem, {}
    for name, value in (result.fit.parameters or {}).items():
        error = result.std_error.get(name, np.full(value.shape, np.nan))
        interval = result.interval.get(name, np.stack([value - Z_95 * error, value + Z_95 * error], -1))
        points[name] = np.stack([value, value + error, interval[..., 0], interval[..., 1]])
    if problem.symmetry:
        points = problem.symmetry.select_components_batch(points, np.tile(order, (4, 1)))
    points = problem.layout.repeat_shared_parameters(points, axis=1)
    center, shifted, *limits = (
        method.pack_reported_values({name: values[index] for name, values in points.items()}) for index in range(4)
    )
    return {"std_error": np.abs(shifted - center), "lower": np.minimum(*limits), "upper": np.maximum(*limits)}
