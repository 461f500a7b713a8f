"""The coordinates in which the samplers work, and the initial positions of their chains."""

import numpy as np

from workbench.inference.posterior.fundamental_domain import FundamentalDomain
from workbench.inference.posterior.laplace import Mode
from workbench.numerics.student_t_mixture import StudentTMixture
from workbench.utils.typing import Array

MIN_RELATIVE_MASS = 1e-4  # no chain starts in a mode with less mass, relative to the dominant mode
CANDIDATES_PER_CHAIN = 4


class WhiteningTransform:
    """vector = center + matrix @ position, where the Laplace approximation of `modes[0]` is a standard normal.

    `mixture` approximates the posterior of the position, with one component for each mode.
    """

    def __init__(self, modes: list[Mode]) -> None:
        self.center, self.matrix = modes[0].vector, modes[0].covariance_root
        self._relative_masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
        roots = np.array([np.linalg.solve(self.matrix, mode.covariance_root) for mode in modes])
        covariances = roots @ roots.swapaxes(1, 2) + 1e-12 * np.eye(len(self.center))
        centers = self.to_positions(np.array([mode.vector for mode in modes]))
        self.mixture = StudentTMixture(self._relative_masses, centers, covariances)

    def to_vectors(self, positions: Array) -> Array:
        return self.center + positions @ self.matrix.T

    def to_positions(self, vectors: Array) -> Array:
        """Invert `to_vectors` for [..., size] `vectors`."""
        deviations = (vectors - self.center).reshape(-1, len(self.center))
        return np.linalg.solve(self.matrix, deviations.T).T.reshape(vectors.shape)

    def sample_initial_positions(self, chain_count: int, domain: FundamentalDomain, rng: np.random.Generator) -> Array:
        """Return [chain_count, size] overdispersed positions, spread over the modes of non-negligible mass."""
        mask = self._relative_masses > MIN_RELATIVE_MASS
        # The Sainte-Laguë method on tempered masses. A random allocation could put every chain in one mode.
        priorities = np.sqrt(self._relative_masses[mask])[:, None] / (2 * np.arange(chain_count) + 1)
        mode_indices = np.flatnonzero(mask)[np.argsort(-priorities, None, "stable")[:chain_count] // chain_count]
        scale_factor = 1 + 1 / np.sqrt(len(self.center))
        positions = self.mixture.sample_components(mode_indices.repeat(CANDIDATES_PER_CHAIN), rng, scale_factor)
        vectors = self.to_vectors(positions)
        # A candidate inside the domain is preferred, because relabeling needs a known symmetry.
        offsets = domain.contains_vectors(vectors).reshape(chain_count, CANDIDATES_PER_CHAIN).argmax(1)
        indices = CANDIDATES_PER_CHAIN * np.arange(chain_count) + offsets
        return self.to_positions(domain.relabel_vectors(vectors[indices]))
