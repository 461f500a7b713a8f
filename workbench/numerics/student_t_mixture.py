"""A mixture of multivariate Student t distributions that approximates a posterior.

It is the proposal of multiple-try Metropolis, and its scale matrices are the inverse mass matrices of HMC.
"""

import numpy as np

from workbench.numerics.log_space import normalize_log_weights
from workbench.utils.typing import Array

WEIGHT_FLOOR = 0.01  # keeps the proposal density high enough that a chain can leave a region of negligible mass
MAX_TOTAL_FLOOR = 0.16  # over all components, so that many light ones do not take most of the proposals
WEIGHT_PSEUDO_COUNT = 10  # draws per component that the current weights are worth in a refit
MAX_BLOCK_ELEMENTS = 1 << 18  # components × positions × size in memory at once
DEFENSIVE_WEIGHT = 0.1  # of a defensive component, relative to the component that it copies


class StudentTMixture:
    """`weights` is [components], `centers` is [components, size] and `scale_matrices` is [components, size, size].

    The weights are normalized, raised by `weight_floor` and normalized again.
    """

    def __init__(
        self, weights: Array, centers: Array, scale_matrices: Array, weight_floor: float = WEIGHT_FLOOR
    ) -> None:
        weights = weights / weights.sum() + min(weight_floor, MAX_TOTAL_FLOOR / len(weights))
        self.weights, self.centers, self.scale_matrices = weights / weights.sum(), centers, scale_matrices
        self.size = centers.shape[1]
        self.degrees_of_freedom = 4 + self.size  # heavy tails waste more proposals in more dimensions
        self.cholesky_factors = np.linalg.cholesky(scale_matrices)
        self._inverse_factors = np.linalg.inv(self.cholesky_factors)
        log_determinants = np.log(np.diagonal(self.cholesky_factors, axis1=1, axis2=2)).sum(1)
        self._log_peak_densities = np.log(self.weights) - log_determinants

    def __len__(self) -> int:
        return len(self.weights)

    def compute_responsibilities(self, positions: Array) -> Array:
        """Return each component's probability, [components, n], at [n, size] `positions`."""
        return normalize_log_weights(self._compute_log_joint(positions))[0]

    def compute_log_density(self, positions: Array) -> Array:
        """Return the log density up to a constant, [n], at [n, size] `positions`."""
        return normalize_log_weights(self._compute_log_joint(positions))[1]

    def sample_positions(self, count: int, rng: np.random.Generator, scale_factor: float = 1.0) -> Array:
        """Return [count, size] draws, with the distance of each from its center multiplied by `scale_factor`."""
        return self.sample_components(rng.choice(len(self), count, p=self.weights), rng, scale_factor)

    def sample_components(self, component_indices: Array, rng: np.random.Generator, scale_factor: float) -> Array:
        """Return one draw from each of `component_indices`, [n, size], scaled as in `sample_positions`."""
        count, dof = len(component_indices), self.degrees_of_freedom
        positions = rng.normal(size=(count, self.size))
        positions *= scale_factor * np.sqrt(dof / rng.chisquare(dof, (count, 1)))
        for index in range(len(self)):
            is_member = component_indices == index
            positions[is_member] = self.centers[index] + positions[is_member] @ self.cholesky_factors[index].T
        return positions

    def add_defensive_components(self) -> StudentTMixture:
        """Return the mixture with a wide, low-weight copy of each component, which limits the weights in the tails."""
        inflation = (1 + 2.5 / np.sqrt(self.size)) ** 2
        return StudentTMixture(
            np.r_[self.weights, DEFENSIVE_WEIGHT * self.weights],
            np.tile(self.centers, (2, 1)),
            np.concatenate([self.scale_matrices, inflation * self.scale_matrices]),
            weight_floor=0,
        )

    def fit_draws(self, positions: Array, draw_weights: Array, min_component_count: int) -> StudentTMixture:
        """Return the mixture refitted to weighted draws, with the widest split until `min_component_count` is met."""
        mixture = self._run_em(positions, draw_weights, iteration_count=2)
        if len(mixture) >= min_component_count:
            return mixture
        while len(mixture) < min_component_count:
            mixture = mixture._split_widest_component()
        return mixture._run_em(positions, draw_weights, iteration_count=6)

    def _compute_log_joint(self, positions: Array) -> Array:
        squared_distances, dof = np.empty((len(self), len(positions))), self.degrees_of_freedom
        block_length = max(1, MAX_BLOCK_ELEMENTS // positions.size)
        for start in range(0, len(self), block_length):
            block = slice(start, start + block_length)
            whitened = (positions - self.centers[block, None]) @ self._inverse_factors[block].swapaxes(1, 2)
            squared_distances[block] = np.einsum("jnp,jnp->jn", whitened, whitened)
        return self._log_peak_densities[:, None] - (dof + self.size) / 2 * np.log1p(squared_distances / dof)

    def _run_em(self, positions: Array, draw_weights: Array, iteration_count: int) -> StudentTMixture:
        """Match weighted moments. The current parameters count as extra draws, which regularizes high dimensions."""
        mixture, pseudo_count = self, 10 + 2 * self.size + self.size**2 / 4
        for _ in range(iteration_count):
            responsibilities = mixture.compute_responsibilities(positions) * draw_weights
            expected_counts = responsibilities.sum(1)
            totals = expected_counts + pseudo_count
            centers = (responsibilities @ positions + pseudo_count * self.centers) / totals[:, None]
            scatter = np.empty_like(self.scale_matrices)
            for index, row_weights in enumerate(responsibilities):
                is_member = row_weights > 1e-9
                deviations = positions[is_member] - centers[index]
                scatter[index] = (deviations.T * row_weights[is_member]) @ deviations
            scale_matrices = (scatter + pseudo_count * self.scale_matrices) / totals[:, None, None]
            weights = expected_counts + WEIGHT_PSEUDO_COUNT * len(self) * self.weights
            mixture = StudentTMixture(weights, centers, scale_matrices)
        return mixture

    def _split_widest_component(self) -> StudentTMixture:
        """Split the component with the largest weighted variance in two along its first principal axis."""
        widest_index = int(np.argmax(self.weights * np.trace(self.scale_matrices, axis1=1, axis2=2)))
        eigenvalues, eigenvectors = np.linalg.eigh(self.scale_matrices[widest_index])
        offset = 0.7 * np.sqrt(eigenvalues[-1]) * eigenvectors[:, -1] * np.sign(eigenvectors[:, -1].sum())
        indices, split_indices = [*range(len(self)), widest_index], [widest_index, len(self)]
        weights, centers, scale_matrices = self.weights[indices], self.centers[indices], self.scale_matrices[indices]
        weights[split_indices] /= 2
        centers[split_indices] += [offset, -offset]
        scale_matrices[split_indices] -= np.outer(offset, offset)
        return StudentTMixture(weights, centers, scale_matrices, weight_floor=0)
