"""The structure of a program: its parameter sites, its latent, and their positions in flat vectors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.distributions import biject_to, constraints

from workbench.errors import OptionError
from workbench.numerics.circular import Circle
from workbench.utils.packing import Packing
from workbench.utils.text import format_count, format_list
from workbench.utils.typing import Array, Arrays

SIMPLEX_TOLERANCE = 0.0101  # accepts thirds typed as 0.33


@dataclass(frozen=True)
class ProgramForm:
    """The differences between a program and the normal form that cannot be seen at a single site."""

    row_plate_name: str | None = None  # None while it is unknown
    unplated_site_names: tuple[str, ...] = ()  # observed for each row, in a program without a plate over rows
    # A program without an explicit latent gets one before this site: that of its mixture, that of the logsumexp of
    # which it is a factor, or one with a single value.
    implicit_latents: Mapping[str, Literal["mixture", "logsumexp", "constant"]] = field(default_factory=dict)
    # poutine.reparam applies only to these, whose priors depend on other sites. Elsewhere it would only rename a site.
    hierarchical_site_names: tuple[str, ...] = ()
    circular_site_names: tuple[str, ...] = ()  # angles whose bounded support is extended periodically
    has_low_precision: bool = False
    has_zero_densities: bool = False  # a component may give a row the log density −inf


class Angle(NamedTuple):
    circle: Circle
    has_periodic_prior: bool  # if not, angles a period apart have the same likelihood but different posterior densities


@dataclass(frozen=True, eq=False)
class Site:
    """A parameter: a continuous sample site outside the plate over rows, or a pyro.param."""

    name: str
    shape: tuple[int, ...]
    support: constraints.Constraint
    domain: Literal["real", "bounded", "other"]
    is_simplex: bool
    unconstrained_shape: tuple[int, ...]
    prior_median: Array  # approximate, and always inside the support
    prior_scale: Array  # the approximate interquartile range of each element
    prior_covariance_root: Array | None  # None unless the domain is "real" and the prior is proper
    has_prior: bool  # False for a pyro.param, whose `prior_median` is its initial value
    is_shared: bool  # its first axis is a plate "distinct_..." of size 1, which stands for all the components

    @property
    def size(self) -> int:
        """The number of unconstrained coordinates."""
        return math.prod(self.unconstrained_shape)

    @property
    def is_probability_vector(self) -> bool:
        return self.is_simplex and len(self.shape) == 1

    def sample_perturbed_value(self, rng: np.random.Generator, scale: float) -> Array:
        """Add normal noise to the prior median in unconstrained space, which removes accidental symmetries."""
        noise, transform = scale * rng.normal(size=self.size), biject_to(self.support)
        if self.prior_covariance_root is not None:
            noise = self.prior_covariance_root @ noise / 4
        offset = torch.from_numpy(noise).reshape(self.unconstrained_shape)
        return transform(transform.inv(torch.tensor(self.prior_median)) + offset).numpy()

    def compute_boundary_distance(self, value: Array) -> Array:
        """Return each element's distance from its nearest bound, relative to the prior median's and at most 1."""
        constraint, distance = get_base_constraint(self.support), np.ones(self.shape)
        bounds = [getattr(constraint, name) for name in ("lower_bound", "upper_bound") if hasattr(constraint, name)]
        for bound in map(np.asarray, [0.0] if self.is_simplex else bounds):
            unit = np.broadcast_to(self.prior_median - bound, self.shape)
            distance = np.minimum(distance, np.divide(value - bound, unit, out=np.ones(self.shape), where=unit != 0))
        return distance

    def validate_value(self, raw_value: Any, option: str) -> Array:
        """Return `raw_value` in the site's shape. Raise `OptionError` if its size or any element is invalid."""
        value, size = np.array(raw_value, dtype=np.float64).ravel(), math.prod(self.shape)
        may_be_repeated = self.shape[:1] == (1,) and value.size > size and value.size % size == 0
        if may_be_repeated and (value.reshape(-1, size) == value[:size]).all():
            value = value[:size]  # a shared parameter, given once for each component
        if value.size != size:
            raise OptionError(option, f"{self.name} needs {format_count(size, 'value')}, not {value.size}.")
        value = value.reshape(self.shape)
        if self.is_simplex and np.abs(value.sum(-1) - 1).max() <= SIMPLEX_TOLERANCE:
            value = value / value.sum(-1, keepdims=True)
        if not (np.isfinite(value).all() and self.support.check(torch.from_numpy(value)).all()):
            rule = "be 0 or more and sum to 1" if self.is_simplex else f"lie in {describe_support(self.support)}"
            elements = ",".join(f"{element:g}" for element in value.flat)
            raise OptionError(option, f"{self.name}={elements}: the values must {rule}.")
        return value


