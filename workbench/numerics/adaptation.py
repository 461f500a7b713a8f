"""A sampler that alternates one HMC transition with several multiple-try Metropolis steps, and its warm-up.

One HMC transition and the multiple-try steps that follow it form a cycle. Each multiple-try step yields one draw.
"""

from typing import NamedTuple

import numpy as np

from workbench.numerics.hmc import HMCKernel
from workbench.numerics.markov_chain import ChainState, TargetDensity
from workbench.numerics.multiple_try import Proposals, apply_proposals, sample_proposals
from workbench.numerics.student_t_mixture import StudentTMixture
from workbench.utils.typing import Array

WINDOW_CYCLE_COUNTS = (3, 4, 6, 9, 14, 20, 30)  # the length of each warm-up window, for 32 chains
# Single-try acceptance rates: above the first, warm-up ends; below the second, multiple-try steps get minimal effort.
SUFFICIENT_ACCEPTANCE_RATE = 0.6
MIN_ACCEPTANCE_RATE = 0.02
MAX_SPLIT_COUNT = 15  # components that warm-up may add to the initial mixture
MAX_TRAINING_DRAWS = 12_000  # in one refit of the mixture
MAX_CANDIDATES = 12
MAX_DRAWS_PER_CYCLE = 20
CANDIDATE_BATCH_SIZE = 4096


class EvaluationCosts(NamedTuple):
    """The cost of one evaluation for all chains together, in any common unit."""

    gradient: float
    log_density: float


class DrawBlock(NamedTuple):
    """Consecutive draws. Every array is [chains, draws, ...]."""

    positions: Array
    log_densities: Array
    has_trajectory: Array  # whether an HMC transition preceded the draw
    is_divergent: Array


