"""The objective along the path of EM, and each iteration's lower bound along the same path.

A bound equals the objective at its own estimate and has its maximum at the next, which also lies on the path.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from workbench.density.kernels import Objective
from workbench.inference.reference_em import ReferenceEM
from workbench.results.steps import BoundPlot
from workbench.utils.typing import Array, Arrays

GRID_SIZE = 120
START_MARGIN, END_MARGIN = 0.15, 0.4  # how far the path is extrapolated, as fractions of its length
POSITION_DECIMALS = 4


def compute_bound_plot(
    reference: ReferenceEM,
    path: Sequence[Arrays],
    frames: list[int],
    compute_responsibilities: Callable[[Array], Array],
) -> BoundPlot | None:
    """Return None if the path has no length, or if the objective is constant along it.

    `frames` are indices into `path`. `compute_responsibilities` maps a log joint to the E-step's result.
    """
    iterations = sorted({*frames, *(frame + 1 for frame in frames if frame + 1 < len(path))})
    vectors = np.array([reference.program.unconstrain_parameters(path[index]) for index in iterations])
    _, whitening_matrix = reference.center
    step_lengths = np.linalg.norm(np.linalg.solve(whitening_matrix, np.diff(vectors, axis=0).T), axis=0)
    arc_lengths = np.r_[0, np.cumsum(step_lengths)]
    if not 1e-6 < arc_lengths[-1] < np.inf:
        return None
    positions = arc_lengths / arc_lengths[-1]
    grid = np.unique(np.r_[np.linspace(-START_MARGIN, 1 + END_MARGIN, GRID_SIZE), positions].round(POSITION_DECIMALS))
    responsibilities = (compute_responsibilities(reference.compute_log_joint(path[frame])) for frame in frames)
    objective_values, bounds = _evaluate_bounds(
        reference, _interpolate_path(vectors, positions, grid), responsibilities
    )
    path_values = objective_values[(grid >= 0) & (grid <= 1) & np.isfinite(objective_values)]
    if not (path_values.size and np.ptp(path_values) > 1e-9):
        return None
    decimals = 4 - int(np.floor(np.log10(np.ptp(path_values))))
    grid_indices = dict(
        zip(iterations, np.searchsorted(grid, positions.round(POSITION_DECIMALS)).tolist(), strict=True)
    )
    return BoundPlot(
        x=grid,
        objective_values=objective_values.round(decimals),
        bounds=bounds.round(decimals),
        current_indices=[grid_indices[frame] for frame in frames],
        next_indices=[grid_indices.get(frame + 1) for frame in frames],
        is_subsampled=len(reference.rows) < len(reference.problem.rows),
    )


def _interpolate_path(vectors: Array, positions: Array, grid: Array) -> Array:
    """Return the polyline through `vectors`, extended at both ends, at each grid position: [grid, size]."""
    # The direction of each extension comes from at least 1% of the path, since single steps can be tiny.
    first, last = np.searchsorted(positions, 0.01), np.searchsorted(positions, 0.98) - 1
    start = vectors[0] - START_MARGIN * (vectors[first] - vectors[0]) / positions[first]
    end = vectors[-1] + END_MARGIN * (vectors[-1] - vectors[last]) / (1 - positions[last])
    knots, knot_vectors = np.r_[-START_MARGIN, positions, 1 + END_MARGIN], np.vstack([start, vectors, end])
    return np.column_stack([np.interp(grid, knots, coordinate) for coordinate in knot_vectors.T])


def _evaluate_bounds(reference: ReferenceEM, vectors: Array, responsibilities: Iterable[Array]) -> tuple[Array, Array]:
    """Return the objective, [grid], and the bound for each array of `responsibilities`, [frames, grid]."""
    log_joints, counts = reference.density.compute_log_joint(vectors), reference.rows.counts
    log_likelihoods = reference.program.latent_structure.compute_posterior(log_joints).log_likelihoods @ counts
    has_prior = reference.objective is Objective.MAP
    log_priors = reference.density.compute_objective(vectors, Objective.MAP) - log_likelihoods if has_prior else 0.0
    finite_log_joints = np.maximum(log_joints, -1e300)  # so that 0 × −∞ is 0
    bounds = [
        np.einsum("gki,ki->g", finite_log_joints, r * counts) - reference.compute_expectation(r, np.log(r)) + log_priors
        for r in responsibilities
    ]
    return log_likelihoods + log_priors, np.array(bounds)
