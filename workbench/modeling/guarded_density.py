"""Log densities that are −inf outside the support, and whose gradient ignores those values and the masked ones.

Outside a support torch raises if validation is on, and otherwise may return a wrong finite value. Selecting the right
result afterwards still leaves NaN in the gradient, so the value is replaced before the density is computed as well.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import ExpandedDistribution
from pyro.distributions.util import sum_rightmost
from torch import Tensor
from torch.distributions import (
    Beta,
    ComposeTransform,
    Gamma,
    Independent,
    MixtureSameFamily,
    TransformedDistribution,
    constraints,
)

from workbench.modeling.layout import get_base_constraint
from workbench.modeling.site_distributions import SelectedComponent, Wrapper, get_base_distribution

type LogDensity = Callable[[Any, Tensor], Tensor]


class GuardedDistribution(Wrapper):
    """`base_dist` under the torch modes of `enter_modes`. `mask` is false for the elements that are not observed."""

    def __init__(
        self, base_dist: Any, enter_modes: Callable[[], AbstractContextManager], mask: Any, is_observed: bool
    ) -> None:
        super().__init__(base_dist)
        self.enter_modes, self.is_observed = enter_modes, is_observed
        self.observed_mask = mask if isinstance(mask, Tensor) else None

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with self.enter_modes():
            return self.base_dist.sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        with self.enter_modes():
            if not self.is_observed:
                return self.base_dist.log_prob(value)
            return _compute_guarded(self.base_dist, value, self.observed_mask, lambda leaf, safe: leaf.log_prob(safe))


def requires_guard(distribution: Any) -> bool:
    """Return whether an observed value can lie outside the support of one component only.

    The support of a discrete family is validated once against the data instead.
    """
    if isinstance(distribution := get_base_distribution(distribution), dist.MaskedMixture | dist.Delta):
        return True
    return any(
        not getattr(_get_constraint(leaf), "is_discrete", True) and _list_bounds(leaf) != [None, None]
        for leaf in iterate_leaves(distribution)
    )


def check_support(distribution: Any, value: Tensor, mask: Any) -> Tensor:
    """Return whether each batch element of `value` lies in the support, or is masked."""

    def compute_zeros(leaf: Any, safe_value: Tensor) -> Tensor:
        shape = safe_value.shape[: safe_value.dim() - len(leaf.event_shape)]
        return torch.zeros(torch.broadcast_shapes(shape, leaf.batch_shape))

    is_valid = _compute_guarded(distribution, value, None, compute_zeros) > -math.inf
    return is_valid if mask is None else is_valid | ~torch.as_tensor(mask)


def iterate_leaves(distribution: Any) -> Iterator[Any]:
    """Yield the distributions whose supports restrict that of `distribution`."""
    distribution = get_base_distribution(distribution)
    if isinstance(distribution, dist.MaskedMixture):
        yield from iterate_leaves(distribution.component0)
        yield from iterate_leaves(distribution.component1)
    elif isinstance(distribution, MixtureSameFamily):
        yield from iterate_leaves(distribution.component_distribution)
    else:
        yield distribution
        if _is_generic_transformation(distribution):
            yield from iterate_leaves(distribution.base_dist)


def iterate_discontinuities(distribution: Any) -> Iterator[Tensor]:
    """Yield tensors that determine the values at which a continuous density can jump to 0."""
    for leaf in iterate_leaves(distribution):
        if isinstance(leaf, dist.Delta):
            yield leaf.v
        elif not getattr(_get_constraint(leaf), "is_discrete", True):
            yield from (bound for bound in _list_bounds(leaf) if isinstance(bound, Tensor))
        if _is_generic_transformation(leaf):
            base = get_base_distribution(leaf.base_dist)
            if isinstance(base, dist.Exponential | dist.HalfNormal | dist.HalfCauchy | dist.Uniform | dist.Pareto):
                bounds = (torch.zeros(leaf.base_dist.shape()) + b for b in _list_bounds(base) if b is not None)
                yield from map(ComposeTransform(leaf.transforms), bounds)


def _compute_guarded(distribution: Any, value: Tensor, mask: Tensor | None, compute_leaf: LogDensity) -> Tensor:
    """Return the log density, which is finite but arbitrary where `mask`, of batch shape, is false."""

    def compute_base(base: Any, base_mask: Tensor | None) -> Tensor:
        return _compute_guarded(base, value, base_mask, compute_leaf)

    def compute_components(components: Any) -> Tensor:
        padded_value = value.unsqueeze(-1 - len(components.event_shape))
        return _compute_guarded(components, padded_value, _pad_mask(mask, 1), compute_leaf)

    match distribution:
        case Wrapper():
            return compute_base(distribution.base_dist, mask)
        case ExpandedDistribution():
            terms = compute_base(distribution.base_dist, mask)
            return terms.expand(torch.broadcast_shapes(terms.shape, distribution.batch_shape))
        case Independent(reinterpreted_batch_ndims=dim_count):
            return sum_rightmost(compute_base(distribution.base_dist, _pad_mask(mask, dim_count)), dim_count)
        case dist.MaskedDistribution():
            own_mask = torch.as_tensor(distribution._mask)
            return torch.where(own_mask, compute_base(distribution.base_dist, _intersect(mask, own_mask)), 0.0)
        case SelectedComponent():
            return distribution.select_terms(compute_components(distribution.components))
        case MixtureSameFamily():
            terms = compute_components(distribution.component_distribution) + distribution.mixture_distribution.logits
            return terms.logsumexp(-1)
        case dist.MaskedMixture(component0=first, component1=second):
            branches = []
            for component, other in ((second, first), (first, second)):
                # At a point mass on its bound, a Gamma or Beta density can be infinite, but its probability is 0.
                if isinstance(other, dist.Delta) and isinstance(component, Gamma | Beta):
                    is_valid = value != other.v
                    branches.append(
                        torch.where(is_valid, compute_base(component, _intersect(mask, is_valid)), -math.inf)
                    )
                else:
                    branches.append(compute_base(component, mask))
            return torch.where(distribution.mask, branches[0], branches[1])
    is_valid, safe_value = _restrict_value(distribution, value)
    if safe_value is not None and (is_kept := _intersect(mask, is_valid)) is not None:
        value = torch.where(_pad_mask(is_kept, len(distribution.event_shape)), value, safe_value.to(value.dtype))
    log_density = compute_leaf(distribution, value)
    return log_density if is_valid is None else torch.where(is_valid, log_density, -math.inf)


def _restrict_value(leaf: Any, value: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """Return whether `value` is in the support (None if it always is), and a value that is (None if none is known)."""
    if isinstance(leaf, dist.Delta):
        return sum_rightmost(value != leaf.v, leaf.event_dim) == 0, leaf.v
    if _is_generic_transformation(leaf):
        # Its `support` is the codomain of the last transform, which ignores the bounds of the base distribution.
        transform, base = ComposeTransform(leaf.transforms), get_base_distribution(leaf.base_dist)
        is_valid, safe_value = _restrict_value(base, base_value := transform.inv(value))
        if is_valid is not None and safe_value is not None:
            is_invalid = sum_rightmost(~is_valid, len(leaf.event_shape) - len(base.event_shape)) > 0
            return ~is_invalid, transform(safe_value.expand(base_value.shape))
    if (constraint := _get_constraint(leaf)) is None:
        return None, None
    match _list_bounds(leaf):
        case [None, None] if constraint is constraints.real:
            return None, torch.zeros(())
        case [None, None]:
            safe_value = torch.zeros(()) if constraint is constraints.boolean else None
        case [None, upper]:
            safe_value = torch.as_tensor(upper - 1)
        case [lower, None]:
            safe_value = torch.as_tensor(lower + 1)
        case [lower, upper]:
            safe_value = torch.as_tensor(lower if constraint.is_discrete else (lower + upper) / 2)
    return leaf.support.check(value), safe_value


def _is_generic_transformation(distribution: Any) -> bool:
    return type(distribution) in (TransformedDistribution, dist.TransformedDistribution)


def _get_constraint(leaf: Any) -> Any:
    """Return the elementwise constraint of the support, or None if the distribution declares none."""
    try:
        constraint = get_base_constraint(leaf.support)
    except NotImplementedError:
        return None
    return None if constraints.is_dependent(constraint) else constraint


def _list_bounds(leaf: Any) -> list[Any]:
    return [getattr(_get_constraint(leaf), name, None) for name in ("lower_bound", "upper_bound")]


def _pad_mask(mask: Any, dim_count: int) -> Any:
    return None if mask is None else mask.reshape(mask.shape + (1,) * dim_count)


def _intersect(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first & second
