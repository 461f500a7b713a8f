"""The basins of attraction of EM, for models in which each component has one success probability."""

from copy import replace

import numpy as np

from workbench.inference.em.closed_form import ClosedFormEM
from workbench.inference.em.driver import Acceleration, run_em
from workbench.inference.problem import Problem
from workbench.numerics.active_set import OptimizationResult
from workbench.results.steps import FixedPoint, StartMap
from workbench.utils.subsample_sizes import START_MAP_ROW_COUNT
from workbench.utils.typing import Array, Arrays

GRID_SIZE = 41
PLAIN_STEP_COUNT = 60  # these determine a start's basin, which acceleration could leave
MAX_FIXED_POINTS = 8
FIXED_POINT_TOLERANCE = 0.01  # in each parameter


def compute_start_map(problem: Problem, closed_form: ClosedFormEM, start: Arrays) -> StartMap | None:
    """Run EM from a grid of the first two probabilities, with every other parameter at its value in `start`."""
    if (name := _find_probability_site(problem)) is None:
        return None
    packing, grid_values = problem.layout.packing, (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
    columns = packing.slices[name].start + np.arange(2)
    starts = np.tile(packing.pack(start), (GRID_SIZE**2, 1))
    starts[:, columns] = np.stack(np.meshgrid(grid_values, grid_values), -1).reshape(-1, 2)
    step = closed_form.create_step(problem.subsample_rows(problem.rows, START_MAP_ROW_COUNT))
    results = run_em(step, starts, Acceleration.NONE, max_iterations=PLAIN_STEP_COUNT)
    if not closed_form.hard:
        results = run_em(step, np.array([result.vector for result in results]), Acceleration.SQUAREM)
    ends = np.array([result.vector for result in results])
    representatives, group_indices = _group_ends(results, ends)
    start_map = StartMap(name, grid_values, len(problem.rows) > START_MAP_ROW_COUNT, fixed_points=None)
    if len(representatives) > MAX_FIXED_POINTS:  # a ridge, on which each start has its own fixed point
        sparse_index = np.ix_(np.arange(GRID_SIZE**2).reshape(GRID_SIZE, GRID_SIZE)[2::4, 2::4].ravel(), columns)
        return replace(start_map, starts=starts[sparse_index].round(4), ends=ends[sparse_index].round(4))
    fixed_points = [
        FixedPoint(
            estimate=problem.program.compute_reported_values(parameters),
            log_likelihood=problem.program.compute_log_likelihood(parameters, problem.rows),
            start_fraction=float((group_indices == index).mean()),
        )
        for index, parameters in enumerate(map(packing.unpack, representatives))
    ]
    return replace(start_map, fixed_points=fixed_points, fixed_point_indices=group_indices.reshape(GRID_SIZE, -1))


def _find_probability_site(problem: Problem) -> str | None:
    if problem.component_count == 1 or not any(kind.is_binomial for kind in problem.dataset.kinds.values()):
        return None
    names = (
        site.name
        for site in problem.layout.free_sites
        if site.domain == "bounded" and not site.is_simplex and site.shape == (problem.component_count,)
    )
    return next(names, None)


def _group_ends(results: list[OptimizationResult], ends: Array) -> tuple[list[Array], Array]:
    """Return up to MAX_FIXED_POINTS + 1 distinct `ends`, best first, and each run's index among them, or −1."""
    group_indices, is_pending = np.full(len(ends), -1), np.array([not result.is_nonfinite for result in results])
    representatives: list[Array] = []
    for index in np.argsort([-result.objective_value for result in results], kind="stable"):
        if is_pending[index] and len(representatives) <= MAX_FIXED_POINTS:
            is_member = is_pending & (np.abs(ends - ends[index]).max(1) < FIXED_POINT_TOLERANCE)
            group_indices[is_member], is_pending = len(representatives), is_pending & ~is_member
            representatives.append(ends[index])
    return representatives, group_indices
