"""Find the parameters that are angles: those in which the likelihood is periodic."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyro.distributions as dist

from workbench.modeling.guarded_density import iterate_leaves
from workbench.modeling.layout import Angle, Layout, Site, get_base_constraint
from workbench.modeling.site_distributions import get_base_distribution
from workbench.modeling.traces import Message
from workbench.numerics.circular import Circle
from workbench.utils.typing import Arrays

TURN_TOLERANCE = 0.01  # accepts a full turn typed as 6.28


def list_candidate_circles(layout: Layout, messages: Mapping[str, Message]) -> dict[str, Circle]:
    """Return the circle of each free site that may be an angle: a real one, or one that is flat on an interval."""
    if not _may_be_periodic(messages[name]["fn"] for name in layout.observed_site_names):
        return {}
    circles = {}
    for site in layout.free_sites:
        is_flat = not site.has_prior or isinstance(get_base_distribution(messages[site.name]["fn"]), dist.Uniform)
        if site.domain == "real":
            circles[site.name] = Circle(-math.pi, math.tau)
        elif site.domain == "bounded" and not site.is_simplex and is_flat:
            constraint = get_base_constraint(site.support)
            start, width = (
                np.asarray(constraint.lower_bound),
                np.asarray(constraint.upper_bound - constraint.lower_bound),
            )
            circles[site.name] = Circle(start, np.where(np.abs(width - math.tau) < TURN_TOLERANCE, math.tau, width))
    return circles


def find_angles(
    sites: Mapping[str, Site], circles: Mapping[str, Circle], evaluate: Callable[[Arrays], Any]
) -> dict[str, Angle]:
    """Return those of `circles` that are angles. `evaluate` runs the program with their bounds removed."""
    rng, angles = np.random.default_rng(0), {}
    parameters = {name: site.sample_perturbed_value(rng, 0.3) for name, site in sites.items()}
    expected = evaluate(parameters)

    def test_invariance(name: str, turns: Any) -> tuple[bool, bool]:
        actual = evaluate(parameters | {name: parameters[name] + turns * circles[name].period})
        is_same_likelihood = np.allclose(actual.log_joint, expected.log_joint, 1e-9, 1e-9)
        return is_same_likelihood, np.allclose(actual.log_prior, expected.log_prior, 1e-9, 1e-9)

    for name, circle in circles.items():
        turns = 1 + np.arange(sites[name].size).reshape(sites[name].shape)
        has_periodic_likelihood, has_periodic_prior = test_invariance(name, turns)
        ignores_likelihood, ignores_prior = test_invariance(name, turns / math.e)
        # The common mean of several angles is periodic in the prior alone.
        if has_periodic_likelihood and (not ignores_likelihood or (has_periodic_prior and not ignores_prior)):
            angles[name] = Angle(circle, has_periodic_prior)
    return angles


def _may_be_periodic(distributions: Iterable[Any]) -> bool:
    """The test takes two runs for each site, which a program of torch's non-circular families is spared."""
    return any(
        isinstance(
            leaf, dist.VonMises | dist.SineBivariateVonMises | dist.SineSkewed | dist.ProjectedNormal | dist.Unit
        )
        or not type(leaf).__module__.startswith(("pyro.", "torch."))
        for distribution in distributions
        for leaf in iterate_leaves(distribution)
    )
