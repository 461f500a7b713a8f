"""The distributions that normalization substitutes for those of a program."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import ExpandedDistribution
from pyro.distributions.zero_inflated import ZeroInflatedDistribution
from torch import Tensor
from torch.distributions import Independent, MixtureSameFamily, constraints

from workbench.distributions import get_bijective_constraint


class ConstantDensity(dist.TorchDistribution):
    """A constant `log_density` on `support`, for a site with the shape of `initial_value`, which `sample` returns."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, support: Any, initial_value: Tensor, event_dim: int, log_density: Tensor | float = 0.0) -> None:
        self.initial_value, self.log_density = initial_value, log_density
        self._support = constraints.independent(support, event_dim - support.event_dim)
        split = initial_value.dim() - event_dim
        super().__init__(initial_value.shape[:split], initial_value.shape[split:], validate_args=False)

    @property
    def support(self) -> Any:
        return self._support

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.initial_value.detach().expand(self.shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.zeros(value.shape[: value.dim() - self.event_dim]) + self.log_density


class CircularUniform(ConstantDensity):
    """The periodic extension of a uniform `prior` to the real line, so that an angle can cross the prior's bounds."""

    def __init__(self, prior: Any) -> None:
        self.prior = prior
        super().__init__(constraints.real, prior.mean, prior.event_dim, prior.log_prob(prior.mean))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.prior.sample(sample_shape)


class SelectedComponent(dist.TorchDistribution):
    """The element of `components`, whose last batch axis is the component's, that `indices` selects in each row."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, components: Any, indices: Tensor) -> None:
        self.components, self.indices = components, indices
        batch_shape = torch.broadcast_shapes(components.batch_shape[:-1], indices.shape)
        super().__init__(batch_shape, components.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.components.support

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        axis, shape = -1 - self.event_dim, self.shape(sample_shape)
        indices = self.indices.reshape(self.indices.shape + (1,) * self.event_dim).expand(shape).unsqueeze(axis)
        return self.components.sample(sample_shape).gather(axis, indices).squeeze(axis)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.select_terms(self.components.log_prob(value.unsqueeze(-1 - self.event_dim)))

    def select_terms(self, terms: Tensor) -> Tensor:
        """Reduce [..., components] `terms` to this distribution's batch shape."""
        if self.indices.dim() < terms.dim():
            return terms.gather(-1, self.indices.expand(terms.shape[:-1]).unsqueeze(-1)).squeeze(-1)
        # The indices are enumerated on an axis of their own, so they select every component in order.
        padding = (1,) * (self.indices.dim() - terms.dim())
        return terms.movedim(-1, 0).reshape(terms.shape[-1], *padding, *terms.shape[:-1])


def split_mixture(distribution: Any) -> tuple[Any, Any] | None:
    """Return the latent's prior and a function from its value to the component, or None for a non-mixture."""
    if isinstance(distribution, ExpandedDistribution):
        distribution = distribution.base_dist
    if isinstance(distribution, ZeroInflatedDistribution):
        has_gate = "gate" in vars(distribution)
        prior = dist.Bernoulli(distribution.gate) if has_gate else dist.Bernoulli(logits=distribution.gate_logits)
        zero = dist.Delta(torch.zeros(()))
        return prior, lambda is_zero: dist.MaskedMixture(is_zero.bool(), distribution.base_dist, zero)
    if isinstance(distribution, MixtureSameFamily):
        logits, components = distribution.mixture_distribution.logits, distribution.component_distribution
    elif isinstance(distribution, dist.MixtureOfDiagNormals):
        logits = distribution.component_logits
        components = dist.Normal(distribution.locs, distribution.coord_scale).to_event(1)
    else:
        return None
    # Expanding the prior over the rows is left to the caller, so that it is normalized once and not for each row.
    logits = logits[tuple(slice(None) if stride else slice(1) for stride in logits.stride()[:-1])]
    return dist.Categorical(logits=logits), lambda indices: SelectedComponent(components, indices)


def split_log_sum(terms: Tensor) -> tuple[Any, Any]:
    """Return the pair of `split_mixture` for a factor that is the logsumexp of [rows, components] `terms`."""
    components = dist.Unit(terms + math.log(terms.shape[-1]), validate_args=False)
    return dist.Categorical(logits=torch.zeros(terms.shape[-1])), lambda indices: SelectedComponent(components, indices)


def get_base_distribution(distribution: Any) -> Any:
    """Remove the wrappers that `.to_event`, `.expand`, `.mask` and normalization add."""
    while True:
        if isinstance(distribution, SelectedComponent):
            distribution = distribution.components
        elif isinstance(distribution, Independent | ExpandedDistribution | dist.MaskedDistribution | Wrapper):
            distribution = distribution.base_dist
        else:
            return distribution


class Wrapper(dist.TorchDistribution):
    """`base_dist`, whose support is declared by an equivalent constraint that has a bijection."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, base_dist: Any) -> None:
        self.base_dist = base_dist
        super().__init__(base_dist.batch_shape, base_dist.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return get_bijective_constraint(self.base_dist.support)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base_dist.log_prob(value)
