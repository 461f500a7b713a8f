"""What `svi` and `pyro-svi` share: the choice of initial modes, the fixed particles and the draws from a guide."""

from typing import NamedTuple

import numpy as np
import torch

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.inference.fit import Fit, ReasonCode, Status, VariationalDiagnostics
from workbench.inference.problem import Problem
from workbench.modeling.guides import build_normal_guide
from workbench.modeling.isolation import seed_torch
from workbench.numerics.psis import compute_pareto_k
from workbench.utils.typing import Array

MAX_STARTS = 3  # each at one of the dominant modes
MAX_LOG_MASS_GAP = 5
# A larger density has so many rows that the posterior is nearly normal, and then few particles suffice.
LARGE_ELEMENT_COUNT = 1e5


class GaussianApproximation(NamedTuple):
    loc: Array
    scale_tril: Array
    elbo: float
    iteration_count: int
    is_converged: bool


def is_expensive(density: BatchedDensity) -> bool:
    return density.element_count > LARGE_ELEMENT_COUNT or density.tracer.failure_reason is not None


def sample_particles(particle_count: int, size: int, rng: np.random.Generator) -> Array:
    """Return antithetic Sobol normals with exactly unit covariance, which make the ELBO of a normal posterior exact."""
    engine = torch.quasirandom.SobolEngine(size, scramble=True, seed=int(rng.integers(2**31)))
    normals = torch.special.ndtri(engine.draw(particle_count // 2, dtype=torch.float64).clamp(1e-9, 1 - 1e-9)).numpy()
    normals = np.linalg.solve(np.linalg.cholesky(normals.T @ normals / len(normals)), normals.T).T
    return np.vstack([normals, -normals])


def estimate_averaging_loss(size: int, step_count: float) -> float:
    """Return the expected loss of ELBO, in nats, of a guide that averages `step_count` steps of one particle each.

    Each of the guide's parameters has an error of variance 1 / `step_count`, in units where the curvature is 1.
    """
    return size * (size + 3) / 2 / (2 * step_count)


def sample_guide(
    problem: Problem, density: BatchedDensity, approximation: GaussianApproximation, rng: np.random.Generator
) -> Fit:
    """Return the fit with new draws from Pyro's guide, and with the ELBO and Pareto k that those draws give."""
    distribution = build_normal_guide(problem.program, approximation.loc, approximation.scale_tril).get_posterior()
    with seed_torch(int(rng.integers(2**62))), torch.no_grad():
        draws = distribution.sample((problem.options.draws or (1024 if is_expensive(density) else 4096),))
        log_densities = density.compute_objective(draws.numpy(), Objective.POSTERIOR)
        log_ratios = log_densities - distribution.log_prob(draws).numpy()
    is_converged = approximation.is_converged and np.isfinite(log_ratios).all()
    return Fit(
        Status.CONVERGED if is_converged else Status.NOT_CONVERGED,
        None if is_converged else f"the ELBO had not converged after {approximation.iteration_count} iterations",
        None if is_converged else ReasonCode.ITERATION_LIMIT,
        draws=draws.numpy()[None],
        iteration_count=approximation.iteration_count,
        diagnostics=VariationalDiagnostics(
            elbo=log_ratios.mean(),
            elbo_mcse=log_ratios.std() / np.sqrt(len(log_ratios)),
            pareto_k=compute_pareto_k(log_ratios),
        ),
        draw_statistics={"log_ratio": log_ratios[None]},
    )
