"""The Laplace approximation of the posterior at one mode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.inference.gradient_optimizer import GradientOptimizer
from workbench.numerics.active_set import OptimizationResult
from workbench.utils.typing import Array

MAX_LOG_DENSITY_DROP = 1.5  # nats at one standard deviation from a mode, where a normal density drops by 0.5
MAX_AXIS_HALVINGS = 16


@dataclass(frozen=True, eq=False)
class Mode:
    vector: Array
    covariance_root: Array  # [size, size]
    log_mass: float  # up to a constant that all modes share

    @property
    def cholesky_factor(self) -> Array:
        """The lower triangular root of the covariance."""
        factor = np.linalg.qr(self.covariance_root.T).R.T
        return factor * np.sign(np.diag(factor))


def approximate_mode(optimizer: GradientOptimizer, maximum: OptimizationResult) -> Mode:
    """Return the Laplace approximation at a `maximum` of the posterior density on the full data."""
    root = optimizer.compute_whitening_matrix(maximum.vector)
    root = _shrink_flat_axes(optimizer.full_density, maximum, root, optimizer.context.whitening_matrix)
    return Mode(maximum.vector, root, maximum.objective_value + np.linalg.slogdet(root)[1])


def compute_mass_fractions(modes: Sequence[Mode]) -> Array:
    """Return each mode's fraction of the total mass of `modes`."""
    log_masses = np.array([mode.log_mass for mode in modes])
    masses = np.exp(log_masses - log_masses.max())
    return masses / masses.sum()


def _shrink_flat_axes(
    density: BatchedDensity, maximum: OptimizationResult, covariance_root: Array, basis: Array
) -> Array:
    """Shorten the principal axes, taken relative to `basis`, along which the curvature overstates the mode's width."""
    rotation, lengths, _ = np.linalg.svd(np.linalg.solve(basis, covariance_root))
    axes = basis @ (rotation * lengths)
    scales, pending_indices = np.ones(len(axes)), np.arange(len(axes))
    for _ in range(MAX_AXIS_HALVINGS):
        steps = (axes[:, pending_indices] * scales[pending_indices]).T
        log_densities = density.compute_gradient(maximum.vector + np.vstack([steps, -steps]), Objective.POSTERIOR)[0]
        drops = maximum.objective_value - log_densities.reshape(2, -1).mean(0)
        pending_indices = pending_indices[~(drops < MAX_LOG_DENSITY_DROP)]  # a NaN stays pending
        if not len(pending_indices):
            break
        scales[pending_indices] /= 2
    # Rotating back gives a root that does not depend on the signs of the singular vectors.
    return axes * scales @ rotation.T
