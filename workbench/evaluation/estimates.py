"""Summarize fits: align their components, evaluate them with the Pyro program and attach their uncertainty."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field

import numpy as np

from workbench.catalog.methods import Target
from workbench.density.kernels import Objective
from workbench.density.verification import select_verified_density
from workbench.evaluation.batching import compute_permuted_site_values, create_batch_density
from workbench.evaluation.standard_errors import (
    MAX_OPTIMALITY_GAP,
    CurvatureSummary,
    PointType,
    compute_standard_errors,
)
from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.problem import Problem
from workbench.inference.relabeling import ReferenceLabeling, align_draws, align_parameters, permute_components
from workbench.utils.packing import truncate_to_site_shape
from workbench.utils.typing import Array, Arrays


@dataclass(frozen=True, eq=False)
class Estimate:
    """`parameters` holds the free sites in the program's shapes, and is None if the fit has no estimate.

    The other mappings hold every reported site, with a shared parameter repeated for each component.
    """

    fit: Fit
    parameters: Arrays | None = None
    reported_values: Arrays | None = None
    std_error: Arrays | None = None
    interval: Arrays | None = None  # 95%, with a last axis for the lower and the upper limit
    draws: Arrays | None = None  # [chains, draws, ...]
    log_likelihood: float | None = None
    log_prior: float | None = None  # without a Jacobian
    row_log_likelihoods: Array = field(default_factory=lambda: np.zeros(0))  # [rows], at `parameters`
    responsibilities: Array = field(default_factory=lambda: np.zeros((0, 0)))  # [components, rows]


def summarize_fits(
    problems: Sequence[Problem],
    fits: Sequence[Fit],
    target: Target,
    *,
    reference: ReferenceLabeling | None = None,
    component_orders: Array | None = None,
    with_standard_errors: bool = True,
    is_sampler: bool = False,
    keep_posterior: bool = False,
) -> list[Estimate]:
    """Return the estimate of each fit of one method. Call inside isolation.

    Components are matched to `reference`, or else sorted. `component_orders`, [fits, components], replaces that rule
    for point estimates, which are then evaluated as one batch. `with_standard_errors` also tests each converged point
    estimate for being a maximum. `is_sampler` means that the draws already share one labeling. `keep_posterior` keeps
    `row_log_likelihoods` and `responsibilities`; an estimate from draws always has the former.
    """
    fits = [
        replace(fit, parameters=problem.layout.wrap_angles(fit.parameters, target.uses_prior))
        if fit.parameters
        else fit
        for problem, fit in zip(problems, fits, strict=True)
    ]
    estimates = [
        _align_fit(problem, fit, target, reference, is_sampler)
        if component_orders is None or fit.parameters is None
        else Estimate(fit, fit.parameters)
        for problem, fit in zip(problems, fits, strict=True)
    ]

    def select_batch(indices: list[int]) -> tuple[list[Problem], Array, Array | None]:
        packed = np.stack([problems[0].layout.packing.pack(estimates[index].parameters or {}) for index in indices])
        orders = None if component_orders is None else component_orders[indices]
        return [problems[index] for index in indices], packed, orders

    point_indices = [index for index, fit in enumerate(fits) if fit.parameters is not None]
    converged_indices = [index for index in point_indices if fits[index].status is Status.CONVERGED]
    curvatures: dict[int, CurvatureSummary] = {}
    if with_standard_errors and converged_indices and target in (Target.MLE, Target.MAP):
        batch, packed, orders = select_batch(converged_indices)
        summaries = compute_standard_errors(batch, packed, Objective.from_target(target), orders)
        curvatures = dict(zip(converged_indices, summaries, strict=True))
    if component_orders is not None and point_indices:
        batch, packed, _ = select_batch(point_indices)
        evaluated = _evaluate_batch(batch, [fits[i] for i in point_indices], packed, component_orders[point_indices])
        for index, estimate in zip(point_indices, evaluated, strict=True):
            estimates[index] = estimate

    def finalize_estimate(index: int) -> Estimate:
        estimate, curvature = estimates[index], curvatures.get(index)
        if estimate.parameters is None:
            return estimate
        if estimate.log_likelihood is None:
            objective_value = curvature.objective_value if curvature else None
            estimate = _evaluate_eagerly(problems[index], estimate, target, objective_value, keep_posterior)
        if not np.isfinite(estimate.log_likelihood or 0):
            reason = "the Pyro program gives this estimate no finite likelihood"
            return Estimate(fits[index].with_failure(reason, ReasonCode.NONFINITE_LIKELIHOOD))
        return _apply_curvature(estimate, curvature) if curvature else estimate

    return list(map(finalize_estimate, range(len(fits))))


def flatten_draws(problem: Problem, estimate: Estimate) -> dict[str, Array]:
    """Return the draws of the free sites as [chains × draws, *site shape]."""
    assert estimate.draws is not None
    return {
        name: truncate_to_site_shape(estimate.draws[name], shape).reshape(-1, *shape)
        for name, shape in problem.layout.packing.shapes.items()
    }


def relabel_estimate(problem: Problem, estimate: Estimate, order: Array) -> Estimate:
    """Return `estimate` with its components permuted. A point estimate loses its standard errors and intervals."""
    assert estimate.parameters is not None
    if (order == np.arange(len(order))).all():
        return estimate
    if estimate.draws is None:
        parameters = permute_components(problem, estimate.parameters, order)
        reported_values = problem.program.compute_reported_values(parameters)
        return replace(estimate, parameters=parameters, reported_values=reported_values, std_error=None, interval=None)
    free_draws = {name: draws[None] for name, draws in flatten_draws(problem, estimate).items()}
    permuted_draws = compute_permuted_site_values(problem, problem.alignment_density, free_draws, order[None])
    return _summarize_draws(problem, estimate, {name: draws[0] for name, draws in permuted_draws.items()})


def _align_fit(
    problem: Problem, fit: Fit, target: Target, reference: ReferenceLabeling | None, is_sampler: bool
) -> Estimate:
    if fit.draws is not None:
        vectors = fit.draws.reshape(-1, fit.draws.shape[-1])
        site_draws = align_draws(problem, vectors, reference, has_consistent_labels=is_sampler)
        return _summarize_draws(problem, Estimate(fit), site_draws)
    if fit.parameters is None or problem.initial_parameters:
        return Estimate(fit, fit.parameters)
    return Estimate(fit, align_parameters(problem, fit.parameters, reference, target.uses_prior))


def _summarize_draws(problem: Problem, estimate: Estimate, site_draws: Arrays) -> Estimate:
    """Return `estimate` with the moments and quantiles of `site_draws`, [chains × draws, ...]."""
    assert estimate.fit.draws is not None
    batch_shape = estimate.fit.draws.shape[:2]
    reported_draws = problem.layout.repeat_shared_parameters(site_draws, axis=1).items()
    # The moments are taken about the first draw, so that a fixed parameter's mean is exact and its deviation is zero.
    return replace(
        estimate,
        parameters={name: site_draws[name].mean(0) for name in problem.layout.slices},
        reported_values={name: draws[0] + (draws - draws[0]).mean(0) for name, draws in reported_draws},
        std_error={name: (draws - draws[0]).std(0, ddof=1) for name, draws in reported_draws},
        interval={name: np.moveaxis(np.quantile(draws, [0.025, 0.975], 0), 0, -1) for name, draws in reported_draws},
        draws={name: draws.reshape(batch_shape + draws.shape[1:]) for name, draws in reported_draws},
    )


def _evaluate_eagerly(
    problem: Problem, estimate: Estimate, target: Target, objective_value: float | None, keep_posterior: bool
) -> Estimate:
    """Evaluate one estimate with the eager program. On many rows a verified `objective_value` saves that pass."""
    program, rows, parameters = problem.program, problem.rows, estimate.parameters
    assert parameters is not None
    terms = program.evaluate(parameters)
    log_prior, reported_values = float(terms.log_prior), estimate.reported_values or program.get_reported_values(terms)
    estimate = replace(estimate, reported_values=reported_values, log_prior=log_prior)
    if keep_posterior:
        log_likelihoods, responsibilities = program.compute_posterior(parameters, rows)
        estimate = replace(estimate, row_log_likelihoods=log_likelihoods, responsibilities=responsibilities)
    elif objective_value is not None and len(rows) >= 2 * program.block_row_count:
        return replace(estimate, log_likelihood=objective_value - (log_prior if target.uses_prior else 0))
    else:
        log_likelihoods = program.compute_log_likelihoods(parameters, rows)
        if estimate.draws is not None:
            estimate = replace(estimate, row_log_likelihoods=log_likelihoods)
    return replace(estimate, log_likelihood=float((log_likelihoods * rows.counts).sum()))


def _evaluate_batch(
    problems: Sequence[Problem], fits: Sequence[Fit], packed_parameters: Array, component_orders: Array
) -> list[Estimate]:
    layout = problems[0].layout
    density = select_verified_density(create_batch_density(problems), packed_parameters, packed=True)
    log_likelihoods = density.compute_objective(packed_parameters, Objective.LIKELIHOOD, packed=True)
    log_priors = density.compute_log_prior(packed_parameters, np.arange(len(problems)))
    parameters = layout.packing.unpack(packed_parameters[:, None])
    site_values = compute_permuted_site_values(problems[0], density, parameters, component_orders)
    reported_values = layout.repeat_shared_parameters(site_values, axis=2)
    return [
        Estimate(
            fit,
            {name: site_values[name][index, 0] for name in parameters},
            {name: values[index, 0] for name, values in reported_values.items()},
            log_likelihood=float(log_likelihoods[index]),
            log_prior=float(log_priors[index]),
        )
        for index, fit in enumerate(fits)
    ]


def _apply_curvature(estimate: Estimate, curvature: CurvatureSummary) -> Estimate:
    """Attach the standard errors, or mark the fit as not converged if it is not at a maximum."""
    if curvature.point_type is PointType.SADDLE:
        code = ReasonCode.SADDLE_POINT
        reason = "it stopped at a saddle point, not a maximum; components that start identical stay identical"
    elif curvature.point_type is PointType.BOUNDARY:
        code = ReasonCode.BOUNDARY_POINT
        reason = "it stopped on the boundary, although the objective is higher inside; start away from the boundary"
    elif (gap := curvature.optimality_gap) > MAX_OPTIMALITY_GAP:
        code = ReasonCode.NONSTATIONARY
        reason = f"the Pyro program has a maximum {gap:.2g} nats higher nearby; try `workbench check`"
    else:
        return replace(estimate, std_error=curvature.std_error, interval=curvature.interval)
    return replace(estimate, fit=replace(estimate.fit, status=Status.NOT_CONVERGED, reason=reason, reason_code=code))
