"""`pyro-nuts`: Pyro's own NUTS on the eager program, as a slow reference."""

import numpy as np

from workbench.inference.context import get_context
from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.posterior.coverage import check_mode_coverage, check_typical_set
from workbench.inference.posterior.modes import get_modes, select_dominant_modes
from workbench.inference.posterior.sampling import ChainSegment, get_requested_chain_length, sample_until_converged
from workbench.inference.posterior.whitening import WhiteningTransform
from workbench.inference.problem import Problem
from workbench.modeling.guides import NutsChain
from workbench.modeling.isolation import seed_torch
from workbench.utils.progress import report_progress
from workbench.utils.random_streams import RandomStream

DEFAULT_CHAIN_COUNT = 4
MIN_WARMUP_COUNT, MAX_WARMUP_COUNT = 50, 150  # between these, as many as the draws per chain
TARGET_ESS = 400
# Draws per chain, unless --draws is set.
INITIAL_CHAIN_LENGTH = 250
MAX_CHAIN_LENGTH = 1000
MAX_ROWS = 100_000
# NUTS cannot move between modes, so chains start only in those of substantial mass. If there are two, R-hat shows it.
MAX_LOG_MASS_GAP = 4


def fit_problem(problem: Problem) -> Fit:
    if len(problem.rows) > MAX_ROWS:
        reason = f"Pyro's NUTS would take hours on more than {MAX_ROWS:,} distinct rows; use mcmc"
        return Fit(Status.SKIPPED, reason, ReasonCode.UNAVAILABLE)
    context = get_context(problem)
    modes, domain, *_ = posterior_modes = get_modes(context)
    transform = WhiteningTransform(select_dominant_modes(modes, MAX_LOG_MASS_GAP))
    chain_count, rng = problem.options.chains or DEFAULT_CHAIN_COUNT, problem.create_rng(RandomStream.PYRO_NUTS)
    initial_positions = transform.sample_initial_positions(chain_count, domain, rng)
    initial_length = get_requested_chain_length(problem, chain_count) or INITIAL_CHAIN_LENGTH
    warmup_count = min(MAX_WARMUP_COUNT, max(MIN_WARMUP_COUNT, initial_length))
    chains: list[NutsChain] = []

    def sample(draw_count: int) -> ChainSegment:
        vectors, is_divergent = zip(*(chain.sample(draw_count) for chain in chains), strict=True)
        relabeled_vectors = np.array(list(map(domain.relabel_vectors, vectors)))
        return ChainSegment(relabeled_vectors, {"diverging": np.array(is_divergent)}, chain_count * draw_count)

    with seed_torch(int(rng.integers(2**62))):
        for position in initial_positions:
            chains.append(
                NutsChain(problem.program, problem.rows, transform.center, transform.matrix, position, warmup_count)
            )
            report_progress(0.3 * len(chains) / chain_count)
        fit = sample_until_converged(
            problem, sample, initial_length, MAX_CHAIN_LENGTH, target_ess=TARGET_ESS, warmup_count=warmup_count
        )
    return check_typical_set(
        check_mode_coverage(fit, posterior_modes), context.get_density(problem.rows), posterior_modes
    )
