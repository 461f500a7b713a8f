"""Histogram bins and rounding."""

import numpy as np

from workbench.utils.typing import Array

MAX_BINS = 60


def compute_robust_range(values: Array, counts: Array) -> tuple[float, float]:
    """Return the range without extreme outliers, which would put all the other values in one bin."""
    step = max(1, len(values) // 20_000)
    order = np.argsort(values[::step], kind="stable")
    cumulative_counts = np.cumsum(counts[::step][order])
    quantile_indices = np.searchsorted(cumulative_counts, cumulative_counts[-1] * np.array([0.03, 0.97]))
    low, high = values[::step][order][quantile_indices]
    margin = 5 * (high - low) or np.inf
    inliers = values[(values >= low - margin) & (values <= high + margin)]
    return float(inliers.min()), float(inliers.max())


def compute_bin_edges(values: Array, counts: Array, is_integer: bool, max_bin_count: int = MAX_BINS) -> Array:
    """Return equal bins. For rounded data each bin covers the same number of possible values, to avoid aliasing."""
    low, high = compute_robust_range(values, counts)
    target_bin_count = int(np.clip(2.6 * counts.sum() ** (1 / 3), 16, max_bin_count))
    resolution = 1.0 if is_integer else _find_resolution(values[:: max(1, len(values) // 5000)], high - low)
    if low == high:
        return low + np.array([-1.5, -0.5, 0.5, 1.5]) * (resolution or abs(low) / 10 or 1)
    if not resolution:
        return np.linspace(low, high, target_bin_count + 1)
    step_count = (high - low) / resolution + 1
    # Reported values cluster on round numbers, so a bin is 1, 2 or 5 times a power of ten steps wide.
    widths = np.outer(10.0 ** np.arange(13), [1, 2, 5]).ravel()
    nearest_width = widths[np.abs(np.log(widths * target_bin_count / step_count)).argmin()]
    width = 1 if is_integer and step_count <= max_bin_count else nearest_width
    return low - resolution / 2 + resolution * width * np.arange(np.ceil(step_count / width - 1e-6) + 1)


def count_in_bins(values: Array, edges: Array, weights: Array | None = None) -> Array:
    """Return the histogram over evenly spaced `edges`."""
    return np.histogram(values, len(edges) - 1, (edges[0], edges[-1]), weights=weights)[0]


def round_to_range(values: Array, digit_count: int = 5) -> Array:
    """Round to `digit_count` significant digits of the values' range, which suits data at any offset."""
    values = np.asarray(values, dtype=np.float64)
    extent = np.ptp(finite_values) if (finite_values := values[np.isfinite(values)]).size else 0
    return np.round(values, digit_count - int(np.ceil(np.log10(extent)))) if 1e-290 < extent < 1e15 else values


def _find_resolution(values: Array, extent: float) -> float:
    """Return the step that the values were rounded to, or 0 if there is none."""
    distinct_values = np.unique(values)
    if len(distinct_values) < 2 or (step := float(np.diff(distinct_values).min())) < extent / 2000:
        return 0.0
    multiples = (distinct_values - distinct_values[0]) / step
    return step if np.abs(multiples - multiples.round()).max() < 0.02 else 0.0
