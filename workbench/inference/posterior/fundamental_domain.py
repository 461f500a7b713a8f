"""Prevent label switching by restricting the posterior to one labeling of the components."""

import numpy as np

from workbench.inference.initialization import compute_row_features, split_by_quantile
from workbench.inference.problem import Problem
from workbench.modeling.latent_structure import LatentPosterior
from workbench.numerics.assignment import ComponentMatcher, is_identity_permutation
from workbench.utils.typing import Array

TIE_BREAK_WEIGHT = 0.02


class FundamentalDomain:
    """The unconstrained vectors whose components match those of the nearest of `reference_vectors` in the same order.

    The nearest reference does not depend on the labeling. So if the posterior is symmetric, exactly one relabeling of
    each vector lies in the domain, and sampling within it is equivalent to sampling everywhere and relabeling each
    draw. With a single reference, the boundary could cut through another mode and leave part of it without a proposal.
    Components are exchangeable if they have the same value in `classes`, [components].
    """

    def __init__(self, problem: Problem, reference_vectors: Array, classes: Array) -> None:
        self._problem, self._classes = problem, classes
        self._has_exchangeable_components = len(np.unique(classes)) < len(classes)
        rows, posterior = problem.alignment_density.rows, problem.alignment_density.compute_posterior(reference_vectors)
        self._reference_features = compute_invariant_features(posterior, classes)
        # Components that coincide at a reference vector are distinguished by quantile groups of the rows.
        groups = split_by_quantile(compute_row_features(rows, problem.model.columns), rows.counts, len(classes))
        self._matchers = []
        for responsibilities in posterior.responsibilities:
            tie_breaks = groups[ComponentMatcher(responsibilities, rows.counts).find_permutation(groups)]
            responsibilities = responsibilities + TIE_BREAK_WEIGHT * tie_breaks
            self._matchers.append(ComponentMatcher(responsibilities, rows.counts, classes))

    def contains_vectors(self, vectors: Array) -> Array:
        """Return whether each of the [n, size] `vectors` lies in the domain."""
        if not self._has_exchangeable_components:
            return np.ones(len(vectors), dtype=bool)
        return is_identity_permutation(self.find_permutations(vectors))

    def relabel_vectors(self, vectors: Array) -> Array:
        """Map [n, size] `vectors` into the domain. They are unchanged if the model's symmetry is unknown."""
        symmetry, program, relabeled = self._problem.symmetry, self._problem.program, vectors.copy()
        if symmetry and self._has_exchangeable_components:
            permutations = self.find_permutations(vectors)
            for index in np.flatnonzero(~is_identity_permutation(permutations)):
                parameters = symmetry.select_components(program.constrain_vector(vectors[index]), permutations[index])
                relabeled[index] = program.unconstrain_parameters(parameters)
        return relabeled

    def find_permutations(self, vectors: Array) -> Array:
        """Return the order of the components, [n, components], that maps each of `vectors` into the domain."""
        posterior = self._problem.alignment_density.compute_posterior(vectors)
        if len(self._matchers) == 1:
            return self._matchers[0].find_permutations(posterior.responsibilities)
        features, references = compute_invariant_features(posterior, self._classes), self._reference_features
        nearest_indices = (np.square(references).sum(1) - 2 * features @ references.T).argmin(1)
        permutations = np.empty((len(vectors), len(self._classes)), dtype=np.intp)
        for index in np.unique(nearest_indices):
            is_member = nearest_indices == index
            permutations[is_member] = self._matchers[index].find_permutations(posterior.responsibilities[is_member])
        return permutations


def compute_invariant_features(posterior: LatentPosterior[Array], classes: Array) -> Array:
    """Return [n, features] that only permutations within `classes` leave unchanged.

    They are each row's log likelihood and its responsibility of each class but the first.
    """
    class_indicators = np.unique(classes)[1:, None] == classes
    blocks = [posterior.log_likelihoods[:, None], class_indicators.astype(np.float64) @ posterior.responsibilities]
    return np.nan_to_num(np.concatenate(blocks, axis=1), posinf=0, neginf=0).reshape(len(blocks[0]), -1)
