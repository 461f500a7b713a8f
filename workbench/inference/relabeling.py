"""Give the components of every fit and every draw consistent labels."""

from typing import NamedTuple

import numpy as np

from workbench.data.rows import Rows
from workbench.density.batched import BatchedDensity
from workbench.inference.initialization import compute_row_features
from workbench.inference.problem import Problem
from workbench.numerics.assignment import ComponentMatcher, sort_components
from workbench.utils.typing import Array, Arrays

MIN_MATCH_CORRELATION = 0.5  # of the responsibilities, for two fits to count as having the same components
MIN_REPRESENTATIVE_RESPONSIBILITY = 0.1
MAX_DRAW_ALIGNMENT_ITERATIONS = 10


class ReferenceLabeling(ComponentMatcher):
    """A matcher, with the density on the rows to which its responsibilities refer."""

    def __init__(self, density: BatchedDensity, responsibilities: Array, classes: Array) -> None:
        super().__init__(responsibilities, density.rows.counts, classes)
        self.density = density


class ComponentMatch(NamedTuple):
    permutation: Array
    parameters: Arrays  # after the permutation
    min_correlation: float  # between the responsibilities of matched components


def get_exchangeable_classes(problem: Problem, has_prior: bool) -> Array:
    """Return a class for each component. Permutations within a class leave the objective unchanged.

    A fixed value distinguishes components, and an asymmetric prior does so only for a fit that uses the prior.
    """
    if problem.symmetry is None:
        return np.arange(problem.component_count)
    return problem.symmetry.posterior_classes if has_prior else problem.symmetry.likelihood_classes


def build_matcher(problem: Problem, reference_parameters: Arrays, has_prior: bool = True) -> ReferenceLabeling:
    density, responsibilities = _select_alignment_density(problem, reference_parameters)
    return ReferenceLabeling(density, responsibilities, get_exchangeable_classes(problem, has_prior))


def build_reporting_matcher(problem: Problem, parameters: Arrays) -> ReferenceLabeling:
    """Return a matcher to the labeling of an estimate. `--init` distinguishes components that coincide in it."""
    matcher = build_matcher(problem, parameters)
    if not problem.initial_parameters:
        return matcher
    return extend_matcher(problem, matcher, {**parameters, **problem.initial_parameters}, weight=0.02)


def extend_matcher(
    problem: Problem, matcher: ReferenceLabeling, parameters: Arrays, weight: float = 1
) -> ReferenceLabeling:
    """Return a matcher that maximizes the match to `matcher` plus `weight` times the match to `parameters`."""
    responsibilities = matcher.responsibilities + weight * _compute_responsibilities(
        problem, parameters, matcher.density
    )
    return ReferenceLabeling(matcher.density, responsibilities, get_exchangeable_classes(problem, has_prior=True))


def match_components(problem: Problem, parameters: Arrays, matcher: ReferenceLabeling) -> ComponentMatch:
    """Permute the components of `parameters` to match the reference of `matcher`."""
    responsibilities = _compute_responsibilities(problem, parameters, matcher.density)
    permutation = matcher.find_permutation(responsibilities)
    min_correlation = matcher.compute_min_correlation(responsibilities[permutation])
    return ComponentMatch(permutation, permute_components(problem, parameters, permutation), min_correlation)


def find_reporting_permutation(
    problem: Problem,
    parameters: Arrays,
    matcher: ReferenceLabeling | None,
    has_prior: bool = True,
    responsibilities: Array | None = None,
    classes: Array | None = None,
) -> Array:
    """Return the permutation that best matches `matcher`, however poorly. Without a matcher, sort by location.

    `responsibilities` are on the matcher's rows, or else on the alignment rows, and default to those of `parameters`.
    `classes` defaults to the exchangeable classes.
    """
    symmetry, layout = problem.symmetry, problem.layout
    if symmetry is None:
        return np.arange(problem.component_count)
    density = matcher.density if matcher else problem.alignment_density
    classes = get_exchangeable_classes(problem, has_prior) if classes is None else classes
    if responsibilities is None:
        responsibilities = _compute_responsibilities(problem, parameters, density)
    if matcher:
        return ReferenceLabeling(density, matcher.responsibilities, classes).find_closest_permutation(responsibilities)
    sites = [layout.sites[name] for name in layout.reported_names if name in layout.sites]
    locations = symmetry.get_locations(parameters, sites)
    if locations is None:
        expected_counts = responsibilities * density.rows.counts
        features = compute_row_features(density.rows, problem.model.columns)[:, 0]
        locations = expected_counts @ features / expected_counts.sum(1)
    return sort_components(locations, classes)


def permute_components(problem: Problem, parameters: Arrays, permutation: Array) -> Arrays:
    return problem.symmetry.select_components(parameters, permutation) if problem.symmetry else parameters


def align_parameters(
    problem: Problem, parameters: Arrays, matcher: ReferenceLabeling | None, has_prior: bool = True
) -> Arrays:
    """Return `parameters` in the order of `find_reporting_permutation`."""
    return permute_components(problem, parameters, find_reporting_permutation(problem, parameters, matcher, has_prior))