class AdaptiveSampler:
    """`mixture` is the initial approximation of `target`, and `initial_positions` is [chains, size]."""

    def __init__(
        self,
        target: TargetDensity,
        mixture: StudentTMixture,
        initial_positions: Array,
        costs: EvaluationCosts,
        rng: np.random.Generator,
    ) -> None:
        self.target, self.costs, self.rng = target, costs, rng
        self.hmc, self.proposal = HMCKernel(target, mixture, rng), mixture.add_defensive_components()
        self.state = ChainState(initial_positions, *target.compute_gradient(initial_positions))
        self.chain_count, self._max_component_count = len(initial_positions), len(mixture) + MAX_SPLIT_COUNT
        self.acceptance_rate, self.candidate_count, self.draws_per_cycle = 0.5, 1, 2

    @property
    def cost_per_draw(self) -> float:
        return self._hmc_cost / self.draws_per_cycle + self.candidate_count * self.costs.log_density

    @property
    def _hmc_cost(self) -> float:
        return (self.hmc.typical_step_count + 2) * self.costs.gradient

    def sample_draws(self, draw_count: int, learning_rate: float = 0) -> DrawBlock:
        """Advance every chain by `draw_count` draws. A positive `learning_rate` adapts the HMC step sizes."""
        cycles: list[tuple[Array, Array, Array, Array]] = []
        acceptance_rates = []
        candidates_per_cycle = self.chain_count * self.candidate_count * self.draws_per_cycle
        batch_length = self.draws_per_cycle * max(1, CANDIDATE_BATCH_SIZE // candidates_per_cycle)
        for batch_start in range(0, draw_count, batch_length):
            step_count = min(batch_length, draw_count - batch_start)
            batch = sample_proposals(
                self.target, self.proposal, step_count, self.chain_count, self.candidate_count, self.rng
            )
            for start in range(0, step_count, self.draws_per_cycle):
                proposals = Proposals(*(array[start : start + self.draws_per_cycle] for array in batch))
                state, is_divergent = self.hmc.apply_transition(self.state, learning_rate / (1 + len(cycles)) ** 0.3)
                positions, log_densities, log_weights = apply_proposals(state, proposals, self.proposal)
                # The gradients of the HMC transition remain valid if no chain has moved since.
                is_unchanged = np.array_equal(log_densities[-1], state.log_densities)
                self.state = state if is_unchanged else ChainState(positions[-1], log_densities[-1])
                has_trajectory = np.outer(np.arange(len(positions)) == 0, np.ones(self.chain_count, dtype=bool))
                cycles.append((positions, log_densities, has_trajectory, has_trajectory & is_divergent))
                # Another chain's candidate is independent of this chain's position.
                log_ratios = np.roll(proposals.first_candidate_log_weights, 1, 1) - log_weights
                acceptance_rates.append(np.exp(np.minimum(log_ratios, 0)).mean())
        self.acceptance_rate = float(np.mean(acceptance_rates[len(acceptance_rates) // 3 :]))
        return DrawBlock(*(np.concatenate(arrays).swapaxes(0, 1) for arrays in zip(*cycles, strict=True)))

    def run_warmup(self) -> int:
        """Adapt the step sizes and refit the mixture after each window. Return the discarded draws per chain."""
        length_factor, discarded_count = max(1, round(np.sqrt(32 / self.chain_count))), 0
        for window_index, cycle_count in enumerate(WINDOW_CYCLE_COUNTS):
            draw_count = cycle_count * length_factor * self.draws_per_cycle
            discarded_count += draw_count
            positions, log_densities, *_ = self.sample_draws(draw_count, learning_rate=0.6)
            self._balance_kernels()
            if window_index and self.acceptance_rate > SUFFICIENT_ACCEPTANCE_RATE:
                return discarded_count
            burn_in = 0 if window_index else draw_count // 2
            self._refit_mixture(positions[:, burn_in:], log_densities[:, burn_in:], may_split=window_index > 0)
            if window_index >= 4 and self.acceptance_rate > 0.4:
                break
        return discarded_count + self._run_final_window(5 * length_factor)

    def repeat_warmup(self, positions: Array, log_densities: Array) -> int:
        """Adapt to poorly mixed draws, [chains, draws, ...], which cover the tails that the first warm-up missed.

        Return the number of further draws per chain that were discarded.
        """
        for _ in range(2):
            self._refit_mixture(positions, log_densities, may_split=True)
        return self._run_final_window(12)

    def _run_final_window(self, cycle_count: int) -> int:
        draw_count = cycle_count * self.draws_per_cycle
        self.sample_draws(draw_count, learning_rate=0.4)
        self._balance_kernels()
        return draw_count

    def _refit_mixture(self, positions: Array, log_densities: Array, may_split: bool) -> None:
        """Fit the mixture to draws. Those with high importance weights count more, since chains get stuck there."""
        mixture, stride = self.hmc.mixture, -(-log_densities.size // MAX_TRAINING_DRAWS)
        positions, log_densities = positions[:, ::stride].reshape(-1, mixture.size), log_densities[:, ::stride].ravel()
        draw_weights, component_count = np.ones(len(positions)), 0
        if may_split and self.acceptance_rate > MIN_ACCEPTANCE_RATE:
            log_weights = log_densities - self.proposal.compute_log_density(positions)
            draw_weights = np.exp(np.clip(log_weights - np.quantile(log_weights, 0.9), 0, 2))
            supported_count = len(positions) // (40 + 2 * mixture.size**2)
            component_count = min(self._max_component_count, supported_count, 2 * len(mixture))
        self.hmc.set_mixture(mixture.fit_draws(positions, draw_weights / draw_weights.mean(), component_count))
        self.proposal = self.hmc.mixture.add_defensive_components()

    def _balance_kernels(self) -> None:
        """Spend about the cost of an HMC transition on multiple-try steps, and more only if most are accepted."""
        if self.acceptance_rate < MIN_ACCEPTANCE_RATE:
            self.candidate_count = self.draws_per_cycle = 1
            return
        # The expected number of candidates per step that a single try would accept. It is higher if they are cheap.
        acceptable_count = 2.1 if 6 * self.costs.log_density < self.costs.gradient else 1.2
        candidate_count = min(acceptable_count / self.acceptance_rate, self._hmc_cost / self.costs.log_density)
        self.candidate_count = int(np.clip(candidate_count, 1, MAX_CANDIDATES))
        move_probability = 1 - (1 - self.acceptance_rate) ** (self.candidate_count**0.7)
        self.draws_per_cycle = int(np.clip(4 * move_probability / (1.01 - move_probability), 1, MAX_DRAWS_PER_CYCLE))
