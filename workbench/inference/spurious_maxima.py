"""The rule that ranks the maxima of an unbounded likelihood. docs/methods.md states it.

Where each component has its own scale, the highest local maximum is often a narrow component on a few rows that lie
close together by chance. Each maximum therefore has a penalty, which is what chance and rounding can explain of its
log likelihood. The penalty is finite, so strong evidence for a narrow component wins, and it only ranks, so the
estimate stays an exact maximum. It is computed from the components' densities alone, and so applies to any model.
"""

from typing import NamedTuple

import numpy as np

from workbench.inference.degeneracy import (
    ComponentDensities,
    LogJointFunction,
    describe_rows,
    get_downweighting,
    shift_rows,
)
from workbench.inference.problem import Problem
from workbench.utils.typing import Array

# The constants were tuned on seeds that benchmarks/accuracy does not use. Slopes are in nats per unit of log width.
OVERLAP_SLOPE = 3.0
SMALL_SAMPLE_SLOPE = 3.0
RIVAL_PENALTY_FACTOR = 1.5  # so that a maximum is not passed over for one that is nearly as suspect
FREE_WIDTH_RATIO = 1.5  # in each dimension
MAX_OVERLAP_DISTANCE = 3.0  # in standard deviations of the wider component


class Penalty(NamedTuple):
    value: float  # nats
    narrowest_counts: Array  # [search rows]: the expected counts of the component with the largest penalty


def has_unbounded_likelihood(problem: Problem) -> bool:
    """A fixed location or scale, or a scale that all components share, keeps a component from contracting."""
    layout = problem.layout
    scales = [site for site in layout.free_sites if site.domain != "real" and not site.is_simplex]
    has_shared_scale = len(scales) == 1 and scales[0].shape[:1] == (1,)
    has_fixed_site = bool(layout.fixed.keys() - {layout.weights_site_name})
    return bool(problem.model.continuous_columns) and not (has_shared_scale or has_fixed_site)


def compute_penalty(problem: Problem, compute_log_joint: LogJointFunction) -> Penalty:
    """Return the penalty of the parameters behind `compute_log_joint`."""
    components = ComponentDensities(problem, compute_log_joint, problem.search_rows)
    width_terms, rounding_terms = (
        _compute_width_penalties(problem, components),
        _compute_rounding_penalties(problem, components),
    )
    narrowest_counts = components.expected_counts[(width_terms + rounding_terms).argmax()]
    return Penalty(float(width_terms.max() + rounding_terms.sum()), narrowest_counts)


def describe_spurious_maximum(problem: Problem, penalty: Penalty, excess: float) -> str:
    """Say why a maximum that is `excess` nats above the estimate was not selected."""
    counts = penalty.narrowest_counts
    row_text = describe_rows(problem, problem.search_rows, counts * (np.arange(len(counts)) == counts.argmax()))
    return (
        f"it is {excess:.3g} nats higher, but it has a narrow component on about {counts.sum():,.0f} rows, such as "
        f"{row_text}, and chance or rounding can explain {penalty.value:.3g} nats"
    )


def _compute_width_penalties(problem: Problem, components: ComponentDensities) -> Array:
    """Penalize a component for being narrower than one that overlaps it and, if it has few rows, than any other.

    A component's log width is its entropy.
    """
    dimension = sum(problem.rows.columns[name][0].size for name in problem.model.continuous_columns)
    entropies, scale = components.entropies, get_downweighting(problem)
    # For normal components, [k, j] is the mean squared Mahalanobis distance of k's rows from j, minus the dimension.
    cross_entropies = -np.stack([components.average_rows(row) for row in components.log_densities], axis=1)
    excess_distances = 2 * (cross_entropies - entropies)
    is_overlapping = excess_distances < MAX_OVERLAP_DISTANCE**2 * np.sqrt(dimension)
    log_ratios = np.maximum(entropies - entropies[:, None] - dimension * np.log(FREE_WIDTH_RATIO), 0)
    sizes, column_count = components.expected_counts.sum(1) / scale, problem.program.column_count
    small_sample_slopes = SMALL_SAMPLE_SLOPE * (column_count + 1) / np.maximum(sizes - column_count, 1)
    return scale * (OVERLAP_SLOPE * (log_ratios * is_overlapping).max(1) + small_sample_slopes * log_ratios.max(1))


def _compute_rounding_penalties(problem: Problem, components: ComponentDensities) -> Array:
    """Return what each component gains from a density that gives a rounding interval a probability above 1.

    For a normal component and an interval of width h, that is log(h / (σ √2π)) for each row. A shift of the rows by
    ±h / 2 lowers their log density by h² / (8σ²) on average, which gives h / σ.
    """
    steps = problem.get_or_compute("rounding steps", lambda: _find_rounding_steps(problem))
    shifted_rows = (
        shift_rows(components.rows, {name: sign * step / 2 for name, step in steps.items()}) for sign in (1, -1)
    )
    losses = sum(map(components.compute_loss, shifted_rows)) / (2 * sum(step.size for step in steps.values()))
    # A shift out of the support gives no information.
    peak_probabilities = np.sqrt(4 / np.pi * np.nan_to_num(losses, posinf=0).clip(0))
    return components.expected_counts.sum(1) * np.log(np.maximum(peak_probabilities, 1))


def _find_rounding_steps(problem: Problem) -> dict[str, Array]:
    """Return the smallest difference between the values of each continuous column, which is tiny if unrounded."""
    columns = {name: problem.search_rows.columns[name] for name in problem.model.continuous_columns}
    return {
        name: np.array(
            [np.diff(np.unique(values)).min(initial=np.ptp(values)) for values in column.reshape(len(column), -1).T]
        )
        for name, column in columns.items()
    }
