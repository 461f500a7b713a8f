"""The sites that only parameterize the priors of other sites."""

import numpy as np
import torch

from workbench.inference.problem import Problem
from workbench.modeling.program import to_tensors
from workbench.utils.typing import Array


def get_hyperparameter_names(problem: Problem) -> list[str]:
    """Return the free sites on which the likelihood does not depend."""

    def find_names() -> list[str]:
        program = problem.program
        with torch.enable_grad():
            leaves = {name: value.requires_grad_() for name, value in to_tensors(program.prior_medians).items()}
            log_joint = program.compute_terms(leaves, to_tensors(program.example_rows.columns)).log_joint
            if not log_joint.requires_grad:
                return []
            gradients = torch.autograd.grad(log_joint.sum(), list(leaves.values()), allow_unused=True)
        pairs = zip(problem.layout.free_sites, gradients, strict=True)
        return [site.name for site, gradient in pairs if gradient is None and site.size]

    return problem.get_or_compute("hyperparameter names", find_names)


def get_hyperparameter_mask(problem: Problem) -> Array:
    """Return True for each unconstrained coordinate of a hyperparameter."""
    names = get_hyperparameter_names(problem)
    return np.concatenate([np.full(site.size, site.name in names) for site in problem.layout.free_sites])
