"""Posterior draws reduced to marginal densities, scatter plots and chain diagnostics."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from workbench.evaluation.plot_data.binning import count_in_bins, round_to_range
from workbench.numerics.convergence import compute_ess_and_r_hat
from workbench.results.parameters import ScalarParameter, select_plotted_parameters
from workbench.results.plot_data import ChainPanel, MarginalDensity, PosteriorPlot
from workbench.utils.typing import Array, Arrays

BIN_COUNT = 96
KERNEL_RADIUS = 24  # in bins
MAX_SCATTER_POINTS = 400
MAX_SCATTER_PARAMETERS = 6  # with more, only the draws of the plotted pairs are saved
MAX_PAIRS = 3
MAX_TRACE_CHAINS = 4
MAX_TRACE_DRAWS = 200
MAX_RANK_CHAINS = 32


def compute_posterior_plot(draws_by_method: Mapping[str, Arrays], scalars: Sequence[ScalarParameter]) -> PosteriorPlot:
    """Return the marginals and scatter plots. The draws of the first method select the pairs."""
    scalars = select_plotted_parameters(scalars)
    matrices = {
        method: np.array([_get_scalar_draws(draws, scalar).ravel() for scalar in scalars])
        for method, draws in draws_by_method.items()
    }
    marginals = [
        _estimate_marginal(scalar.name, {method: matrix[index] for method, matrix in matrices.items()})
        for index, scalar in enumerate(scalars)
    ]
    pairs = _find_correlated_pairs(next(iter(matrices.values())))
    paired_indices = sorted({index for pair in pairs for index in pair})
    saved_indices = range(len(scalars)) if len(scalars) <= MAX_SCATTER_PARAMETERS else paired_indices
    points = {}
    for method, matrix in matrices.items():
        # Every parameter keeps the same draws, so that any two can be plotted against each other.
        sample = matrix[:, np.random.default_rng(0).permutation(matrix.shape[1])[:MAX_SCATTER_POINTS]]
        points[method] = {scalars[index].name: round_to_range(sample[index], 4) for index in saved_indices}
    return PosteriorPlot(marginals, [(scalars[first].name, scalars[second].name) for first, second in pairs], points)


def compute_chain_panels(draws: Arrays, scalars: Sequence[ScalarParameter]) -> list[ChainPanel]:
    """Return the traces and rank curves of the two parameters on which the chains differ most."""

    def compute_between_chain_ratio(scalar: ScalarParameter) -> float:
        chains = _get_scalar_draws(draws, scalar)
        return float(np.nan_to_num(chains.mean(1).var() / chains.var()))

    panels, probabilities = [], np.linspace(0, 1, 21)
    for scalar in sorted(scalars, key=compute_between_chain_ratio, reverse=True)[:2]:
        chains = _get_scalar_draws(draws, scalar)
        (ess,), (r_hat,) = compute_ess_and_r_hat(chains[..., None])
        step = -(-chains.shape[1] // MAX_TRACE_DRAWS)
        traces = round_to_range(chains[:MAX_TRACE_CHAINS, ::step], 4)
        ecdfs = (chains[:MAX_RANK_CHAINS, :, None] <= np.quantile(chains, probabilities)).mean(1)
        panels.append(ChainPanel(scalar.name, ess, r_hat, step, traces, (ecdfs - probabilities).round(3)))
    return panels


def _get_scalar_draws(draws: Arrays, scalar: ScalarParameter) -> Array:
    """Return [chains, draws]."""
    return np.moveaxis(draws[scalar.site_name], (0, 1), (-2, -1))[scalar.indices]


def _estimate_marginal(name: str, samples: Arrays) -> MarginalDensity:
    """Return binned kernel density estimates, reflected at both ends so that a mode at a boundary is kept."""
    quantiles = np.array([np.quantile(sample, [0.002, 0.25, 0.75, 0.998]) for sample in samples.values()])
    bulk_low, bulk_high = quantiles[:, 1].min(), quantiles[:, 2].max()
    margin = 8 * (bulk_high - bulk_low)  # a heavy tail must not hide the bulk
    low, high = max(quantiles.min(), bulk_low - margin), min(quantiles.max(), bulk_high + margin)
    edges = np.linspace(low, max(high, low + 1e-11 * abs(low) + 1e-290), BIN_COUNT + 1)
    bin_width, densities = edges[1] - edges[0], {}
    for (method, sample), (_, lower_quartile, upper_quartile, _) in zip(samples.items(), quantiles, strict=True):
        scale = min(sample.std(), (upper_quartile - lower_quartile) / 1.34)
        bandwidth = np.clip(scale * len(sample) ** -0.2 / bin_width, 0.7, BIN_COUNT / 16)
        kernel = np.exp(-0.5 * (np.arange(-KERNEL_RADIUS, KERNEL_RADIUS + 1) / bandwidth) ** 2)
        counts = np.pad(count_in_bins(sample, edges), KERNEL_RADIUS, "symmetric")
        smoothed_counts = np.convolve(counts, kernel / kernel.sum(), "valid")
        densities[method] = round_to_range(smoothed_counts / len(sample) / bin_width, 4)
    return MarginalDensity(name, np.array([edges[0] + bin_width / 2, edges[-1] - bin_width / 2]), densities)


def _find_correlated_pairs(matrix: Array) -> list[tuple[int, int]]:
    """Return the most correlated pairs of rows. Of perfectly correlated rows, such as two weights, one is used."""
    correlations = np.abs(np.nan_to_num(np.corrcoef(matrix))) if len(matrix) > 1 else np.ones((1, 1))
    indices = [index for index in range(len(matrix)) if not (correlations[index, :index] > 1 - 1e-9).any()]
    return sorted(combinations(indices, 2), key=lambda pair: -correlations[pair])[:MAX_PAIRS]
