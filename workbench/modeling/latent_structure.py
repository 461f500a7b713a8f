"""How the discrete latent couples the rows.

A model gives the log joint of each row and component, [components, rows]. Everything that depends on how those terms
combine across rows is behind `LatentStructure`, which `Program.latent_structure` holds.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from torch import Tensor

from workbench.data.dataset import Dataset
from workbench.data.rows import Rows
from workbench.data.subsampling import subsample_stratified
from workbench.numerics.log_space import compute_hard_assignments, normalize_log_weights
from workbench.utils.typing import Array

# exp() is many times slower where it underflows, and a relative weight below e^-700 does not change a sum.
MIN_LOG_WEIGHT = -700


class LatentPosterior[T: (Array, Tensor)](NamedTuple):
    log_likelihoods: T  # [..., rows]; their sum, weighted by the row counts, is the log likelihood
    responsibilities: T  # [..., components, rows]


class LatentStructure(Protocol):
    has_independent_rows: bool  # required by quadrature and by Louis's identity

    def prepare_rows(self, dataset: Dataset) -> Rows:
        """Return the rows that methods fit."""

    def split_rows(self, rows: Rows, max_row_count: int) -> Iterator[Rows]:
        """Yield blocks whose log likelihoods sum to that of `rows`."""

    def subsample_rows(self, rows: Rows, row_count: int) -> Rows:
        """Return about `row_count` weighted rows whose log likelihood approximates that of `rows`."""

    def compute_posterior(
        self, log_joint: Array, counts: Array | None = None, *, hard: bool = False
    ) -> LatentPosterior[Array]:
        """Sum the latent out of `log_joint`, [..., components, rows], in NumPy.

        The responsibilities are multiplied by any `counts`, which broadcast against [..., 1, rows]. With `hard`, the
        latent is maximized over, and the responsibilities are indicators.
        """

    def marginalize_latent(self, log_joint: Tensor, counts: Tensor | float = 1.0) -> LatentPosterior[Tensor]:
        """The differentiable form of `compute_posterior`. It shares no code with it, so that EM is checked by it."""


class IndependentMixture:
    """Each row has its own latent, independent of the others, so identical rows merge into counts."""

    has_independent_rows = True

    def prepare_rows(self, dataset: Dataset) -> Rows:
        return dataset.rows

    def split_rows(self, rows: Rows, max_row_count: int) -> Iterator[Rows]:
        return (rows.take(slice(start, start + max_row_count)) for start in range(0, len(rows), max_row_count))

    def subsample_rows(self, rows: Rows, row_count: int) -> Rows:
        return subsample_stratified(rows, row_count)

    def compute_posterior(
        self, log_joint: Array, counts: Array | None = None, *, hard: bool = False
    ) -> LatentPosterior[Array]:
        if hard:
            assignments = compute_hard_assignments(log_joint)
            return LatentPosterior(log_joint.max(-2), assignments if counts is None else assignments * counts)
        responsibilities, log_likelihoods = normalize_log_weights(log_joint, counts)
        return LatentPosterior(log_likelihoods, responsibilities)

    def marginalize_latent(self, log_joint: Tensor, counts: Tensor | float = 1.0) -> LatentPosterior[Tensor]:
        maximum = log_joint.detach().amax(-2, keepdim=True)
        weights = (log_joint - maximum).clamp_min(MIN_LOG_WEIGHT).exp()
        normalizer = weights.sum(-2, keepdim=True)
        return LatentPosterior((maximum + normalizer.log()).squeeze(-2), weights * (counts / normalizer))
