"""The names that a model file may import. docs/writing-a-model.md describes what the file defines."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.catalog.variants import Variant
from workbench.errors import InputError
from workbench.numerics.prior_scale import adapt_scale
from workbench.utils.typing import Arrays

if TYPE_CHECKING:
    import torch

__all__ = ["Arrays", "Tensors", "Variant", "adapt_to_clusters", "moments", "update_weights"]

Tensors = Mapping[str, "torch.Tensor"]


def update_weights(expected_counts: np.ndarray, prior: Arrays | None) -> np.ndarray:
    """Return the M-step of the mixing weights from nₖ = Σᵢ rᵢₖ, shape [..., components].

    If `prior` is None, wₖ = nₖ / n. Otherwise wₖ ∝ nₖ + c − 1, for a Dirichlet prior with c = prior["concentration"].
    """
    counts = expected_counts if prior is None else expected_counts + (prior["concentration"] - 1)
    return counts / counts.sum(-1, keepdims=True)


def moments(columns: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance (divisor n − 1) of [rows, columns], where each row occurs `counts` times.

    Raise `InputError` if the covariance is singular.
    """
    mean = counts @ columns / counts.sum()
    covariance = (counts * (columns - mean).T) @ (columns - mean) / (counts.sum() - 1)
    sds = np.sqrt(np.diag(covariance))
    if not (np.ptp(columns, axis=0).all() and np.linalg.eigvalsh(covariance / np.outer(sds, sds))[0] > 1e-12):
        raise InputError(
            "A column is constant or an exact combination of the others, or there are too few distinct rows, "
            "so the likelihood has no single maximum. Leave a column out, or add rows."
        )
    return mean, (covariance + covariance.T) / 2


def adapt_to_clusters(
    prior: Mapping[str, Any],
    values: np.ndarray,
    counts: np.ndarray,
    components: int,
    predictors: np.ndarray | None = None,
) -> dict[str, Any]:
    """Return `prior`, with `scale` and `shrinkage` reduced if distant clusters or outliers have inflated `scale`.

    `values` is [rows] with a scalar `scale`, or [rows, d] with a [d, d] `scale`. With `predictors`, [rows, q − 1], the
    spread of a cluster is that about its own regression line. On other data the constants are returned unchanged.
    """
    predictors = np.empty((len(values), 0)) if predictors is None else predictors
    scale, shrinkage = adapt_scale(
        np.atleast_2d(prior["scale"]),
        prior["shrinkage"],
        values.reshape(len(values), -1),
        predictors,
        counts,
        components,
    )
    return {**prior, "scale": scale if np.ndim(prior["scale"]) else scale.item(), "shrinkage": shrinkage}
