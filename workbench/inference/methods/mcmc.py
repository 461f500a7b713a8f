"""`mcmc`: adaptive HMC and multiple-try Metropolis on the density that is traced from the Pyro program."""

from functools import partial

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.inference.angle_window import AngleWindow
from workbench.inference.fit import Fit, Status
from workbench.inference.posterior.costs import estimate_evaluation_cost
from workbench.inference.posterior.coverage import check_mode_coverage
from workbench.inference.posterior.density_selection import fit_with_verified_density
from workbench.inference.posterior.fundamental_domain import FundamentalDomain
from workbench.inference.posterior.modes import PosteriorModes, get_modes
from workbench.inference.posterior.sampling import ChainSegment, get_requested_chain_length, sample_until_converged
from workbench.inference.posterior.whitening import WhiteningTransform
from workbench.inference.problem import Problem
from workbench.numerics.adaptation import AdaptiveSampler, EvaluationCosts
from workbench.numerics.markov_chain import TargetDensity
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array

TARGET_ESS = 1000
MAX_WARMUP_REPEATS = 2  # times that poorly mixed draws are reused as warm-up
# Limits on the draws per chain and in total, unless --draws is set.
MIN_INITIAL_LENGTH = 160
MAX_CHAIN_LENGTH = 4000
MAX_STORED_ELEMENTS = 2e7

TYPICAL_DRAW_COUNT = 2000  # over all chains

# In the units of `estimate_evaluation_cost`.
CALL_OVERHEAD = 1e5
COST_BUDGET = 8e9  # about half a minute
MIN_COST_TO_COMPILE = 4e10  # compiling takes up to a minute and halves the sampling time


def fit_problem(problem: Problem) -> Fit:
    return fit_with_verified_density(problem, get_modes, partial(_sample_posterior, problem))


def _sample_posterior(problem: Problem, density: BatchedDensity, posterior_modes: PosteriorModes) -> Fit:
    window = AngleWindow(problem.layout, posterior_modes.modes[0].vector)
    modes, domain, incompleteness, funnel_reason = posterior_modes = posterior_modes._replace(
        modes=window.wrap_modes(posterior_modes.modes)
    )
    transform = WhiteningTransform(modes)
    sampler = _build_sampler(problem, density, transform, domain, window)

    def sample(draw_count: int) -> ChainSegment:
        block = sampler.sample_draws(draw_count)
        statistics = {"lp": block.log_densities, "diverging": block.is_divergent}
        return ChainSegment(transform.to_vectors(block.positions), statistics, int(block.has_trajectory.sum()))

    warmup_count = sampler.run_warmup()
    requested_length = get_requested_chain_length(problem, sampler.chain_count)
    initial_length = max(MIN_INITIAL_LENGTH, TYPICAL_DRAW_COUNT // sampler.chain_count)
    storable_length = MAX_STORED_ELEMENTS / sampler.chain_count / problem.layout.size
    for repeat_count in range(MAX_WARMUP_REPEATS + 1):
        trial_length = 3 * initial_length
        projected_cost = (warmup_count + (requested_length or trial_length)) * sampler.cost_per_draw
        is_final = repeat_count == MAX_WARMUP_REPEATS or projected_cost > COST_BUDGET / 2
        if incompleteness or funnel_reason:  # the fit cannot be called converged however long the chains are
            is_final, storable_length = True, min(storable_length, trial_length)
        affordable_length = max(1000, COST_BUDGET / sampler.cost_per_draw)
        fit = sample_until_converged(
            problem,
            sample,
            initial_length=requested_length or initial_length,
            max_length=int(min(MAX_CHAIN_LENGTH if is_final else trial_length, storable_length, affordable_length)),
            target_ess=TARGET_ESS,
            warmup_count=warmup_count,
            mode_count=len(modes),
        )
        if is_final or fit.status is Status.CONVERGED or fit.iteration_count < MIN_INITIAL_LENGTH:
            break
        assert fit.draws is not None
        positions = transform.to_positions(fit.draws)
        warmup_count += fit.iteration_count + sampler.repeat_warmup(positions, fit.draw_statistics["lp"])
        initial_length *= 2
    return check_mode_coverage(fit, posterior_modes)


def _build_sampler(
    problem: Problem,
    density: BatchedDensity,
    transform: WhiteningTransform,
    domain: FundamentalDomain,
    window: AngleWindow,
) -> AdaptiveSampler:
    options, rng = problem.options, problem.create_rng(RandomStream.MCMC)
    cost_per_chain = estimate_evaluation_cost(density)
    chain_count = options.chains or _select_chain_count(cost_per_chain, options.draws)
    if options.compile == "auto" and (options.draws or TYPICAL_DRAW_COUNT) * cost_per_chain > MIN_COST_TO_COMPILE:
        density = density.to_compiled()

    def compute_gradient(positions: Array) -> tuple[Array, Array]:
        log_densities, gradients = density.compute_gradient(transform.to_vectors(positions), Objective.POSTERIOR)
        return log_densities, gradients @ transform.matrix

    def contains_positions(positions: Array) -> Array:
        vectors = transform.to_vectors(positions)
        return domain.contains_vectors(vectors) & window.contains_vectors(vectors)

    target = TargetDensity(
        lambda positions: density.compute_objective(transform.to_vectors(positions), Objective.POSTERIOR),
        compute_gradient,
        contains_positions,
    )
    proposal_cost = (len(transform.mixture) - 1) * problem.layout.size  # the modes beyond the first
    costs = EvaluationCosts(
        CALL_OVERHEAD + 1.5 * chain_count * cost_per_chain, chain_count * (cost_per_chain + proposal_cost)
    )
    initial_positions = transform.sample_initial_positions(chain_count, domain, rng)
    if problem.layout.angles:
        initial_positions = transform.to_positions(window.wrap_vectors(transform.to_vectors(initial_positions)))
    return AdaptiveSampler(target, transform.mixture, initial_positions, costs, rng)


def _select_chain_count(cost_per_chain: float, draw_count: int | None) -> int:
    """Use many chains while the call overhead dominates, but keep each long enough for R-hat to pass."""
    chain_count = 32 if cost_per_chain < 4e3 else 16 if cost_per_chain < 1.5e4 else 8 if cost_per_chain < 4e5 else 4
    while draw_count and chain_count > 4 and draw_count < 240 * chain_count:
        chain_count //= 2
    return chain_count
