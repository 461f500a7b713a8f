"""Detect the funnel of a centered hierarchical prior, whose density is unbounded as its scale approaches 0."""

import numpy as np

from workbench.inference.context import get_context
from workbench.inference.fit import Degeneracy, ReasonCode
from workbench.inference.hyperparameters import get_hyperparameter_mask, get_hyperparameter_names
from workbench.inference.problem import Problem
from workbench.utils.text import format_list
from workbench.utils.typing import Array

# Decreases of the log prior, in nats, over one pooled standard error. They grow as the inverse square of its scale.
MIN_FUNNEL_DROP = 1e8
MIN_STALLED_FUNNEL_DROP = 1e3


def is_in_funnel(problem: Problem, vector: Array, is_converged: bool) -> bool:
    """Return whether the hyperparameters in `vector` make a prior far narrower than the data can resolve."""
    is_hyperparameter = get_hyperparameter_mask(problem)
    if not is_hyperparameter.any():
        return False
    step = get_context(problem).whitening_matrix @ np.cos(np.arange(len(vector))) * ~is_hyperparameter
    center, *neighbors = (float(problem.program.evaluate(vector + sign * step).log_prior) for sign in (0, 1, -1))
    return center - sum(neighbors) / 2 > (MIN_FUNNEL_DROP if is_converged else MIN_STALLED_FUNNEL_DROP)


def describe_funnel(problem: Problem) -> Degeneracy:
    names = format_list(get_hyperparameter_names(problem), "and")
    return Degeneracy(
        ReasonCode.UNBOUNDED_PRIOR,
        f"the posterior density is unbounded where the hierarchical prior with {names} shrinks to a point (a funnel); "
        "use a non-centered parameterization, or a prior that keeps its scale away from 0",
    )
