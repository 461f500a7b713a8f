"""Each MCMC kernel leaves a known density invariant, even with a poor approximating mixture."""

import numpy as np
import pytest
from scipy import stats

from workbench.numerics.hmc import HMCKernel
from workbench.numerics.markov_chain import ChainState, TargetDensity
from workbench.numerics.multiple_try import apply_proposals, sample_proposals
from workbench.numerics.student_t_mixture import StudentTMixture

CHAIN_COUNT = 20_000
GAMMA_SHAPES = np.array([2, 5])
POOR_APPROXIMATION = StudentTMixture(
    np.array([0.7, 0.3]), np.array([[-1.0, 0], [2, 1]]), np.array([0.3 * np.eye(2), 2 * np.eye(2)])
)


def compute_log_density(positions):
    """Return the log density of the logarithms of a Gamma(2) and a Gamma(5) variable."""
    return (GAMMA_SHAPES * positions - np.exp(positions)).sum(1)


TARGET = TargetDensity(
    compute_log_density,
    compute_gradient=lambda positions: (compute_log_density(positions), GAMMA_SHAPES - np.exp(positions)),
    is_in_support=lambda positions: positions[:, 0] < 1,
)


def sample_exact_state(rng):
    positions = np.log(rng.gamma(GAMMA_SHAPES, size=(2 * CHAIN_COUNT, 2)))
    positions = positions[TARGET.is_in_support(positions)][:CHAIN_COUNT]
    return ChainState(positions, compute_log_density(positions))


def assert_moved_and_invariant(initial_positions, final_positions):
    assert (initial_positions != final_positions).any(1).mean() > 0.5
    truncated, untruncated = np.exp(final_positions).T
    assert stats.kstest(stats.gamma(2).cdf(truncated) / stats.gamma(2).cdf(np.e), "uniform").pvalue > 0.001
    assert stats.kstest(untruncated, stats.gamma(5).cdf).pvalue > 0.001


@pytest.mark.parametrize("candidate_count", [1, 2, 7])
def test_multiple_try_metropolis_preserves_target(candidate_count):
    rng, mixture = np.random.default_rng(candidate_count), POOR_APPROXIMATION.add_defensive_components()
    initial_state = sample_exact_state(rng)
    proposals = sample_proposals(TARGET, mixture, 20, CHAIN_COUNT, candidate_count, rng)
    positions, log_densities, _ = apply_proposals(initial_state, proposals, mixture)
    np.testing.assert_allclose(log_densities[-1], compute_log_density(positions[-1]))
    assert_moved_and_invariant(initial_state.positions, positions[-1])


def test_hmc_preserves_target():
    rng = np.random.default_rng(0)
    state = initial_state = sample_exact_state(rng)
    kernel = HMCKernel(TARGET, POOR_APPROXIMATION, rng)
    kernel.step_sizes = np.array([0.7, 0.4])
    with np.errstate(all="ignore"):
        for _ in range(10):
            state, _ = kernel.apply_transition(state)
    assert_moved_and_invariant(initial_state.positions, state.positions)