def align_draws(
    problem: Problem, vectors: Array, matcher: ReferenceLabeling | None, *, has_consistent_labels: bool
) -> dict[str, Array]:
    """Return the value of every site at the unconstrained `vectors`, [draws, size], relabeled draw by draw.

    With `has_consistent_labels`, the draws already share one labeling, so one permutation applies to all of them.
    """
    symmetry, layout, draw_count = problem.symmetry, problem.layout, len(vectors)
    site_values = problem.alignment_density.compute_site_values(vectors)

    def complete_draws(draws: Arrays) -> dict[str, Array]:
        packed_values = layout.packing.pack(layout.center_angle_draws(draws), (draw_count,))
        return problem.alignment_density.compute_site_values(packed_values, packed=True)

    if symmetry is None:
        return complete_draws(site_values) if layout.angles else site_values
    thinned_indices = slice(None, None, max(1, draw_count // 256))
    if has_consistent_labels and np.array_equal(symmetry.draw_classes, symmetry.posterior_classes):
        permutations = np.tile(np.arange(problem.component_count), (draw_count, 1))
    else:
        density, _ = _select_alignment_density(problem, {name: site_values[name][0] for name in problem.layout.slices})
        consensus = _build_consensus_matcher(problem, density, vectors[thinned_indices])
        posteriors = map(density.compute_posterior, np.array_split(vectors, -(-draw_count // 1024)))
        permutations = np.concatenate([consensus.find_permutations(item.responsibilities) for item in posteriors])
    consistent_draws = layout.center_angle_draws(symmetry.select_components_batch(site_values, permutations))
    means = {name: draws.mean(0) for name, draws in consistent_draws.items()}
    posterior = (matcher.density if matcher else problem.alignment_density).compute_posterior(vectors[thinned_indices])
    mean_responsibilities = _average_responsibilities(posterior.responsibilities, permutations[thinned_indices])
    permutation = find_reporting_permutation(
        problem, means, matcher, True, mean_responsibilities, symmetry.draw_classes
    )
    return complete_draws(symmetry.select_components_batch(site_values, permutations[:, permutation]))


def _build_consensus_matcher(problem: Problem, density: BatchedDensity, vectors: Array) -> ReferenceLabeling:
    """Alternately average the responsibilities and match each draw to the average (Stephens, 2000)."""
    responsibilities = density.compute_posterior(vectors).responsibilities
    assert problem.symmetry is not None
    classes = problem.symmetry.draw_classes
    permutations = np.tile(np.arange(problem.component_count), (len(vectors), 1))
    for _ in range(MAX_DRAW_ALIGNMENT_ITERATIONS):
        matcher = ReferenceLabeling(density, _average_responsibilities(responsibilities, permutations), classes)
        previous_permutations, permutations = permutations, matcher.find_permutations(responsibilities)
        if (permutations == previous_permutations).all():
            break
    return matcher


def _average_responsibilities(responsibilities: Array, permutations: Array) -> Array:
    """Average [draws, components, rows] over the draws, each in the order of its row of `permutations`."""
    return np.take_along_axis(responsibilities, permutations[..., None], 1).mean(0)


def _compute_responsibilities(problem: Problem, parameters: Arrays, density: BatchedDensity) -> Array:
    """Return the responsibilities on the rows of `density`, [components, rows]."""
    responsibilities = problem.program.compute_posterior(parameters, density.rows).responsibilities
    # A probability of exactly 0 can exclude a row that the fitted sample lacks. Such a row favors no component.
    return np.where(np.isfinite(responsibilities), responsibilities, 1 / problem.component_count)


def _select_alignment_density(problem: Problem, parameters: Arrays) -> tuple[BatchedDensity, Array]:
    """Return a density on rows that distinguish the components of `parameters`, and the responsibilities on them.

    One small component that the alignment rows lack is matched by elimination. Several need a row each.
    """
    density, rows = problem.alignment_density, problem.rows
    responsibilities = _compute_responsibilities(problem, parameters, density)
    is_missing = responsibilities.max(1) < MIN_REPRESENTATIVE_RESPONSIBILITY
    if is_missing.sum() < 2 or len(density.rows) == len(rows):
        return density, responsibilities
    missing_responsibilities = np.concatenate(
        [
            problem.program.compute_posterior(parameters, block).responsibilities[is_missing]
            for block in problem.program.split_rows(rows)
        ],
        axis=1,
    )
    # Each added row is the median of its component's rows, in their sorted order.
    cumulative_counts = (np.nan_to_num(missing_responsibilities) * rows.counts).cumsum(1)
    expected_counts = cumulative_counts[:, -1]
    added_rows = rows.take((cumulative_counts >= expected_counts[:, None] / 2).argmax(1))
    columns = {key: np.concatenate([column, added_rows.columns[key]]) for key, column in density.rows.columns.items()}
    density = problem.create_density(Rows(columns, np.r_[density.rows.counts, expected_counts]))
    return density, _compute_responsibilities(problem, parameters, density)
