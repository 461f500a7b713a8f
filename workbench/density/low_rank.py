"""An interpolative decomposition of the log joint: a few basis rows whose log densities determine all the others.

In an exponential family, log p(x, k | θ) = η(θ, k) · T(x). The program then needs to run on only as many rows as T
has entries, and one matrix product gives the rest exactly. The structure is found from the program's values, so it
applies to users' models too.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from workbench.data.rows import Rows
from workbench.utils.typing import Array

MAX_COEFFICIENT_ELEMENTS = 1 << 26
ZERO_TOLERANCE = 1e-13  # relative; a smaller residual is rounding error
MIN_PIVOT = 1e-7  # relative; a pivot between this and ZERO_TOLERANCE leaves the rank undetermined


class InterpolativeDecomposition(NamedTuple):
    basis_rows: Rows
    coefficients: Array  # [basis rows, rows]: log_joint(basis_rows) @ coefficients = log_joint(rows)


def find_decomposition(
    candidate_rows: Rows,
    compute_candidate_log_joint: Callable[[Array], Array],
    iterate_log_joint: Callable[[Array], Iterator[Array]],
    test_vectors: Array,
    row_count: int,
) -> InterpolativeDecomposition | None:
    """Return a decomposition of `row_count` rows with a basis from `candidate_rows`, or None if none is exact.

    Both functions map [vectors, size] to [vectors, components, rows]. The second yields blocks of all the rows.
    """
    for vector_count in sorted({min(len(test_vectors), count) for count in (4, 32, len(test_vectors))}):
        matrix = compute_candidate_log_joint(test_vectors[:vector_count]).reshape(-1, len(candidate_rows))
        if not np.isfinite(matrix).all():
            return None
        norms = np.linalg.norm(matrix, axis=1, keepdims=True)
        pivots = _select_pivot_columns(matrix / norms, max_rank=min(len(matrix) * 3 // 4, len(candidate_rows) // 4))
        if pivots is not None:
            break
    if pivots is None or len(pivots) * row_count > MAX_COEFFICIENT_ELEMENTS:
        return None
    basis = matrix[:, pivots] / norms
    pseudoinverse = np.linalg.pinv(basis, rcond=0)
    blocks = []
    for log_joint in iterate_log_joint(test_vectors[:vector_count]):
        target = log_joint.reshape(len(matrix), -1) / norms
        coefficients = pseudoinverse @ target
        coefficients += pseudoinverse @ (target - basis @ coefficients)  # one step of iterative refinement
        # A row that is not a candidate may need a statistic that no candidate has.
        if not (np.abs(basis @ coefficients - target).max(0) <= 100 * ZERO_TOLERANCE * np.abs(target).max(0)).all():
            return None
        blocks.append(coefficients)
    return InterpolativeDecomposition(candidate_rows.take(np.array(pivots)), np.concatenate(blocks, axis=1))


def _select_pivot_columns(matrix: Array, max_rank: int) -> list[int] | None:
    """Return columns that span `matrix` exactly, or None.

    Pivoted Gram-Schmidt stops at the rank, whereas SciPy's pivoted QR factors the whole matrix.
    """
    residual = matrix.copy()
    pivots: list[int] = []
    first_norm = last_norm = np.linalg.norm(matrix, axis=0).max()
    while len(pivots) <= max_rank:
        norms = np.linalg.norm(residual, axis=0)
        pivot = int(norms.argmax())
        if norms[pivot] < ZERO_TOLERANCE * first_norm:
            return pivots if last_norm > MIN_PIVOT * first_norm else None
        last_norm, direction = norms[pivot], residual[:, pivot] / norms[pivot]
        residual -= np.outer(direction, direction @ residual)
        pivots.append(pivot)
    return None
