"""Weight a few rows so that their log likelihood equals that of all the rows, over a region of the parameters.

A row's log likelihood is a smooth function of the row, so the sum over many rows is an integral that a few nodes give
to rounding error. The weights are fitted at some vectors and verified at others. Data with several columns seldom has
such a rule.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from workbench.density.batched import ApproximationLevel, BatchedDensity
from workbench.density.kernels import Objective
from workbench.utils.indexing import select_evenly_spaced
from workbench.utils.subsample_sizes import QUADRATURE_ROW_COUNT
from workbench.utils.typing import Array

MIN_ROWS = 400
MAX_NODES = 128
HELD_OUT_VECTOR_COUNT = 24
TEST_VECTOR_COUNT = MAX_NODES * 3 // 2 + HELD_OUT_VECTOR_COUNT
TOLERANCE = 1e-6  # nats, in the total log likelihood


@dataclass(eq=False, kw_only=True)
class QuadratureDensity(BatchedDensity):
    """`rows` are the nodes, and their counts are the quadrature weights."""

    full_density: BatchedDensity
    approximation_level: ApproximationLevel = ApproximationLevel.QUADRATURE

    @cached_property
    def fallback(self) -> BatchedDensity:
        return self.full_density

    def is_accurate_at(self, vectors: Array, *, packed: bool = False) -> bool:
        """Compare with the full density at evenly spaced vectors and at the extremes of each coordinate."""
        vectors = vectors.reshape(-1, vectors.shape[-1])
        subset = vectors[np.r_[select_evenly_spaced(len(vectors), 16), vectors.argmin(0), vectors.argmax(0)]]
        expected = self.full_density.compute_objective(subset, Objective.LIKELIHOOD, packed=packed)
        return self.matches_totals(subset, expected, packed) and self.full_density.is_accurate_at(
            vectors, packed=packed
        )

    def matches_totals(self, vectors: Array, expected: Array, packed: bool = False) -> bool:
        actual = self.compute_objective(vectors, Objective.LIKELIHOOD, packed=packed)
        return bool(np.allclose(actual, expected, rtol=1e-12, atol=TOLERANCE))


def build_quadrature_density(density: BatchedDensity, test_vectors: Array) -> QuadratureDensity | None:
    """Return a quadrature rule for `density`, or None if none is accurate.

    `test_vectors`, [TEST_VECTOR_COUNT, size], must cover the region of interest with a wide margin.
    """
    latent_structure = density.program.latent_structure
    if len(density.rows) < MIN_ROWS or density.tracer.failure_reason or not latent_structure.has_independent_rows:
        return None
    candidates = latent_structure.subsample_rows(density.rows, QUADRATURE_ROW_COUNT)
    log_likelihoods = density.with_rows(candidates).compute_log_likelihoods(test_vectors)
    if not np.isfinite(log_likelihoods).all() or len(nodes := _select_nodes(log_likelihoods)) > MAX_NODES:
        return None
    affordable_count = min(TEST_VECTOR_COUNT - HELD_OUT_VECTOR_COUNT, int(1e7 // density.element_count))
    fitted_count = max(len(nodes) * 3 // 2, affordable_count)
    test_vectors = test_vectors[: fitted_count + HELD_OUT_VECTOR_COUNT]
    totals = density.compute_objective(test_vectors, Objective.LIKELIHOOD)
    if not np.isfinite(totals).all():
        return None
    weights = np.zeros(64 if len(nodes) <= 64 else MAX_NODES)  # two sizes, so that tapes are reused
    weights[: len(nodes)] = np.linalg.lstsq(log_likelihoods[:fitted_count, nodes], totals[:fitted_count], rcond=0)[0]
    rows = candidates.take(np.resize(nodes, len(weights)), weights)
    quadrature = QuadratureDensity(density.tracer, rows, is_compiled=density.is_compiled, full_density=density)
    return quadrature if quadrature.matches_totals(test_vectors, totals) else None


def _select_nodes(log_likelihoods: Array) -> Array:
    """Return the indices of the rows that span [vectors, rows] to rounding error."""
    triangle, pivots = qr(log_likelihoods, mode="r", pivoting=True, check_finite=False)
    return pivots[: np.count_nonzero(np.abs(np.diag(triangle)) > 3e-15 * abs(triangle[0, 0]))]
