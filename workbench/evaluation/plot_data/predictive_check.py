"""The predictive check: data sets simulated from a fit, compared with the observed one.

An array of `datasets` has a leading axis whose first entry is the observed data and whose others are the replicates.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from workbench.data.column_kinds import ColumnKind, find_column_key
from workbench.data.dataset import Dataset
from workbench.data.rows import Rows
from workbench.evaluation.estimates import Estimate, flatten_draws
from workbench.evaluation.plot_data.axes import Axis, get_column_names, list_observed_axes
from workbench.evaluation.plot_data.binning import compute_bin_edges, count_in_bins, round_to_range
from workbench.evaluation.plot_data.simulation import sample_observations, simulate_on_design
from workbench.inference.problem import Problem
from workbench.results.plot_data import PredictiveCheck, PredictivePanel, PredictiveStatistic
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array, Arrays

REPLICATE_COUNT = 100
MAX_ROWS = 10_000
MAX_COLUMNS = 4
MAX_PATTERNS = 16
BAND_PROBABILITIES = (0.05, 0.5, 0.95)


def compute_predictive_check(problem: Problem, method: str, estimate: Estimate) -> PredictiveCheck:
    """Simulate each replicate from one posterior draw, or from the point estimate if there are no draws."""
    dataset = problem.dataset
    rows = sample_observations(problem, max(500, min(MAX_ROWS, 40_000 // problem.program.column_count**2)))
    parts = [rows.columns, *_simulate_replicates(problem, estimate, rows)]
    columns = {key: np.concatenate([part[key] for part in parts]) for key in rows.columns}
    axes = list_observed_axes(problem)[:MAX_COLUMNS]
    datasets_by_axis = {axis: np.ascontiguousarray(axis.get_values(columns)).reshape(-1, len(rows)) for axis in axes}
    panels = [_compute_histogram_panel(axis, datasets) for axis, datasets in datasets_by_axis.items()]
    statistics = list(_compute_numeric_statistics(dataset, datasets_by_axis, rows))
    if key := find_column_key(dataset.kinds, ColumnKind.CATEGORIES):
        datasets = columns[key].reshape(-1, *rows.columns[key].shape)
        panels.append(_compute_pattern_panel(dataset, key, datasets))
        statistics += _compute_item_correlations(dataset, key, datasets)
    summaries = [
        _summarize_statistic(name, values)
        for name, values in statistics
        if np.isfinite(values).all() and np.ptp(values)
    ]
    return PredictiveCheck(method, estimate.draws is not None, REPLICATE_COUNT, len(rows), panels, summaries)


def _simulate_replicates(problem: Problem, estimate: Estimate, design: Rows) -> Iterator[Arrays]:
    assert estimate.parameters is not None
    rng = problem.create_rng(RandomStream.PREDICTIVE_CHECK)
    seed = int(rng.integers(2**62))
    if estimate.fit.draws is None:
        yield simulate_on_design(problem, estimate.parameters, design, REPLICATE_COUNT, seed)[0]
        return
    (chain_count, draw_count), site_draws = estimate.fit.draws.shape[:2], flatten_draws(problem, estimate)
    for index in range(REPLICATE_COUNT):
        draw_index = index % chain_count * draw_count + rng.integers(draw_count)
        parameters = {name: draws[draw_index] for name, draws in site_draws.items()}
        yield simulate_on_design(problem, parameters, design, 1, seed + 1000 * index)[0]


def _compute_histogram_panel(axis: Axis, datasets: Array) -> PredictivePanel:
    edges = compute_bin_edges(datasets[0], np.ones(datasets.shape[1]), axis.is_integer, max_bin_count=30)
    counts = np.array([count_in_bins(values, edges) for values in datasets])
    return PredictivePanel(axis.label, counts[0], _compute_band(counts), round_to_range(edges, 7), axis.is_integer)


def _compute_pattern_panel(dataset: Dataset, key: str, datasets: Array) -> PredictivePanel:
    """Count the most frequent response patterns of the first few items."""
    item_count = max(1, int((np.cumprod([float(len(levels)) for levels in dataset.levels]) <= 32).sum()))
    level_names = [("NA", *levels) for levels in dataset.levels[:item_count]]
    shape = list(map(len, level_names))
    codes = np.ravel_multi_index(tuple(np.moveaxis(datasets[..., :item_count].astype(int) + 1, -1, 0)), shape)
    counts = np.array([np.bincount(dataset_codes, minlength=np.prod(shape)) for dataset_codes in codes])
    patterns = [code for code in np.argsort(-counts.sum(0), kind="stable")[:MAX_PATTERNS] if counts[:, code].any()]
    pattern_names = [
        ", ".join(names[level] for names, level in zip(level_names, np.unravel_index(code, shape), strict=True))
        for code in patterns
    ]
    label, counts = ", ".join(get_column_names(dataset, key)[:item_count]), counts[:, patterns]
    return PredictivePanel(label, counts[0], _compute_band(counts), pattern_names=pattern_names)


def _compute_band(counts: Array) -> Array:
    return np.quantile(counts[1:], BAND_PROBABILITIES, axis=0).round(2)


def _compute_numeric_statistics(
    dataset: Dataset, datasets_by_axis: Mapping[Axis, Array], rows: Rows
) -> Iterator[tuple[str, Array]]:
    """Yield each statistic's name and its value in each data set."""
    z_scores = {}
    for axis, datasets in datasets_by_axis.items():
        if dataset.kinds[axis.key] is ColumnKind.TOSS or np.isin(datasets, (0, 1)).all():
            yield f"{axis.label}: mean", datasets.mean(1)
            continue
        z = z_scores[axis.label] = _standardize_rows(datasets)
        squares = z * z
        yield f"{axis.label}: standard deviation", datasets.std(1)
        yield f"{axis.label}: skewness", (squares * z).mean(1)
        if len(datasets_by_axis) == 1:
            yield f"{axis.label}: kurtosis", (squares * squares).mean(1)
        if dataset.kinds[axis.key] is ColumnKind.COUNT:
            yield f"{axis.label}: share of zeros", (datasets == 0).mean(1)
        if len(datasets_by_axis) <= 2:
            yield f"{axis.label}: least", datasets.min(1)
            yield f"{axis.label}: greatest", datasets.max(1)
    yield from _compute_correlations(list(z_scores.items()))
    if (key := find_column_key(dataset.kinds, ColumnKind.PREDICTORS)) and z_scores:
        label, response_z = next(iter(z_scores.items()))
        names = get_column_names(dataset, key)[:MAX_COLUMNS]
        for name, z in zip(names, _standardize_rows(rows.columns[key].T), strict=False):
            yield f"{label} and {name}: correlation", (response_z * z).mean(1)
            yield f"{label} and {name} squared: correlation", (response_z * _standardize_rows(z[None] ** 2)).mean(1)


