"""Discard optima whose objective is rounding error, as at a Student t with 10¹³ degrees of freedom."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.inference.fit import Degeneracy, Optimum, ReasonCode
from workbench.inference.local_optimizer import LocalOptimizer

MIN_SUSPECT_VALUE = 1e7  # differences of log-gamma functions are accurate below this
RELATIVE_STEPS = 1e-9 * np.arange(5)
MAX_ROUNDING_ERROR = 0.01  # nats


def discard_inaccurate_optima(optimizer: LocalOptimizer, optima: Sequence[Optimum]) -> list[Optimum]:
    """Mark each optimum as degenerate if a negligible change in a huge positive parameter changes its objective."""
    if optimizer.problem.model.is_builtin:  # none has a shape parameter
        return list(optima)
    return [replace(o, degeneracy=o.degeneracy or _find_rounding_error(optimizer, o)) for o in optima]


def _find_rounding_error(optimizer: LocalOptimizer, optimum: Optimum) -> Degeneracy | None:
    parameters = optimum.parameters
    for site in optimizer.problem.layout.free_sites:
        if site.domain == "real" or (value := parameters[site.name]).max() < MIN_SUSPECT_VALUE:
            continue
        vectors = [optimizer.to_vector({**parameters, site.name: value * (1 + step)}) for step in RELATIVE_STEPS]
        # Second differences ignore a true slope.
        if np.abs(np.diff(optimizer.compute_objective(np.array(vectors)), 2)).max() > MAX_ROUNDING_ERROR:
            message = f"{site.name} grew to {value.max():.2g}, where rounding error dominates the likelihood"
            return Degeneracy(ReasonCode.NONFINITE_LIKELIHOOD, message)
    return None
