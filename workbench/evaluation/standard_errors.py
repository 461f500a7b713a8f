"""Standard errors from the observed information, and the tests of whether an estimate is a regular maximum.

Everything is vectorized over a batch of problems, except the line searches at the rare irregular estimates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.density.verification import select_verified_density
from workbench.evaluation.batching import compute_permuted_site_values, create_batch_density
from workbench.inference.context import sample_test_vectors
from workbench.inference.numerical_m_step import compute_prior_whitening_matrix
from workbench.inference.problem import Problem
from workbench.inference.restarts import move_to_interior
from workbench.modeling.layout import Layout
from workbench.numerics.bfgs import compute_whitening_matrix
from workbench.utils.subsample_sizes import INFORMATION_ROW_COUNT
from workbench.utils.typing import Array, Arrays

Z_95 = 1.959963984540054
MAX_OPTIMALITY_GAP = 1e-4  # nats
DIFFERENCE_STEP = 0.02  # in standard errors; small enough for any regular maximum to be quadratic
MIN_EIGENVALUE = 1e-12  # of the information scaled to a unit diagonal
MAX_LINK_STD_ERROR = 100  # a logit or a log with a larger standard error describes a value on its bound
MIN_LOW_RANK_ELEMENTS = 3e6  # per Hessian; below this, finding a low-rank density costs more than it saves
MAX_SUBSAMPLE_ERROR = 2e-3  # relative, in the information; a standard error has half of it


class PointType(Enum):
    REGULAR = auto()  # the objective is locally quadratic and concave
    SINGULAR = auto()  # a maximum on a ridge or on the boundary
    SADDLE = auto()
    BOUNDARY = auto()  # on the boundary, although the objective increases toward the interior


@dataclass(frozen=True)
class CurvatureSummary:
    """The fields after `point_type` are set only at a regular point."""

    point_type: PointType
    std_error: Arrays | None = None
    interval: Arrays | None = None  # 95%, with a last axis for the lower and the upper limit
    optimality_gap: float = 0.0  # nats below the maximum of the quadratic approximation
    objective_value: float | None = None


def compute_standard_errors(
    problems: Sequence[Problem], packed_parameters: Array, objective: Objective, component_orders: Array | None = None
) -> list[CurvatureSummary]:
    """Return the curvature of `objective` at each problem's estimate, [problems, packed size].

    `component_orders`, [problems, components], permutes the components of the reported errors and intervals.
    """
    layout, density = problems[0].layout, create_batch_density(problems)
    vectors = density.unconstrain_parameters(packed_parameters)
    density = select_verified_density(density, vectors)
    point_types, axes = _classify_points(problems, density, packed_parameters, vectors, objective)
    if PointType.REGULAR not in point_types:
        return list(map(CurvatureSummary, point_types))

    def compute_reported_values(batch: Array) -> Array:
        values = density.compute_site_values(batch)
        if component_orders is not None:
            values = compute_permuted_site_values(problems[0], density, values, component_orders)
        return layout.reported_packing.pack(values, batch.shape[:2])

    def unpack_reported_values(packed: Array) -> Arrays:
        return layout.repeat_shared_parameters(layout.reported_packing.unpack(packed))

    objective_values, gradients = density.compute_gradient(vectors, objective)
    optimality_gaps = np.square(axes @ gradients[..., None]).sum((1, 2)) / 2
    errors, limits = _apply_delta_method(compute_reported_values, vectors, axes)
    intervals = layout.repeat_shared_parameters(layout.reported_packing.unpack(limits), axis=2)
    return [
        CurvatureSummary(
            point_type,
            unpack_reported_values(errors[index]),
            {name: np.moveaxis(interval[index], 0, -1) for name, interval in intervals.items()},
            float(optimality_gaps[index]),
            float(objective_values[index]),
        )
        if point_type is PointType.REGULAR
        else CurvatureSummary(point_type)
        for index, point_type in enumerate(point_types)
    ]


def _classify_points(
    problems: Sequence[Problem], density: BatchedDensity, packed_parameters: Array, vectors: Array, objective: Objective
) -> tuple[list[PointType], Array]:
    """Return each point's type and its principal axes, [problems, axes, size].

    An axis is one standard error long. The axes of an irregular point are zero.
    """
    layout = problems[0].layout
    bases = np.stack([compute_prior_whitening_matrix(problem) for problem in problems])
    fastest_density, information = _compute_information(problems, density, vectors, objective, bases)
    is_finite = np.isfinite(information).all((1, 2))
    information = np.where(is_finite[:, None, None], information, np.eye(layout.size))
    scales = np.sqrt(np.maximum(np.abs(information.diagonal(0, 1, 2)), 1e-300))[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(information / (scales * scales.mT))
    is_singular = eigenvalues[:, 0] < MIN_EIGENVALUE

    # On a ridge or at the boundary an eigenvalue is tiny rather than zero, so the axes are tested too.
    axes = (bases / scales @ (eigenvectors / np.sqrt(eigenvalues)[:, None])).mT
    is_regular = is_finite & ~is_singular & ~_has_value_on_bound(layout, axes)
    axes[~is_regular] = 0
    is_costly = fastest_density.element_count * layout.size > 10 * MIN_LOW_RANK_ELEMENTS
    is_exempt = is_costly & (eigenvalues[:, 0] > 1e-3)
    if (is_regular & ~is_exempt).any():
        is_regular &= is_exempt | _is_quadratic(fastest_density, objective, vectors, axes)
        axes[~is_regular] = 0

    def classify_point(index: int) -> PointType:
        problem, vector = problems[index], vectors[index]
        if interior_parameters := move_to_interior(problem, layout.packing.unpack(packed_parameters[index])):
            interior_vector = problem.program.unconstrain_parameters(interior_parameters)
            if _increases_toward_interior(density.select_dataset(index), objective, vector, interior_vector):
                return PointType.BOUNDARY
        if is_singular[index]:
            # Scaling helps where the curvatures differ widely, but it magnifies rounding along a flat coordinate.
            scaled_basis = compute_whitening_matrix(bases[index], np.diag(scales[index, 0] ** 2))
            unscaled_direction = bases[index] @ np.linalg.eigh(information[index])[1][:, 0]
            directions = np.array([scaled_basis @ eigenvectors[index, :, 0], unscaled_direction])
            if _increases_along(density.select_dataset(index), objective, vector, directions):
                return PointType.SADDLE
        return PointType.REGULAR if is_regular[index] else PointType.SINGULAR

    return list(map(classify_point, range(len(problems)))), axes


def _compute_information(
    problems: Sequence[Problem], density: BatchedDensity, vectors: Array, objective: Objective, bases: Array
) -> tuple[BatchedDensity, Array]:
    """Return the fastest adequate density and its information along `bases`, [problems, size, size].

    A single large data set uses a subsample, if one of half the size agrees with it, or else a low-rank density.
    """
    problem, size = problems[0], vectors.shape[1]
    if len(problems) == 1 and len(problem.rows) > 8 * INFORMATION_ROW_COUNT and problem.program.column_count <= 2:
        subsamples = (problem.subsample_rows(problem.rows, factor * INFORMATION_ROW_COUNT) for factor in (1, 2))
        small_density, large_density = map(density.with_rows, subsamples)
        information = large_density.compute_information(vectors, objective, bases)
        (error,) = small_density.compute_information(vectors, objective, bases) - information
        whitening_matrix = compute_whitening_matrix(np.eye(size), information[0])
        if np.linalg.norm(whitening_matrix.T @ error @ whitening_matrix) < MAX_SUBSAMPLE_ERROR:
            return large_density, information
    if len(problems) == 1 and density.element_count * size > MIN_LOW_RANK_ELEMENTS:
        # Test vectors around the estimate spare EM the pooled fit that the Pyro methods start with.
        low_rank_density = problem.get_or_compute(
            ("information density", density.approximation_level),
            lambda: density.to_low_rank(sample_test_vectors(problem, vectors[0], bases[0], problem.rows.total)),
        )
        density = select_verified_density(low_rank_density, vectors)
    return density, density.compute_information(vectors, objective, bases)


def _has_value_on_bound(layout: Layout, axes: Array) -> Array:
    is_link = np.zeros(layout.size, dtype=bool)
    for site in layout.free_sites:
        is_elementwise = site.domain == "other" and site.shape == site.unconstrained_shape
        is_link[layout.slices[site.name]] = site.domain == "bounded" or is_elementwise
    return (np.sqrt((axes**2).sum(1))[:, is_link] > MAX_LINK_STD_ERROR).any(1)


def _is_quadratic(density: BatchedDensity, objective: Objective, vectors: Array, axes: Array) -> Array:
    """Return for each point whether a central difference of the gradient confirms the curvature along every axis."""
    _, gradients = density.compute_gradient(_step_both_ways(vectors, DIFFERENCE_STEP * axes), objective)
    forward_slopes, backward_slopes = ((half * axes).sum(-1) for half in np.split(gradients, 2, axis=1))
    return (np.abs((backward_slopes - forward_slopes) / (2 * DIFFERENCE_STEP) - 1) < 0.5).all(1)


def _apply_delta_method(transform: Callable[[Array], Array], vectors: Array, axes: Array) -> tuple[Array, Array]:
    """Return the standard errors, [problems, quantities], and the sorted 95% limits, [problems, 2, quantities].

    `transform` maps [problems, n, size] vectors to [problems, n, quantities].
    """
    forward_values, backward_values = np.split(transform(_step_both_ways(vectors, DIFFERENCE_STEP * axes)), 2, axis=1)
    jacobians = (forward_values - backward_values) / (2 * DIFFERENCE_STEP)  # [problems, axes, quantities]
    errors = np.sqrt((jacobians**2).sum(1))
    # Each quantity's limits are reached by a step in the unconstrained space, so they respect its bounds.
    steps = Z_95 * (jacobians / np.where(errors > 0, errors, 1)[:, None]).mT @ axes
    limits = [half.diagonal(0, 1, 2) for half in np.split(transform(_step_both_ways(vectors, steps)), 2, axis=1)]
    return errors, np.sort(np.stack(limits, axis=1), axis=1)


def _step_both_ways(vectors: Array, steps: Array) -> Array:
    """Return [problems, size] `vectors` plus and then minus [problems, n, size] `steps`, as [problems, 2n, size]."""
    return vectors[:, None] + np.concatenate([steps, -steps], axis=1)


def _increases_toward_interior(
    density: BatchedDensity, objective: Objective, vector: Array, interior_vector: Array
) -> bool:
    """Search along those coordinates in which the gradient at `interior_vector` points away from the boundary."""
    inward_signs = np.sign(interior_vector - vector) * (np.abs(interior_vector - vector) > 1)
    direction = inward_signs * (density.compute_gradient(interior_vector, objective)[1] * inward_signs > 0)
    start = np.where((inward_signs != 0) & (direction == 0), vector, interior_vector)
    candidates = start + np.arange(10)[:, None] * direction
    return bool(direction.any()) and _has_higher_objective(density, objective, vector, candidates)


def _increases_along(density: BatchedDensity, objective: Objective, vector: Array, directions: Array) -> bool:
    step_lengths = np.outer([1, -1], 10.0 ** np.arange(-2, 1.5, 0.5)).reshape(-1, 1, 1)
    candidates = vector + (step_lengths * directions).reshape(-1, len(vector))
    return _has_higher_objective(density, objective, vector, candidates)


def _has_higher_objective(density: BatchedDensity, objective: Objective, vector: Array, candidates: Array) -> bool:
    values = density.compute_objective(np.vstack([vector, candidates]), objective)
    return bool(np.nanmax(values) > values[0] + 1e-5 + 1e-13 * abs(values[0]))
