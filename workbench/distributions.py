"""Conjugate priors that Pyro lacks, for model files to import, with their bijections to unconstrained space."""

import math
from collections.abc import Sequence
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to


def cholesky(matrices: Tensor) -> Tensor:
    """Return the Cholesky factors. A singular matrix gives a NaN log density, where torch's function would raise."""
    return torch.linalg.cholesky_ex(matrices).L


class _CovarianceConstraint(type(constraints.positive_definite)):  # type: ignore[misc]
    def __repr__(self) -> str:
        return "the symmetric positive definite matrices"


class _CovarianceTransform(Transform):
    """Σ = LLᵀ, where row i of L is exp(uᵢ) times row i of a unit lower triangular matrix.

    Rescaling a column of the data therefore only shifts its uᵢ.
    """

    domain, codomain, bijective = constraints.real_vector, _CovarianceConstraint(), True

    def _call(self, vector: Tensor) -> Tensor:
        factor = self.compute_factor(vector)
        return factor @ factor.mT

    def _inverse(self, covariance: Tensor) -> Tensor:
        return self.invert_factor(cholesky(covariance))

    def compute_factor(self, vector: Tensor) -> Tensor:
        size = self.forward_shape(vector.shape)[-1]
        row, column = torch.arange(size)[:, None], torch.arange(size)
        triangle = vector[..., torch.where(column < row, size + row * (row - 1) // 2 + column, 0)]
        return vector[..., :size, None].exp() * torch.where(column < row, triangle, (column == row).double())

    def invert_factor(self, factor: Tensor) -> Tensor:
        scales = factor.diagonal(0, -2, -1)
        rows, columns = torch.tril_indices(factor.shape[-1], factor.shape[-1], -1)
        return torch.cat([scales.log(), (factor / scales[..., None])[..., rows, columns]], -1)

    def log_abs_det_jacobian(self, vector: Tensor, covariance: Tensor) -> Tensor:
        size = covariance.shape[-1]
        return size * math.log(2) + (size + 1) * vector[..., :size].sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        return (*shape[:-1], *[math.isqrt(2 * shape[-1])] * 2)

    def inverse_shape(self, shape: Any) -> Any:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)


class InverseWishart(dist.TorchDistribution):
    """The inverse Wishart distribution with a [..., d, d] `scale` and `dof` > d − 1 degrees of freedom."""

    support = _CovarianceTransform.codomain

    def __init__(self, dof: Tensor, scale: Tensor) -> None:
        self.dof, self.scale = dof, scale
        super().__init__(torch.Size(dist.util.broadcast_shape(dof.shape, scale.shape[:-2])), scale.shape[-2:])

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"dof": constraints.greater_than(self.scale.shape[-1] - 1), "scale": constraints.positive_definite}

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Sample by the Bartlett decomposition."""
        shape = self.shape(sample_shape)
        chi_squares = dist.Chi2((self.dof[..., None] - torch.arange(shape[-1])).expand(shape[:-1])).sample()
        bartlett_factor = torch.randn(shape).tril(-1) + torch.diag_embed(chi_squares.sqrt())
        factor = torch.linalg.solve_triangular(bartlett_factor, torch.linalg.cholesky(self.scale).mT, upper=False)
        return factor.mT @ factor

    def log_prob(self, value: Tensor) -> Tensor:
        size, factor, scale_factor = value.shape[-1], cholesky(value), cholesky(self.scale)
        half_log_det, half_log_det_scale = (
            matrix.diagonal(0, -2, -1).log().sum(-1) for matrix in (factor, scale_factor)
        )
        trace = torch.linalg.solve_triangular(factor, scale_factor, upper=False).square().sum((-2, -1))
        constant = self.dof * (half_log_det_scale - size / 2 * math.log(2)) - torch.mvlgamma(self.dof / 2, size)
        return constant - (self.dof + size + 1) * half_log_det - trace / 2


class _PaddedSimplexConstraint(constraints.Constraint):
    """[items, max(levels)]: each item's probabilities sum to 1, and are 0 beyond its own number of levels."""

    event_dim, is_simplex = 2, True

    def __init__(self, levels: Sequence[int]) -> None:
        self.level_mask = torch.tensor([[level < count for level in range(max(levels))] for count in levels])
        self.levels = levels

    def check(self, value: Tensor) -> Tensor:
        return (constraints.simplex.check(value) & (self.level_mask | (value == 0)).all(-1)).all(-1)


