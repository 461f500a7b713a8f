"""Batched torch computations on a program's terms. Each is recorded once for a shape and then replayed.

A kernel takes a `RowBlock`, the objective, vectors of shape [batch, size] and any further batched inputs. It returns
a tuple of tensors with a leading batch axis.
"""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.catalog.methods import Target
from workbench.modeling.latent_structure import LatentStructure


class Objective(Enum):
    LIKELIHOOD = "mle"
    MAP = "map"  # log likelihood + log prior
    POSTERIOR = "posterior"  # the same + log Jacobian: the log density of the unconstrained vector

    @classmethod
    def from_target(cls, target: Target) -> Objective:
        return {Target.MAP: cls.MAP, Target.POSTERIOR: cls.POSTERIOR}.get(target, cls.LIKELIHOOD)


class BatchTerms(NamedTuple):
    log_joint: Tensor  # [batch, components, rows that the program ran on]
    log_prior: Tensor  # [batch]
    log_jacobian: Tensor  # [batch]
    site_values: Tensor  # [batch, reported values]


class RowBlock(NamedTuple):
    """The program on one block of rows."""

    compute_terms: Callable[[Tensor], BatchTerms]
    latent_structure: LatentStructure
    counts: Tensor  # [rows], or [batch, rows] for several data sets; 0 on padding
    prior_weight: Tensor  # 1 in the first block and 0 in the others, so that the prior is counted once
    coefficients: Tensor | None  # [basis rows, rows], if the program runs on the basis rows of a decomposition
    has_zero_densities: bool

    def expand_log_joint(self, log_joint: Tensor) -> Tensor:
        return log_joint if self.coefficients is None else log_joint @ self.coefficients

    def omit_zero_densities(self, log_joint: Tensor) -> Tensor:
        """Replace −inf by 0, so that Q ignores any responsibility of a component for a row outside its support."""
        return torch.where(log_joint == -torch.inf, 0.0, log_joint) if self.has_zero_densities else log_joint

    def sum_rows(self, row_values: Tensor) -> Tensor:
        """Sum [batch, rows] over the rows, weighted by their counts."""
        return row_values @ self.counts if self.counts.dim() == 1 else (row_values * self.counts).sum(-1)

    def compute_prior_term(self, terms: BatchTerms, objective: Objective) -> Tensor:
        if objective is Objective.LIKELIHOOD:
            return torch.zeros(len(terms.log_joint))
        log_prior = terms.log_prior if objective is Objective.MAP else terms.log_prior + terms.log_jacobian
        return self.prior_weight * log_prior


Kernel = Callable[..., tuple[Tensor, ...]]


def compute_objective(
    block: RowBlock, objective: Objective, vectors: Tensor, responsibilities: Tensor | None = None
) -> tuple[Tensor]:
    """Return the objective or, given [batch, components, rows] responsibilities, EM's Q."""
    terms = block.compute_terms(vectors)
    log_joint = block.expand_log_joint(terms.log_joint)
    if responsibilities is None:
        row_values = block.latent_structure.marginalize_latent(log_joint).log_likelihoods
    else:
        row_values = (block.omit_zero_densities(log_joint) * responsibilities).sum(1)
    return (block.sum_rows(row_values) + block.compute_prior_term(terms, objective),)


def compute_gradient(
    block: RowBlock, objective: Objective, vectors: Tensor, responsibilities: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the value and the gradient of `compute_objective`.

    By Fisher's identity the objective's gradient is that of Q at the posterior responsibilities, so autograd never
    passes through the sum over the latent.
    """
    vectors = vectors.detach().requires_grad_()
    terms = block.compute_terms(vectors)
    prior_term = block.compute_prior_term(terms, objective)
    log_joint, counts = block.expand_log_joint(terms.log_joint.detach()), block.counts.unsqueeze(-2)
    if responsibilities is None:
        log_likelihoods, weights = block.latent_structure.marginalize_latent(log_joint, counts)
        value = block.sum_rows(log_likelihoods)
    else:
        weights = responsibilities * counts
        value = (block.omit_zero_densities(log_joint) * weights).sum((1, 2))
    if block.coefficients is not None:
        weights = weights @ block.coefficients.T
    expected_log_joint = (block.omit_zero_densities(terms.log_joint) * weights).sum()
    (gradient,) = torch.autograd.grad(expected_log_joint + prior_term.sum(), vectors)
    return value + prior_term.detach(), gradient


def compute_hessian_products(
    block: RowBlock, objective: Objective, vectors: Tensor, directions: Tensor, responsibilities: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Return the exact products of the Hessian of `compute_objective` with [batch, size] directions."""
    vectors = vectors.detach().requires_grad_()
    (values,) = compute_objective(block, objective, vectors, responsibilities)
    (gradient,) = torch.autograd.grad(values.sum(), vectors, create_graph=True)
    return torch.autograd.grad((gradient * directions).sum(), vectors)


def compute_log_joint(block: RowBlock, objective: Objective, vectors: Tensor) -> tuple[Tensor]:
    return (block.expand_log_joint(block.compute_terms(vectors).log_joint),)


def compute_site_values(block: RowBlock, objective: Objective, vectors: Tensor) -> tuple[Tensor]:
    return (block.compute_terms(vectors).site_values,)


def compute_log_prior(block: RowBlock, objective: Objective, vectors: Tensor) -> tuple[Tensor]:
    return (block.compute_terms(vectors).log_prior,)
