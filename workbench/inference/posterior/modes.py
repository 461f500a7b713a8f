"""Search for the posterior's modes until the search saturates, and report a search that does not."""

from typing import NamedTuple

import numpy as np

from workbench.density.kernels import Objective
from workbench.inference.context import OptimizationContext
from workbench.inference.funnel import describe_funnel, is_in_funnel
from workbench.inference.gradient_optimizer import GradientOptimizer
from workbench.inference.optima import sort_finite_results
from workbench.inference.posterior.costs import estimate_evaluation_cost
from workbench.inference.posterior.fundamental_domain import FundamentalDomain
from workbench.inference.posterior.laplace import Mode, compute_mass_fractions
from workbench.inference.posterior.mode_starts import StartGenerator
from workbench.inference.posterior.mode_table import MAX_LOG_MASS_GAP, ModeEntry, ModeTable
from workbench.inference.reallocation import MAX_ROUNDS_PER_COMPONENT, run_reallocation
from workbench.numerics.active_set import OptimizationResult, stack_vectors
from workbench.utils.typing import Array

SEARCH_TOLERANCE = 1e-5  # nats
SYMMETRY_TOLERANCE = 1e-3  # nats
SYMMETRY_RESPONSIBILITY_TOLERANCE = 0.05
MAX_MODES = 1024
MIN_KEPT_MODES = 8  # of those within MAX_LOG_MASS_GAP; further ones are kept until MAX_DROPPED_MASS remains
# Fractions of the mass of the known modes.
MAX_DROPPED_MASS = 1e-4
MAX_UNEXPANDED_MASS = 0.005  # in modes whose neighbors have not been searched
MAX_SINGLETON_MASS = 0.02  # in modes that one start reached; it estimates the undiscovered mass (Good, 1953)
FREQUENT_HIT_FRACTION = 0.1  # the neighbors of a mode that this fraction of the first starts reached are not searched
# The further starts.
MIN_BATCH_SIZE = 64
MAX_BATCH_SIZE = 256
MAX_START_COUNT = 16_384
EVALUATIONS_PER_START = 100
SEARCH_COST_BUDGET = 4e9
MAX_FUNNEL_LIKELIHOOD_GAP = 7  # nats; a funnel whose likelihood is further below the best mode holds negligible mass


class PosteriorModes(NamedTuple):
    modes: list[Mode]  # by descending mass
    domain: FundamentalDomain
    incompleteness: str | None = None  # why modes that hold mass may be missing
    funnel_reason: str | None = None  # set if a funnel holds mass, which neither a sampler nor a normal guide resolves


def get_modes(context: OptimizationContext) -> PosteriorModes:
    """Return the modes of a search that begins at the default starts and at `--init`. The methods share the result."""

    def search_from_all_starts() -> PosteriorModes:
        starts = context.get_posterior_starts()
        if context.problem.initial_parameters:  # replaces one start, so that the batch keeps its size
            starts = np.vstack([starts[: max(1, len(starts) - 1)], context.compute_initial_vector()])
        search = _ModeSearch(context, starts)
        return search.collect_modes(search.extend_until_saturated() if context.problem.component_count > 1 else None)

    return context.problem.get_or_compute(("modes", context.approximation_level), search_from_all_starts)


def find_modes(context: OptimizationContext, starts: Array) -> PosteriorModes:
    """Return the modes that are reached from [n, size] `starts`, without searching further."""
    return _ModeSearch(context, starts).collect_modes()


def select_dominant_modes(modes: list[Mode], max_log_mass_gap: float) -> list[Mode]:
    """Return the modes whose log mass is less than `max_log_mass_gap` below that of the first."""
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - max_log_mass_gap]


