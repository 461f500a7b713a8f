"""Match mixture components by their responsibilities, which needs no knowledge of the model.

Two components match if their responsibilities covary over the rows. The raw overlap would match the largest component
to the largest, whichever rows each one explains.

`classes`, [components], holds one integer for each group of exchangeable components. Permutations stay within a group.
"""

import numpy as np

from workbench.utils.typing import Array

CROSS_CLASS_PENALTY = -1e6
TIE_BREAK_WEIGHT = 1e-9  # of the raw overlap, which decides the match if the data has a single distinct row
MAX_DISTANCE_RATIO = 0.7  # of another permutation's distance to the covariance match's, for it to replace that match


class ComponentMatcher:
    """Finds the permutations that align other labelings with the reference `responsibilities`, [components, rows]."""

    def __init__(self, responsibilities: Array, counts: Array, classes: Array | None = None) -> None:
        self.responsibilities = responsibilities
        self._row_weights = counts / counts.sum()
        means = (responsibilities @ self._row_weights)[:, None]
        self._weighted_deviations = (responsibilities - (1 - TIE_BREAK_WEIGHT) * means) * self._row_weights
        self._penalties = 0 if classes is None else np.where(classes[:, None] == classes, 0, CROSS_CLASS_PENALTY)

    def find_permutations(self, responsibilities: Array) -> Array:
        """Return the index of the component that matches each reference component, [draws, components].

        `responsibilities` is [draws, components, rows].
        """
        # scores[draw, reference component, component of the draw]
        scores = np.nan_to_num(responsibilities @ self._weighted_deviations.T).swapaxes(1, 2)
        scores = scores - scores.mean(1, keepdims=True) + self._penalties
        return _solve_assignments(scores)

    def find_permutation(self, responsibilities: Array) -> Array:
        """Return the permutation, [components], for one array of responsibilities, [components, rows]."""
        return self.find_permutations(responsibilities[None])[0]

    def find_closest_permutation(self, responsibilities: Array) -> Array:
        """Return `find_permutation`, unless another permutation gives many more rows the reference's labels.

        Between different optima, a small component can covary most with a large one that holds nearly all the rows.
        """
        reference = self.responsibilities / self.responsibilities.sum(0)
        distances = np.abs(reference[:, None] - np.nan_to_num(responsibilities)) @ self._row_weights
        candidates = self.find_permutation(responsibilities), _solve_assignments((self._penalties - distances)[None])[0]
        covariance_distance, min_distance = (distances[:, permutation].trace() for permutation in candidates)
        return candidates[int(min_distance < MAX_DISTANCE_RATIO * covariance_distance)]

    def compute_min_correlation(self, responsibilities: Array) -> float:
        """Return the lowest correlation between a component and the reference component of the same index."""
        weights = self._row_weights
        reference, other = (array - (array @ weights)[:, None] for array in (self.responsibilities, responsibilities))
        scales = np.sqrt((reference**2 @ weights) * (other**2 @ weights))
        return float(((reference * other) @ weights / np.maximum(scales, 1e-12)).min())


def _solve_assignments(scores: Array) -> Array:
    """Return the permutation with the highest total for each square matrix of `scores`, [matrices, components]."""
    permutations = scores.argmax(-1)
    for index in np.flatnonzero(~is_identity_permutation(np.sort(permutations, -1))):
        from scipy.optimize import linear_sum_assignment  # slow to import, and needed only if the maxima collide

        permutations[index] = linear_sum_assignment(scores[index], maximize=True)[1]
    return permutations


def sort_components(keys: Array, classes: Array) -> Array:
    """Return the permutation that sorts the components of each class by ascending `keys`."""
    permutation = np.arange(len(keys))
    for class_label in np.unique(classes):
        member_indices = np.flatnonzero(classes == class_label)
        permutation[member_indices] = member_indices[np.argsort(keys[member_indices], kind="stable")]
    return permutation


def is_identity_permutation(permutations: Array) -> Array:
    """Test each of [..., components] for equality with 0, 1, 2, and so on."""
    return (permutations == np.arange(permutations.shape[-1])).all(-1)
