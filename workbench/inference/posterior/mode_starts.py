"""Starts for the mode search, made by editing the responsibilities of known modes. They need only the Pyro program."""

import numpy as np

from workbench.inference.gradient_optimizer import GradientOptimizer
from workbench.inference.initialization import compute_row_features
from workbench.inference.restarts import list_transpositions
from workbench.numerics.log_space import normalize_log_weights
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array

M_STEP_TOLERANCE = 1e-4  # nats per observation


class StartGenerator:
    """Responsibilities are [components, search rows]. Components are exchangeable if equal in `classes`."""

    def __init__(self, optimizer: GradientOptimizer, classes: Array) -> None:
        problem, self._optimizer = optimizer.problem, optimizer
        self._rows, self._rng = problem.search_rows, problem.create_rng(RandomStream.MODE_SEARCH)
        self._features = compute_row_features(self._rows, problem.model.columns)
        self._latent_structure = problem.program.latent_structure
        self.transpositions = list_transpositions(classes)

    def compute_log_joint(self, vectors: Array) -> Array:
        """Return the log joint on the search rows, [n, components, rows]."""
        return self._optimizer.search_density.with_rows(self._rows).compute_log_joint(vectors)

    def compute_responsibilities(self, log_joint: Array) -> Array:
        return self._latent_structure.compute_posterior(log_joint).responsibilities

    def relocate_components(self, log_joint: Array, relocation_count: int) -> Array:
        """Return responsibilities in which random components have given up their rows and taken others."""
        rng, counts = self._rng, self._rows.counts
        log_joint = np.nan_to_num(log_joint, nan=-1e300, neginf=-1e300)
        responsibilities, log_likelihoods = normalize_log_weights(log_joint)
        component_count, size_ranks = len(log_joint), (responsibilities @ counts).argsort().argsort()
        for index in rng.permutation(component_count)[:relocation_count]:
            other_indices = np.delete(np.arange(component_count), index)
            if rng.random() < 0.5:
                responsibilities[other_indices] += (
                    responsibilities[index] * normalize_log_weights(log_joint[other_indices])[0]
                )
            else:
                responsibilities[rng.choice(other_indices)] += responsibilities[index]
            responsibilities[index] = 0
            if rng.random() < 0.7:
                fractions = self._split_component(responsibilities[rng.choice(other_indices)])
            else:
                fractions = self._select_neighborhood(log_likelihoods, component_count)
            responsibilities *= 1 - fractions
            responsibilities[index] = fractions
        if self.transpositions and rng.random() < 0.5:  # fixed weights favor the labeling that keeps the size order
            return responsibilities[(responsibilities @ counts).argsort()[size_ranks]]
        return responsibilities

    def compute_starts(self, responsibilities: Array) -> Array:
        """Return the vectors, [n, size], of an approximate M-step on [n, components, rows] `responsibilities`."""
        return self._optimizer.context.fit_responsibilities(
            self._rows, responsibilities, M_STEP_TOLERANCE * self._rows.total
        )

    def _split_component(self, responsibilities: Array) -> Array:
        """Return the component's `responsibilities`, [rows], on the rows nearer to one of two k-means++ centers."""
        weights = responsibilities * self._rows.counts
        first_distances = self._sample_center_distances(weights)
        return responsibilities * (self._sample_center_distances(weights * first_distances) < first_distances)

    def _select_neighborhood(self, log_likelihoods: Array, component_count: int) -> Array:
        """Return indicators of the rows around a random row. Rows with low `log_likelihoods` are the most probable."""
        distances = self._sample_center_distances(1 / (1 + log_likelihoods.argsort().argsort()))
        row_count = int(max(1, len(distances) / component_count) ** self._rng.random())
        return (distances <= np.partition(distances, row_count - 1)[row_count - 1]).astype(np.float64)

    def _sample_center_distances(self, weights: Array) -> Array:
        """Draw a row in proportion to `weights`, and return every row's squared distance to it."""
        cumulative_weights = np.cumsum(weights + 1e-300)
        center_index = np.searchsorted(cumulative_weights, self._rng.random() * cumulative_weights[-1])
        return np.square(self._features - self._features[center_index]).sum(1)