class _ModeSearch:
    def __init__(self, context: OptimizationContext, starts: Array) -> None:
        """Maximize the posterior density from `starts`. Raise `FloatingPointError` if it is never finite."""
        optimizer = GradientOptimizer(context, Objective.POSTERIOR, SEARCH_TOLERANCE)
        all_results = optimizer.optimize_starts(starts)
        results = [result for result in all_results if not result.is_nonfinite]
        self._funnel_reason = _describe_reachable_funnel(optimizer, all_results)
        if self._funnel_reason and not results:  # there is no mode, so the best start stands in for one
            values = np.nan_to_num(optimizer.compute_search_objective(starts), nan=-np.inf)
            results = [OptimizationResult(starts[values.argmax()], float(values.max()), False)]
        if not results:
            raise FloatingPointError("the posterior density is not finite at any start")
        self._incompleteness = None
        if len(starts) > 1 and not self._funnel_reason:
            optimizer, results, self._incompleteness = _add_missed_components(optimizer, results)
        self._problem, self._optimizer = optimizer.problem, optimizer
        best_result = max(results, key=lambda result: result.objective_value)
        self._start_count, self._classes = len(starts), _infer_exchangeable_classes(optimizer, best_result)
        self._generator = StartGenerator(optimizer, self._classes)
        self._table = ModeTable(optimizer, self._generator, best_result.vector, self._classes)
        self._table.add_results(results)

    def extend_until_saturated(self) -> str | None:
        """Start from the neighbors of the modes, then at random. Return None, or why the search did not saturate."""
        if self._funnel_reason:  # no further mode can make the fit converge
            return None
        if not self._generator.transpositions:
            for entry in self._table.entries:
                entry.is_expanded = entry.hit_count >= max(2, FREQUENT_HIT_FRACTION * self._start_count)
        start_cost = EVALUATIONS_PER_START * estimate_evaluation_cost(self._optimizer.search_density)
        start_limit = self._start_count + np.clip(SEARCH_COST_BUDGET / start_cost, MAX_BATCH_SIZE, MAX_START_COUNT)
        while True:
            entries, _, masses = self._rank_modes()
            if unrefined_count := self._table.unrefined_count:
                return f"the work budget left {unrefined_count:,} modes of the row subsample unchecked on the full data"
            if masses[MAX_MODES:].sum() > MAX_DROPPED_MASS:
                return f"the posterior has more than {MAX_MODES:,} modes, which is the most that can be sampled"
            is_pending = np.array([not entry.is_expanded for entry in entries])
            singleton_mass = masses @ [entry.hit_count == 1 for entry in entries]
            # The mass of each pending mode and of all the lighter pending ones.
            remaining_masses = np.cumsum((masses * is_pending)[::-1])[::-1]
            pending = [entries[i] for i in np.flatnonzero(is_pending & (remaining_masses > MAX_UNEXPANDED_MASS))]
            if not pending and singleton_mass <= MAX_SINGLETON_MASS:
                return None
            if self._start_count >= start_limit:
                evidence = f"{singleton_mass:.0%} of the mass is in modes that only one start reached"
                if singleton_mass <= MAX_SINGLETON_MASS:
                    evidence = f"{remaining_masses[0]:.1%} of the mass is in modes whose neighbors were not searched"
                return f"the mode search had not saturated at its limit of {self._start_count:,} starts: {evidence}"
            self._run_batch(pending)

    def collect_modes(self, incompleteness: str | None = None) -> PosteriorModes:
        _, modes, masses = self._rank_modes()
        required_count = int((np.cumsum(masses[::-1]) > MAX_DROPPED_MASS).sum())
        modes = select_dominant_modes(modes[: np.clip(required_count, MIN_KEPT_MODES, MAX_MODES)], MAX_LOG_MASS_GAP)
        reference_vectors = np.array([mode.vector for mode in modes[:required_count]])
        domain = FundamentalDomain(self._problem, reference_vectors, self._classes)
        return PosteriorModes(modes, domain, self._incompleteness or incompleteness, self._funnel_reason)

    def _rank_modes(self) -> tuple[list[ModeEntry], list[Mode], Array]:
        """Return the entries that have a mode, their modes and their fractions of the mass, by descending mass."""
        pairs = [
            (entry, entry.mode) for entry in self._table.entries if entry.mode and np.isfinite(entry.mode.log_mass)
        ]
        if not pairs:
            raise FloatingPointError("the posterior density is not finite at any mode")
        pairs.sort(key=lambda pair: -pair[1].log_mass)
        modes = [mode for _, mode in pairs]
        return [entry for entry, _ in pairs], modes, compute_mass_fractions(modes)

    def _run_batch(self, pending: list[ModeEntry]) -> None:
        """Start from the neighbors of the first `pending` modes, and fill the batch with larger random moves."""
        generator, component_count = self._generator, self._problem.component_count
        relocation_count = component_count if generator.transpositions else 4 * component_count
        pending = pending[: max(1, MAX_BATCH_SIZE // (relocation_count + len(generator.transpositions)))]
        batch_size = MIN_BATCH_SIZE if pending else MAX_BATCH_SIZE
        # Low optima are parents too, because a start that returns to its own parent is no evidence.
        optima = sorted(self._table.entries, key=lambda entry: -entry.result.objective_value)[:MIN_BATCH_SIZE]
        sources = [*pending, *optima]
        log_joints = generator.compute_log_joint(stack_vectors(entry.result for entry in sources))
        responsibilities: list[Array] = []
        parents: list[ModeEntry] = []
        for entry, log_joint in zip(pending, log_joints, strict=False):
            responsibilities += [generator.compute_responsibilities(log_joint[p]) for p in generator.transpositions]
            responsibilities += [generator.relocate_components(log_joint, 1) for _ in range(relocation_count)]
            parents += [entry] * (len(responsibilities) - len(parents))
            entry.is_expanded = True
        for move_index in range(batch_size - len(parents)):
            index = len(pending) + move_index % len(optima)
            responsibilities.append(generator.relocate_components(log_joints[index], 1 + move_index % 3))
            parents.append(sources[index])
        self._start_count += len(parents)
        starts = generator.compute_starts(np.array(responsibilities))
        self._table.add_results(self._optimizer.optimize_vectors(starts), parents)


def _describe_reachable_funnel(optimizer: GradientOptimizer, results: list[OptimizationResult]) -> str | None:
    """Describe the funnel in which some of `results` ended, unless the likelihood there is negligible."""
    problem, program = optimizer.problem, optimizer.problem.program

    def compute_log_likelihood(result: OptimizationResult) -> float:
        return program.compute_log_likelihood(optimizer.to_parameters(result.vector), problem.search_rows)

    funnel_results = [r for r in results if r.is_nonfinite and is_in_funnel(problem, r.vector, is_converged=False)]
    threshold = -np.inf
    if funnel_results and (finite_results := sort_finite_results(results)):
        threshold = compute_log_likelihood(finite_results[0]) - MAX_FUNNEL_LIKELIHOOD_GAP
    is_reachable = any(compute_log_likelihood(result) > threshold for result in funnel_results)
    return describe_funnel(problem).message if is_reachable else None


def _add_missed_components(
    optimizer: GradientOptimizer, results: list[OptimizationResult]
) -> tuple[GradientOptimizer, list[OptimizationResult], str | None]:
    """Move components of the best result while that raises it. The returned optimizer's search rows resolve them.

    The last value is None, or why the search is incomplete.
    """
    for _ in range(max_round_count := MAX_ROUNDS_PER_COMPONENT * optimizer.problem.component_count):
        best_vector = sort_finite_results(results)[0].vector
        new_optimizer, new_results = run_reallocation(optimizer, optimizer.to_parameters(best_vector))
        if not (new_results := sort_finite_results(new_results)) or (
            new_results[0].objective_value < new_optimizer.optimize_vectors(best_vector[None])[0].objective_value + 1
        ):
            return optimizer, results, None
        optimizer = new_optimizer
        results = new_results + sort_finite_results(optimizer.optimize_vectors(stack_vectors(results)))
    return optimizer, results, f"moving a component still gave a higher mode after {max_round_count} rounds"


def _infer_exchangeable_classes(optimizer: GradientOptimizer, best_result: OptimizationResult) -> Array:
    if symmetry := optimizer.problem.symmetry:
        return symmetry.posterior_classes
    # The permutation rule of the sites is unknown, so each swap of two components' rows is fitted again. The two are
    # exchangeable if the swapped fit has the same density.
    classes = np.arange(optimizer.problem.component_count)
    generator = StartGenerator(optimizer, classes)
    (responsibilities,) = generator.compute_responsibilities(generator.compute_log_joint(best_result.vector[None]))
    transpositions = np.array(generator.transpositions)
    results = optimizer.optimize_vectors(generator.compute_starts(responsibilities[transpositions]))
    fitted = generator.compute_responsibilities(generator.compute_log_joint(stack_vectors(results)))
    for transposition, result, swapped in zip(transpositions, results, fitted, strict=True):
        is_swapped = np.abs(swapped - responsibilities[transposition]).max() < SYMMETRY_RESPONSIBILITY_TOLERANCE
        if is_swapped and abs(result.objective_value - best_result.objective_value) < SYMMETRY_TOLERANCE:
            classes = np.minimum(classes, classes[transposition])
    return classes