@dataclass(frozen=True, eq=False)
class Layout:
    sites: Mapping[str, Site]  # free and fixed, in program order
    fixed: Arrays
    derived_shapes: Mapping[str, tuple[int, ...]]  # of the deterministic sites outside the plate over rows
    observed_site_names: tuple[str, ...]
    row_factor_names: tuple[str, ...]  # the factors among those
    prior_factor_names: tuple[str, ...]  # the factors and observed sites outside the plate over rows
    latent_site_name: str
    row_plate_name: str
    row_dim: int
    max_plate_nesting: int
    component_count: int
    form: ProgramForm
    has_masks: bool  # on an observed site or inside its distribution
    has_row_weights: bool  # poutine.scale or poutine.mask may give a row a weight other than 1
    angles: Mapping[str, Angle] = field(default_factory=dict)

    @property
    def has_regularizing_prior(self) -> bool:
        """False if every free site is a pyro.param, or a scale is, since components can then still collapse."""
        domains = [site.domain for site in self.free_sites if not site.has_prior]
        return len(domains) < len(self.free_sites) and "other" not in domains

    @property
    def missing_prior_reason(self) -> str | None:
        """Why the program has no posterior distribution, if a free site is a pyro.param."""
        if not (names := [site.name for site in self.free_sites if not site.has_prior]):
            return None
        return (
            f"pyro.param gives {format_list(names, 'and')} no prior, so there is no posterior; "
            "use pyro.sample with a prior, or --fix"
        )

    @cached_property
    def weights_site_name(self) -> str | None:
        """The site of the mixing weights, if any: the first simplex with one element for each component."""
        shape = (self.component_count,)
        return next((site.name for site in self.sites.values() if site.is_simplex and site.shape == shape), None)

    @cached_property
    def free_sites(self) -> list[Site]:
        return [site for site in self.sites.values() if site.name not in self.fixed]

    @cached_property
    def slices(self) -> dict[str, slice]:
        """The position of each free site in the unconstrained vector."""
        return Packing({site.name: site.unconstrained_shape for site in self.free_sites}).slices

    @cached_property
    def size(self) -> int:
        """The length of the unconstrained vector."""
        return sum(site.size for site in self.free_sites)

    @property
    def constrained_mask(self) -> Array:
        """True for each unconstrained coordinate whose site is not real-valued, so that its transform is nonlinear."""
        return np.concatenate([np.full(site.size, site.domain != "real") for site in self.free_sites])

    @cached_property
    def reported_names(self) -> list[str]:
        """The order of results: the weights, the locations, the other sites, then the deterministic sites."""
        sites = sorted(self.sites.values(), key=lambda site: (not site.is_probability_vector, site.domain != "real"))
        return [site.name for site in sites] + list(self.derived_shapes)

    @cached_property
    def packing(self) -> Packing:
        """The constrained values of the free sites as one vector."""
        return Packing({site.name: site.shape for site in self.free_sites})

    @cached_property
    def reported_packing(self) -> Packing:
        """The values of all free, fixed and deterministic sites as one vector."""
        shapes = {name: site.shape for name, site in self.sites.items()} | dict(self.derived_shapes)
        return Packing({name: shapes[name] for name in self.reported_names})

    def validate_values(self, values: Mapping[str, Any], option: str) -> dict[str, Array]:
        """Return the values of `option`, such as "init" or "fix", in their sites' shapes, or raise `OptionError`."""
        for name in values:
            if name not in self.sites:
                raise OptionError(option, f"{name}: the model's parameters are {', '.join(self.sites)}.")
        return {name: self.sites[name].validate_value(value, option) for name, value in values.items()}

    def repeat_shared_parameters(self, parameters: Arrays, axis: int = 0) -> dict[str, Array]:
        """Repeat each shared parameter, whose component `axis` has length 1, once for each component."""
        shared_names = {name for name, site in self.sites.items() if site.is_shared}
        return {
            name: np.repeat(value, self.component_count, axis) if name in shared_names else value
            for name, value in parameters.items()
        }

    def wrap_angles(self, parameters: Arrays, has_prior: bool) -> dict[str, Array]:
        """Move each angle into its interval, unless the objective `has_prior` and that would change its value."""
        angles = {name: angle for name, angle in self.angles.items() if angle.has_periodic_prior or not has_prior}
        return {
            name: angles[name].circle.wrap(value) if name in angles else value for name, value in parameters.items()
        }

    def unwrap_angles(self, values: Arrays, centers: Arrays) -> dict[str, Array]:
        """Move each angle to within half a period of its value in `centers`, so that the two can be subtracted."""
        return {
            name: self.angles[name].circle.unwrap(value, centers[name]) if name in self.angles else value
            for name, value in values.items()
        }

    def center_angle_draws(self, draws: Arrays) -> dict[str, Array]:
        """Unwrap each angle's [draws, ...] around their circular mean, so that their moments and quantiles apply."""
        return {
            name: self.angles[name].circle.center_draws(value) if name in self.angles else value
            for name, value in draws.items()
        }


def get_base_constraint(support: Any) -> Any:
    """Return `support` without the wrappers that `to_event` adds."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def describe_support(support: Any) -> str:
    """Return a noun phrase such as "the range 0 to 1"."""
    constraint = get_base_constraint(support)
    lower, upper = (torch.as_tensor(getattr(constraint, name, math.nan)) for name in ("lower_bound", "upper_bound"))
    if lower.isnan().all():
        return "the finite numbers" if constraint is constraints.real else str(constraint)
    if upper.isnan().all():
        return f"the range above {lower.min():g}"
    return f"the range {lower.min():g} to {upper.max():g}"
