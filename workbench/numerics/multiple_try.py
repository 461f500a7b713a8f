"""Multiple-try Metropolis with independent proposals (Liu, Liang and Wong, 2000).

These transitions move between modes in proportion to their mass, which HMC cannot do. A proposal does not depend on a
chain's position, so thousands are evaluated in one call. A log weight is log target minus log proposal density.
"""

from typing import NamedTuple

import numpy as np

from workbench.numerics.markov_chain import ChainState, TargetDensity
from workbench.numerics.student_t_mixture import StudentTMixture
from workbench.utils.typing import Array


class Proposals(NamedTuple):
    """The selected candidate for each step of each chain. Every array is [steps, chains, ...]."""

    positions: Array
    log_densities: Array
    log_weights: Array
    acceptance_thresholds: Array  # a chain accepts if the log weight of its current position is below this
    first_candidate_log_weights: Array  # before selection, for estimating the single-try acceptance rate


def sample_proposals(
    target: TargetDensity,
    mixture: StudentTMixture,
    step_count: int,
    chain_count: int,
    candidate_count: int,
    rng: np.random.Generator,
) -> Proposals:
    """Draw `candidate_count` candidates for each step and chain, and select one in proportion to its weight."""
    proposal_count = step_count * chain_count
    positions = mixture.sample_positions(candidate_count * proposal_count, rng)
    log_densities = target.compute_log_density(positions)
    log_weights = log_densities - mixture.compute_log_density(positions)
    log_weights = np.where(np.isfinite(log_weights), log_weights, -np.inf).reshape(candidate_count, proposal_count)
    candidate_indices = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(0)
    selected_indices = candidate_indices * proposal_count + np.arange(proposal_count)

    # The acceptance probability is total / (total − selected + current), solved here for the current weight.
    max_log_weights = log_weights.max(0)
    weights = np.exp(log_weights - max_log_weights)
    odds = np.expm1(rng.exponential(size=proposal_count))
    thresholds = max_log_weights + np.log(weights.sum(0) * odds + weights.ravel()[selected_indices])
    thresholds = np.where(target.is_in_support(positions[selected_indices]), thresholds, -np.inf)
    scalars = (log_densities[selected_indices], log_weights.ravel()[selected_indices], thresholds, log_weights[0])
    return Proposals(
        positions[selected_indices].reshape(step_count, chain_count, -1),
        *(array.reshape(step_count, chain_count) for array in scalars),
    )


def apply_proposals(state: ChainState, proposals: Proposals, mixture: StudentTMixture) -> tuple[Array, Array, Array]:
    """Accept or reject the proposals in order.

    Return the positions, log densities and log weights after each step, each [steps, chains, ...].
    """
    # Index 0 is the initial state, and index i is the proposal of step i.
    positions = np.concatenate([state.positions[None], proposals.positions])
    log_densities = np.vstack([state.log_densities, proposals.log_densities])
    log_weights = np.vstack([state.log_densities - mixture.compute_log_density(state.positions), proposals.log_weights])
    chain_indices, current_indices = np.arange(len(state.positions)), np.zeros(log_weights.shape, dtype=np.intp)
    for step, thresholds in enumerate(proposals.acceptance_thresholds, 1):
        is_accepted = log_weights[current_indices[step - 1], chain_indices] < thresholds
        current_indices[step] = np.where(is_accepted, step, current_indices[step - 1])
    visited = current_indices[1:], chain_indices
    return positions[visited], log_densities[visited], log_weights[visited]