def _compute_item_correlations(dataset: Dataset, key: str, datasets: Array) -> Iterator[tuple[str, Array]]:
    """Correlate the indicators of the items' modal levels, which shows association that the components miss."""
    z_scores = []
    for index, name in enumerate(get_column_names(dataset, key)[: MAX_COLUMNS + 1]):
        codes = datasets[..., index]
        mode = np.bincount(codes[0][codes[0] >= 0].astype(int), minlength=1).argmax()
        z_scores.append((f"{name} = {dataset.levels[index][mode]}", _standardize_rows((codes == mode).astype(float))))
    return _compute_correlations(z_scores)


def _compute_correlations(z_scores: list[tuple[str, Array]]) -> Iterator[tuple[str, Array]]:
    for (first_label, first_z), (second_label, second_z) in combinations(z_scores, 2):
        yield f"{first_label} and {second_label}: correlation", (first_z * second_z).mean(1)


def _standardize_rows(matrix: Array) -> Array:
    centered = matrix - matrix.mean(1, keepdims=True)
    scales = centered.std(1, keepdims=True)
    return centered / np.where(scales > 0, scales, 1)


def _summarize_statistic(name: str, values: Array) -> PredictiveStatistic:
    observed, replicated = values[0], values[1:]
    is_tied = np.abs(replicated - observed) <= 1e-9 * np.ptp(values)
    p_value = np.where(is_tied, 0.5, replicated > observed).mean()
    return PredictiveStatistic(name, float(observed), np.quantile(replicated, BAND_PROBABILITIES), float(p_value))
