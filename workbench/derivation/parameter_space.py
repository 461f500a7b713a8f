"""Test that parameters lie in their support, and round them without leaving it."""

import numpy as np
import torch

from workbench.inference.reference_em import ReferenceEM
from workbench.modeling.layout import Layout, Site, describe_support
from workbench.utils.typing import Array, Arrays

SIMPLEX_TOLERANCE = 1e-5
MAX_ROUNDING_DISTANCE = 0.03  # as measured by ReferenceEM.compute_distance


def find_support_violations(layout: Layout, parameters: Arrays) -> dict[str, str]:
    """Return the violated constraint of each site that is outside its support, as text that follows "NAME must"."""
    violations = {name: _describe_violation(layout.sites[name], value) for name, value in parameters.items()}
    return {name: violation for name, violation in violations.items() if violation}


def round_parameters(reference: ReferenceEM, parameters: Arrays) -> Arrays:
    """Round each site to the fewest digits that keep it close and valid, so that a step can be followed by hand."""
    layout, rounded_parameters = reference.problem.layout, dict(parameters)
    for site in layout.free_sites:
        value = parameters[site.name]
        for digit_count in range(2, 9):
            rounded = (_round_simplex if site.is_simplex else _round_significant_digits)(value, digit_count)
            candidate = {**parameters, site.name: rounded}
            reaches_boundary = site.domain != "real" and (np.isin(rounded, (0, 1)) & ~np.isin(value, (0, 1))).any()
            is_close = reference.compute_distance(candidate, parameters) < MAX_ROUNDING_DISTANCE
            if is_close and not reaches_boundary and not find_support_violations(layout, candidate):
                rounded_parameters[site.name] = rounded
                break
    return rounded_parameters


def _round_significant_digits(value: Array, digit_count: int) -> Array:
    return np.vectorize(lambda element: float(f"{element:.{digit_count}g}"))(value)


def _round_simplex(value: Array, decimals: int) -> Array:
    """Round probabilities, and adjust the largest so that they still sum to 1."""
    rounded = np.round(value, decimals)
    is_largest = np.arange(rounded.shape[-1]) == rounded.argmax(-1)[..., None]
    return np.round(rounded + is_largest * (1 - rounded.sum(-1, keepdims=True)), decimals)


def _describe_violation(site: Site, value: Array) -> str | None:
    if not np.isfinite(value).all():
        return f"be finite, but the update returned {'NaN' if np.isnan(value).any() else 'infinity'}"
    if site.is_simplex:
        sums = np.ravel(value.sum(-1))
        if abs((worst_sum := sums[np.abs(sums - 1).argmax()]) - 1) > SIMPLEX_TOLERANCE:
            return f"sum to 1, but they sum to {worst_sum:.6g}"
        value = value / value.sum(-1, keepdims=True)
    candidates = (value, value * (1 - 1e-12))  # rounding error can put a probability just above 1
    if any(site.support.check(torch.tensor(candidate.copy())).all() for candidate in candidates):
        return None
    support = "the probabilities that the model allows" if site.is_simplex else describe_support(site.support)
    return f"lie in {support}, but they run from {value.min():.6g} to {value.max():.6g}"
