"""New starts derived from a good optimum, for higher optima that no local optimizer can reach from it."""

from itertools import combinations, permutations

import numpy as np
import torch

from workbench.inference.degeneracy import MIN_EXPECTED_COUNT, has_empty_component
from workbench.inference.local_optimizer import LocalOptimizer
from workbench.inference.problem import Problem
from workbench.utils.timing import measure_setup_time
from workbench.utils.typing import Array, Arrays

MIN_BOUNDARY_DISTANCE = 1e-6  # relative to the prior median
MAX_EXHAUSTIVE_COMPONENT_COUNT = 5  # above this, only transpositions are tried, for as long as they improve the fit


def move_to_interior(problem: Problem, parameters: Arrays, step_size: float = 1e-4) -> Arrays | None:
    """Move each site on its boundary by the fraction `step_size` toward its prior median. Return None if none is.

    On a boundary, the EM step and the gradient in a logit both vanish, even where the objective increases inward.
    """
    moved_parameters = {
        site.name: parameters[site.name] + step_size * (site.prior_median - parameters[site.name])
        for site in problem.layout.free_sites
        if site.compute_boundary_distance(parameters[site.name]).min() < MIN_BOUNDARY_DISTANCE
    }
    return {**parameters, **moved_parameters} if moved_parameters else None


def reinitialize_empty_components(problem: Problem, parameters: Arrays) -> Arrays | None:
    """Copy the largest component to each empty one, and split its weight equally among the copies.

    Return None if no component is empty, or if the model has no weights site or no known permutation symmetry.
    """
    site_name = problem.layout.weights_site_name
    if site_name is None or not has_empty_component(problem, parameters) or problem.symmetry is None:
        return None
    weights = parameters[site_name]
    indices = np.where(weights * problem.rows.total < MIN_EXPECTED_COUNT, weights.argmax(), np.arange(len(weights)))
    split_weights = weights[indices] / np.bincount(indices)[indices]
    return {**problem.symmetry.select_components(parameters, indices), site_name: split_weights / split_weights.sum()}


def list_inequivalent_labelings(problem: Problem, parameters: Arrays, has_prior: bool) -> list[Arrays]:
    """Return the permutations of `parameters` that a fixed value or an asymmetric prior makes inequivalent."""
    with measure_setup_time():
        symmetry = problem.symmetry
    if symmetry is None:
        return []
    classes = symmetry.posterior_classes if has_prior else symmetry.likelihood_classes
    labelings = (
        symmetry.select_components(parameters, indices) for indices in _list_inequivalent_permutations(classes)
    )
    return [labeling for labeling in labelings if _is_in_support(problem, labeling)]


def _is_in_support(problem: Problem, parameters: Arrays) -> bool:
    """Return False if `parameters` break a constraint across components, such as that of an ordered vector."""
    sites = (site for site in problem.layout.free_sites if site.domain == "other" and site.support.event_dim)
    return all(site.support.check(torch.tensor(parameters[site.name])).all() for site in sites)


def assign_to_fixed_values(optimizer: LocalOptimizer, vectors: Array, responsibilities: Array) -> Array:
    """Permute each vector's free components so that they suit the fixed values best.

    For given `responsibilities`, [vectors, components, search rows], Q is a sum of one term for each pair of a free
    component and a position, so the best permutation solves an assignment problem. K cyclic shifts give the terms.
    """
    problem = optimizer.problem
    if not problem.layout.fixed or (symmetry := problem.symmetry) is None or not np.ptp(symmetry.likelihood_classes):
        return vectors
    from scipy.optimize import linear_sum_assignment  # slow to import

    rows, positions, assigned_vectors = problem.search_rows, np.arange(problem.component_count), []
    shifts = (positions[:, None] + positions) % len(positions)  # [shifts, positions]: the component at each position
    for vector, weights in zip(vectors, responsibilities * rows.counts, strict=True):
        parameters = optimizer.to_parameters(vector)
        shifted_vectors = np.array([optimizer.to_vector(symmetry.select_components(parameters, s)) for s in shifts])
        log_joints = np.nan_to_num(optimizer.compute_log_joint(shifted_vectors, rows.columns), nan=-1e100).clip(-1e100)
        gains = np.empty(shifts.shape)
        gains[positions, shifts] = (log_joints * weights[shifts]).sum(-1)
        permutation = linear_sum_assignment(gains, maximize=True)[1]
        assigned_vectors.append(optimizer.to_vector(symmetry.select_components(parameters, permutation)))
    return np.array(assigned_vectors)


def list_transpositions(classes: Array) -> list[Array]:
    """Return the permutations that swap two components of different `classes`."""
    identity = np.arange(len(classes))
    return [
        np.where(identity == first, second, np.where(identity == second, first, identity))
        for first, second in combinations(identity, 2)
        if classes[first] != classes[second]
    ]


def _list_inequivalent_permutations(classes: Array) -> list[Array]:
    if (classes == classes[0]).all():
        return []
    if len(classes) > MAX_EXHAUSTIVE_COMPONENT_COUNT:
        return list_transpositions(classes)
    candidates = map(np.array, permutations(range(len(classes))))
    # Two permutations are equivalent if they move every component into the same class.
    representatives = {tuple(classes[np.argsort(permutation)]): permutation for permutation in candidates}
    representatives.pop(tuple(classes), None)
    return list(representatives.values())
