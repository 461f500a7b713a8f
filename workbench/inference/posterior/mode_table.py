"""Reduce the results of a mode search to distinct modes in one labeling, and count the starts that reached each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.inference.gradient_optimizer import GradientOptimizer
from workbench.inference.posterior.costs import estimate_evaluation_cost
from workbench.inference.posterior.fundamental_domain import FundamentalDomain, compute_invariant_features
from workbench.inference.posterior.laplace import Mode, approximate_mode
from workbench.inference.posterior.mode_starts import StartGenerator
from workbench.numerics.active_set import OptimizationResult, stack_vectors
from workbench.numerics.newton import NewtonStep
from workbench.utils.typing import Array

MAX_LOG_MASS_GAP = 15  # nats; a mode further below the dominant one is negligible
# Two results are one optimum if their objective values and their sketches are both this close.
OBJECTIVE_TOLERANCE = 0.05
SKETCH_TOLERANCE = 0.2
SKETCH_SIZE = 64
# Optima of a row subsample are refined on the full data until both limits are exceeded.
REFINEMENT_COUNT_LIMIT = 8
REFINEMENT_COST_BUDGET = 4e9
NEWTON_GAIN_FACTOR = 4  # bounds the gain of a refinement, relative to the gain that one Newton step predicts


@dataclass(eq=False)
class ModeEntry:
    """One local maximum of the posterior density."""

    result: OptimizationResult  # on the search rows
    hit_count: int = 0  # the starts that reached it, except those that were derived from it
    mode: Mode | None = None  # None if the density is too low to need a Laplace approximation
    is_expanded: bool = False  # whether the search has started from its neighbors


class ModeTable:
    """Modes are labeled like `reference_vector`. Permutations within `classes` do not give distinct modes."""

    def __init__(
        self, optimizer: GradientOptimizer, generator: StartGenerator, reference_vector: Array, classes: Array
    ) -> None:
        self._problem, self._optimizer, self._generator, self._classes = (
            optimizer.problem,
            optimizer,
            generator,
            classes,
        )
        self._domain = FundamentalDomain(self._problem, reference_vector[None], classes)
        self.entries: list[ModeEntry] = []
        self.unrefined_count = 0  # optima that may hold mass, but for which the refinement budget did not suffice
        # An entry has one key on the search rows and, if they are a subsample, another after its refinement.
        self._key_entries: list[ModeEntry] = []
        self._key_values, self._key_sketches = np.empty(0), np.empty((0, SKETCH_SIZE))
        self._max_log_density, self._refinement_count, self._refinement_cost = -np.inf, 0, 0.0

    def add_results(self, results: Sequence[OptimizationResult], parents: Sequence[ModeEntry] = ()) -> None:
        """Record `results` on the search rows. `parents` holds the entry from which each start was derived, if any."""
        indices = [index for index, result in enumerate(results) if not result.is_nonfinite]
        indices.sort(key=lambda index: -results[index].objective_value)
        if not indices:
            return
        new_entries = []
        for index, sketch in zip(indices, self._compute_sketches(stack_vectors(results)[indices]), strict=True):
            candidate = ModeEntry(results[index])
            entry = self._get_or_insert(results[index].objective_value, sketch, candidate)
            entry.hit_count += not parents or parents[index] is not entry
            if entry is candidate:
                new_entries.append(entry)
        if new_entries:
            self.entries += new_entries
            self._approximate_modes(new_entries)

    def _approximate_modes(self, entries: list[ModeEntry]) -> None:
        """Give a Laplace approximation to each entry whose density on the full data allows non-negligible mass."""
        problem, optimizer = self._problem, self._optimizer
        vectors = stack_vectors(entry.result for entry in entries)
        log_densities, gradients = optimizer.full_density.compute_gradient(vectors, optimizer.objective)
        # A lower mode can be wider, and the optimum of a subsample lies below that of the full data.
        margin = MAX_LOG_MASS_GAP + problem.layout.size
        subsample_margin = problem.layout.size * (len(problem.rows) / len(problem.search_rows) - 1)
        for index in np.argsort(-log_densities):
            entry, required_gain = entries[index], self._max_log_density - margin - log_densities[index]
            if not required_gain < subsample_margin:
                break
            if problem.is_subsampled and required_gain > 0:
                matrix = optimizer.compute_whitening_matrix(vectors[index])
                step = NewtonStep(vectors[index], log_densities[index], gradients[index], matrix)
                if NEWTON_GAIN_FACTOR * step.optimality_gap < required_gain:
                    continue
            result = self._relabel_result(entry.result)
            if maximum := self._refine_entry(entry, result) if problem.is_subsampled else result:
                self._max_log_density = max(self._max_log_density, maximum.objective_value)
                entry.mode = approximate_mode(optimizer, maximum)

    def _relabel_result(self, result: OptimizationResult) -> OptimizationResult:
        vectors, generator = result.vector[None], self._generator
        if self._problem.symmetry or self._domain.contains_vectors(vectors)[0]:
            return replace(result, vector=self._domain.relabel_vectors(vectors)[0])
        # The permutation rule of the sites is unknown, so the permuted responsibilities are fitted again.
        responsibilities = generator.compute_responsibilities(generator.compute_log_joint(vectors))
        starts = generator.compute_starts(responsibilities[:, self._domain.find_permutations(vectors)[0]])
        (refitted,) = self._optimizer.optimize_vectors(starts)
        return refitted if abs(refitted.objective_value - result.objective_value) < OBJECTIVE_TOLERANCE else result

    def _refine_entry(self, entry: ModeEntry, result: OptimizationResult) -> OptimizationResult | None:
        """Return the maximum on the full data, or None if it is another entry's or the budget is exhausted."""
        if self._refinement_count >= REFINEMENT_COUNT_LIMIT and self._refinement_cost > REFINEMENT_COST_BUDGET:
            self.unrefined_count += 1
            return None
        maximum = self._optimizer.refine_on_full_data(OptimizationResult(result.vector, result.objective_value, True))
        self._refinement_count += 1
        self._refinement_cost += (maximum.iteration_count + 10) * estimate_evaluation_cost(self._optimizer.full_density)
        if maximum.is_nonfinite:  # it entered a funnel, where no Laplace approximation exists
            value = self._optimizer.compute_objective(result.vector[None])[0]
            maximum = replace(result, objective_value=float(value))
        owner = self._get_or_insert(maximum.objective_value, self._compute_sketches(maximum.vector[None])[0], entry)
        if owner is entry or owner.mode is None:
            return maximum
        owner.hit_count += entry.hit_count
        self._key_entries = [owner if item is entry else item for item in self._key_entries]
        self.entries.remove(entry)
        return None

    def _get_or_insert(self, value: float, sketch: Array, new_entry: ModeEntry) -> ModeEntry:
        indices = np.flatnonzero(np.abs(self._key_values - value) < OBJECTIVE_TOLERANCE + 1e-12 * abs(value))
        distances = np.linalg.norm(self._key_sketches[indices] - sketch, axis=1)
        if distances.min(initial=np.inf) < SKETCH_TOLERANCE:
            return self._key_entries[indices[distances.argmin()]]
        self._key_entries.append(new_entry)
        self._key_values = np.append(self._key_values, value)
        self._key_sketches = np.vstack([self._key_sketches, sketch])
        return new_entry

    def _compute_sketches(self, vectors: Array) -> Array:
        """Return a count sketch of the invariant features, [n, SKETCH_SIZE], which preserves their distances."""
        posterior = self._problem.program.latent_structure.compute_posterior(self._generator.compute_log_joint(vectors))
        features = compute_invariant_features(posterior, self._classes)
        features = features * np.random.default_rng(0).choice([-1, 1], features.shape[1])
        features = np.pad(features, [(0, 0), (0, -features.shape[1] % SKETCH_SIZE)])
        return features.reshape(len(vectors), -1, SKETCH_SIZE).sum(1)
