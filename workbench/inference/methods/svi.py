"""`svi`: Pyro's full-rank Gaussian guide, fitted by maximizing the ELBO.

The ELBO is averaged over a fixed set of quasi-random particles. That makes it a smooth, deterministic function, on
which L-BFGS converges. Stochastic gradient steps would only fluctuate around the maximum.
"""

from functools import partial

import numpy as np
from scipy.optimize import minimize

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.inference.context import OptimizationContext
from workbench.inference.fit import Fit
from workbench.inference.posterior.density_selection import fit_with_verified_density
from workbench.inference.posterior.laplace import Mode
from workbench.inference.posterior.modes import PosteriorModes, find_modes, get_modes, select_dominant_modes
from workbench.inference.posterior.normal_guide import (
    MAX_LOG_MASS_GAP,
    MAX_STARTS,
    GaussianApproximation,
    is_expensive,
    sample_guide,
    sample_particles,
)
from workbench.inference.problem import Problem
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array

MAX_ITERATIONS = 500
NONFINITE_LOSS = 1e10


def fit_problem(problem: Problem) -> Fit:
    search_modes = _find_initial_mode if problem.initial_parameters else get_modes
    return fit_with_verified_density(problem, search_modes, partial(_fit_guide, problem))


def _find_initial_mode(context: OptimizationContext) -> PosteriorModes:
    return find_modes(context, context.compute_initial_vector()[None])


def _fit_guide(problem: Problem, density: BatchedDensity, posterior_modes: PosteriorModes) -> Fit:
    rng, size = problem.create_rng(RandomStream.SVI), problem.layout.size
    particles = sample_particles(max(32 if is_expensive(density) else 256, 1 << (3 * size).bit_length()), size, rng)
    modes = select_dominant_modes(posterior_modes.modes[:MAX_STARTS], MAX_LOG_MASS_GAP)
    best = max((_maximize_elbo(density, mode, particles) for mode in modes), key=lambda result: result.elbo)
    return sample_guide(problem, density, best, rng)


def _maximize_elbo(density: BatchedDensity, mode: Mode, particles: Array) -> GaussianApproximation:
    """Run L-BFGS from the Laplace approximation of `mode`, in the coordinates where that is a standard normal.

    The variational parameters are the mean, the log diagonal of the Cholesky factor and its strict lower triangle.
    """
    size, laplace_factor = len(mode.vector), mode.cholesky_factor
    mode_log_density = mode.log_mass - np.log(np.diag(laplace_factor)).sum()  # offsets the loss, so ftol is in nats
    lower_indices, log_scale_slice = np.tril_indices(size, -1), slice(size, 2 * size)

    def unpack_parameters(packed: Array) -> tuple[Array, Array]:
        factor = np.diag(np.exp(packed[log_scale_slice]))
        factor[lower_indices] = packed[2 * size :]
        return packed[:size], factor

    def compute_loss(packed: Array) -> tuple[float, Array]:
        mean, factor = unpack_parameters(packed)
        vectors = mode.vector + (mean + particles @ factor.T) @ laplace_factor.T
        log_densities, gradients = density.compute_gradient(vectors, Objective.POSTERIOR)
        if not np.isfinite(log_densities.sum() + gradients.sum()):
            return NONFINITE_LOSS, np.zeros_like(packed)
        gradients = gradients @ laplace_factor
        factor_gradient = gradients.T @ particles / len(particles)
        log_scale_gradient = factor_gradient.diagonal() * factor.diagonal() + 1
        elbo_gradient = np.concatenate([gradients.mean(0), log_scale_gradient, factor_gradient[lower_indices]])
        return mode_log_density - log_densities.mean() - packed[log_scale_slice].sum(), -elbo_gradient

    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-7 / size, "gtol": 1e-4, "maxcor": 20}
    result = minimize(compute_loss, np.zeros(size * (size + 3) // 2), jac=True, method="L-BFGS-B", options=options)
    mean, factor = unpack_parameters(result.x)
    return GaussianApproximation(
        loc=mode.vector + laplace_factor @ mean,
        scale_tril=laplace_factor @ factor,
        elbo=mode.log_mass - result.fun + size / 2 * (1 + np.log(2 * np.pi)),
        iteration_count=result.nit,
        is_converged=result.fun < NONFINITE_LOSS and np.square(result.jac).sum() < 1e-2,
    )