class _PaddedSimplexTransform(Transform):
    """From each item's log odds against its first level to its probabilities."""

    domain, bijective = constraints.real_vector, True

    def __init__(self, codomain: _PaddedSimplexConstraint) -> None:
        super().__init__()
        self.codomain, self.level_mask = codomain, codomain.level_mask
        self.free_mask = self.level_mask & (torch.arange(self.level_mask.shape[1]) > 0)
        self.size = sum(codomain.levels) - len(codomain.levels)

    def _call(self, vector: Tensor) -> Tensor:
        indices = (self.free_mask.flatten().cumsum(0) - 1).reshape(self.level_mask.shape)
        return torch.where(self.free_mask, vector[..., indices], self.level_mask.double().log()).softmax(-1)

    def _inverse(self, probs: Tensor) -> Tensor:
        log_probs = probs.clamp_min(1e-13).log()
        return (log_probs - log_probs[..., :1])[..., self.free_mask]

    def log_abs_det_jacobian(self, vector: Tensor, probs: Tensor) -> Tensor:
        return torch.where(self.level_mask, probs, 1).log().sum((-2, -1))

    def forward_shape(self, shape: Any) -> Any:
        return (*shape[:-1], *self.level_mask.shape)

    def inverse_shape(self, shape: Any) -> Any:
        return (*shape[:-2], self.size)


class ItemDirichlet(dist.TorchDistribution):
    """A symmetric Dirichlet for each of several items, which may have different numbers of `levels`."""

    arg_constraints = {"concentration": constraints.positive}  # noqa: RUF012

    def __init__(self, concentration: Tensor, levels: Sequence[int]) -> None:
        self.concentration, self._support = concentration, _PaddedSimplexConstraint(levels)
        super().__init__(concentration.shape, self._support.level_mask.shape)

    @property
    def support(self) -> _PaddedSimplexConstraint:
        return self._support

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        concentrations = self.concentration[..., None, None].expand(self.shape(sample_shape))
        gammas = dist.Gamma(concentrations, 1.0).sample() * self.support.level_mask
        return gammas / gammas.sum(-1, keepdim=True)

    def log_prob(self, value: Tensor) -> Tensor:
        alpha, level_counts = self.concentration[..., None], self.support.level_mask.sum(-1)
        kernel = torch.xlogy(alpha[..., None] - 1, torch.where(self.support.level_mask, value, 1)).sum(-1)
        return (kernel + torch.lgamma(level_counts * alpha) - level_counts * torch.lgamma(alpha)).sum(-1)


class Uncentre(Transform):
    """From the coefficients of a regression on the centered predictors x − `origin` to those of one on x.

    It maps (α, slopes) to (α − slopes · origin, slopes), so its Jacobian determinant is 1.
    """

    domain, codomain, bijective = constraints.real_vector, constraints.real_vector, True

    def __init__(self, origin: Tensor) -> None:
        super().__init__()
        self.origin = origin

    def _call(self, coefficients: Tensor, sign: int = -1) -> Tensor:
        intercept, slopes = coefficients[..., :1], coefficients[..., 1:]
        return torch.cat([intercept + sign * (slopes * self.origin).sum(-1, keepdim=True), slopes], -1)

    def _inverse(self, coefficients: Tensor) -> Tensor:
        return self._call(coefficients, sign=1)

    def log_abs_det_jacobian(self, centered_coefficients: Tensor, coefficients: Tensor) -> Tensor:
        return torch.zeros(coefficients.shape[:-1])


class _CholeskyConstraint(type(constraints.lower_cholesky)):  # type: ignore[misc]
    def __repr__(self) -> str:
        return "the lower triangular matrices with a positive diagonal"


class _CholeskyTransform(_CovarianceTransform):
    """The factor L of `_CovarianceTransform`."""

    codomain = _CholeskyConstraint()

    def _call(self, vector: Tensor) -> Tensor:
        return self.compute_factor(vector)

    def _inverse(self, factor: Tensor) -> Tensor:
        return self.invert_factor(factor)

    def log_abs_det_jacobian(self, vector: Tensor, factor: Tensor) -> Tensor:
        return (vector[..., : factor.shape[-1]] * torch.arange(1, factor.shape[-1] + 1)).sum(-1)


def get_bijective_constraint(constraint: Any) -> Any:
    """Return a constraint with the same values that `biject_to` accepts."""
    if isinstance(constraint, constraints.MixtureSameFamilyConstraint):
        return constraints.real if constraint.base_constraint is constraints.real else constraint
    if constraint is constraints.positive_definite:
        return _CovarianceTransform.codomain
    if constraint is constraints.lower_cholesky or constraint is dist.constraints.softplus_lower_cholesky:
        return _CholeskyTransform.codomain
    return constraint


for _registry in (biject_to, transform_to):
    _registry.register(_CovarianceConstraint, lambda _: _CovarianceTransform())
    _registry.register(_CholeskyConstraint, lambda _: _CholeskyTransform())
    _registry.register(_PaddedSimplexConstraint, _PaddedSimplexTransform)
