"""Hamiltonian Monte Carlo with region-dependent mass matrices, vectorized over the chains.

Each chain draws a component of a mixture that approximates the target, with the component's responsibility for the
chain's position, and integrates with that component's mass matrix and step size. The responsibilities enter the
acceptance ratio, so the transition is exact (as in Pompe, Holmes and Łatuszyński, 2020).
"""

import numpy as np

from workbench.numerics.markov_chain import ChainState, TargetDensity
from workbench.numerics.student_t_mixture import StudentTMixture
from workbench.utils.typing import Array

TARGET_ACCEPTANCE_RATE = 0.8
INTEGRATION_TIME = 1.5  # a quarter period for a standard normal, after which the position is independent of the start
MAX_LEAPFROG_STEPS = 32
MAX_STEP_SIZE = 1.2
DIVERGENCE_THRESHOLD = 1000  # nats of energy error


class HMCKernel:
    def __init__(self, target: TargetDensity, mixture: StudentTMixture, rng: np.random.Generator) -> None:
        self.target, self.mixture, self.rng = target, mixture, rng
        self.step_sizes = np.full(len(mixture), min(0.7, 1.2 * mixture.size**-0.25))

    @property
    def typical_step_count(self) -> float:
        """The number of leapfrog steps in a trajectory, before jitter."""
        return min(MAX_LEAPFROG_STEPS, INTEGRATION_TIME / np.exp(self.mixture.weights @ np.log(self.step_sizes)))

    def set_mixture(self, mixture: StudentTMixture) -> None:
        """Replace the mixture. Each new component starts with the step size that applied at its center."""
        self.step_sizes = self.step_sizes @ self.mixture.compute_responsibilities(mixture.centers)
        self.mixture = mixture

    def apply_transition(self, state: ChainState, learning_rate: float = 0) -> tuple[ChainState, Array]:
        """Return the state after one Metropolis-corrected trajectory, and whether each chain's diverged, [chains].

        A positive `learning_rate` also adapts the step sizes, which is valid only during warm-up.
        """
        rng, mixture, chain_count = self.rng, self.mixture, len(state.positions)
        responsibilities = mixture.compute_responsibilities(state.positions)
        component_indices = (responsibilities.cumsum(0) < rng.random(chain_count)).sum(0).clip(max=len(mixture) - 1)
        step_count, step_sizes = self._sample_steps(component_indices)
        gradients = self.target.compute_gradient(state.positions)[1] if state.gradients is None else state.gradients
        momenta = rng.normal(size=state.positions.shape)

        factors = mixture.cholesky_factors[component_indices]
        positions, end_momenta = state.positions, momenta + step_sizes / 2 * (gradients[:, None] @ factors)[:, 0]
        for step_index in range(step_count):
            positions = positions + step_sizes * (factors @ end_momenta[..., None])[..., 0]
            log_densities, end_gradients = self.target.compute_gradient(positions)
            momentum_step_sizes = step_sizes if step_index < step_count - 1 else step_sizes / 2
            end_momenta += momentum_step_sizes * (end_gradients[:, None] @ factors)[:, 0]
        log_ratios = log_densities - state.log_densities + ((momenta**2).sum(1) - (end_momenta**2).sum(1)) / 2
        log_ratios = np.where(np.isfinite(log_ratios), log_ratios, -np.inf)
        if learning_rate:
            self._adapt_step_sizes(component_indices, np.exp(np.minimum(log_ratios, 0)), learning_rate)

        selected = component_indices, np.arange(chain_count)
        corrections = np.log(mixture.compute_responsibilities(positions)[selected] / responsibilities[selected])
        is_accepted = log_ratios + corrections > -rng.exponential(size=chain_count)
        is_accepted &= self.target.is_in_support(positions)
        next_state = ChainState(
            np.where(is_accepted[:, None], positions, state.positions),
            np.where(is_accepted, log_densities, state.log_densities),
            np.where(is_accepted[:, None], end_gradients, gradients),
        )
        return next_state, log_ratios < -DIVERGENCE_THRESHOLD

    def _sample_steps(self, component_indices: Array) -> tuple[int, Array]:
        """Return a jittered number of leapfrog steps, which all chains share, and step sizes, [chains, 1]."""
        rng, chain_count = self.rng, len(component_indices)
        time_factor = rng.uniform(0.7, 1.3)
        step_count = int(np.ceil(self.typical_step_count * time_factor))
        step_sizes = np.minimum(self.step_sizes[component_indices], 1.2 * INTEGRATION_TIME * time_factor / step_count)
        # An occasional short step lets a chain leave a region of high curvature.
        jitter = np.where(rng.random(chain_count) < 0.1, 10 ** rng.uniform(-1.3, 0, chain_count), 1)
        return step_count, (step_sizes * jitter)[:, None]

    def _adapt_step_sizes(self, component_indices: Array, acceptance_rates: Array, learning_rate: float) -> None:
        chain_counts = np.bincount(component_indices, minlength=len(self.mixture))
        excess = np.bincount(component_indices, acceptance_rates - TARGET_ACCEPTANCE_RATE, len(self.mixture))
        factors = np.exp(2 * learning_rate * excess / (chain_counts + 3))
        self.step_sizes = np.minimum(MAX_STEP_SIZE, self.step_sizes * factors)
