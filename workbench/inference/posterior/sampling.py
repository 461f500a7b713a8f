"""The stopping rule of the samplers: extend the chains until the diagnostics pass or the draw limit is reached."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.inference.fit import Fit, ReasonCode, SamplerDiagnostics, Status
from workbench.inference.problem import Problem
from workbench.numerics.convergence import compute_ess_and_r_hat, compute_tail_ess
from workbench.utils.progress import report_progress
from workbench.utils.typing import Array, Arrays

MAX_R_HAT = 1.01
TARGET_TAIL_ESS = 400  # as recommended by Vehtari et al. (2021)
MIN_CHAIN_LENGTH = 4  # split R-hat needs two draws in each half


class ChainSegment(NamedTuple):
    vectors: Array  # [chains, draws, size]
    statistics: Arrays  # each [chains, draws]
    trajectory_count: int  # over all chains


type ChainSampler = Callable[[int], ChainSegment]  # advances every chain by a number of draws


def get_requested_chain_length(problem: Problem, chain_count: int) -> int | None:
    """Return the draws per chain that `--draws` requires, or None if the option is not set."""
    return problem.options.draws and max(MIN_CHAIN_LENGTH, -(-problem.options.draws // chain_count))


def sample_until_converged(
    problem: Problem,
    sample: ChainSampler,
    initial_length: int,
    max_length: int,
    *,
    target_ess: int,
    warmup_count: int,
    mode_count: int | None = None,
) -> Fit:
    """Sample `initial_length` draws per chain, then extend the chains by the amount that the diagnostics suggest.

    They are never extended beyond `max_length`, or at all if `--draws` is set. `warmup_count` and `mode_count` are
    copied to the diagnostics.
    """
    blocks, chain_length, block_length = [], 0, initial_length
    while True:
        blocks.append(sample(block_length))
        chain_length += block_length
        vectors = np.concatenate([block.vectors for block in blocks], axis=1)
        min_ess, min_tail_ess, max_r_hat = _compute_worst_diagnostics(problem, vectors)
        ess_factor = max(target_ess / max(min_ess, 1), TARGET_TAIL_ESS / max(min_tail_ess, 1))
        is_converged = ess_factor <= 1 and round(max_r_hat, 3) < MAX_R_HAT  # rounded as it is printed
        required_factor = max(ess_factor, (max_r_hat - 1) / (MAX_R_HAT - 1))
        report_progress(1 / max(1, required_factor))
        suggested_length = int(chain_length * np.clip(1.3 * required_factor - 1, 0.5, 3))
        block_length = min(max_length - chain_length, suggested_length)
        if is_converged or problem.options.draws or block_length < chain_length / 10:
            break
    statistics = {name: np.hstack([block.statistics[name] for block in blocks]) for name in blocks[0].statistics}
    diagnostics = SamplerDiagnostics(
        min_bulk_ess=min_ess,
        min_tail_ess=min_tail_ess,
        max_r_hat=max_r_hat,
        divergence_count=int(statistics["diverging"].sum()),
        trajectory_count=sum(block.trajectory_count for block in blocks),
        warmup_count=warmup_count,
        mode_count=mode_count,
    )
    reason = (
        f"after {len(vectors)} chains of {chain_length:,} draws, R-hat is {max_r_hat:.3f}, the minimum bulk ESS is "
        f"{min_ess:,.0f} and the minimum tail ESS is {min_tail_ess:,.0f}, but convergence requires R-hat below "
        f"{MAX_R_HAT}, a bulk ESS of {target_ess:,} and a tail ESS of {TARGET_TAIL_ESS:,}; "
        "try more --draws or fewer components"
    )
    return Fit(
        Status.CONVERGED if is_converged else Status.NOT_CONVERGED,
        None if is_converged else reason,
        None if is_converged else ReasonCode.POOR_MIXING,
        draws=vectors,
        iteration_count=chain_length,
        diagnostics=diagnostics,
        draw_statistics=statistics,
    )


def _compute_worst_diagnostics(problem: Problem, vectors: Array) -> tuple[float, float, float]:
    """Return the minimum bulk and tail ESS and the maximum R-hat over the sites of [chains, draws, size] vectors."""
    chain_count, chain_length, size = vectors.shape
    draws = problem.alignment_density.compute_site_values(vectors.reshape(-1, size))
    site_values = problem.layout.center_angle_draws(draws).values()  # a chain may cross into the next period
    quantities = np.concatenate([value.reshape(chain_count, chain_length, -1) for value in site_values], axis=-1)
    # A symmetric matrix holds each off-diagonal element twice.
    distinct_indices = np.unique(quantities[:, :: max(1, chain_length // 8)], axis=-1, return_index=True)[1]
    quantities = quantities[..., distinct_indices]
    ess, r_hat = compute_ess_and_r_hat(quantities)
    if not np.isfinite(ess).any():
        return 0.0, 0.0, np.inf
    return np.nanmin(ess), np.nanmin(compute_tail_ess(quantities)), np.nanmax(r_hat)
