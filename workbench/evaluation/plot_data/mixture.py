"""The data with each method's fitted mixture, in the form that suits the column kinds."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from workbench.data.column_kinds import ColumnKind, find_column_key
from workbench.data.rows import Rows
from workbench.errors import ModelError
from workbench.evaluation.plot_data.axes import Axis, get_column_names, list_observed_axes
from workbench.evaluation.plot_data.binning import (
    compute_bin_edges,
    compute_robust_range,
    count_in_bins,
    round_to_range,
)
from workbench.evaluation.plot_data.simulation import sample_observations, simulate_on_design
from workbench.inference.problem import Problem
from workbench.results.plot_data import (
    ComponentMoments,
    DensityPlot,
    EllipsePlot,
    FrequencyPlot,
    MixturePlot,
    ProfilePlot,
    RegressionPanel,
    RegressionPlot,
)
from workbench.utils.indexing import select_evenly_spaced
from workbench.utils.typing import Array, Arrays

ParametersByMethod = Mapping[str, Arrays]

MAX_POINTS = 800
MAX_OUTCOMES = 50_000
MAX_RESPONSES = 40
MAX_PANELS = 6
MAX_ELLIPSE_COLUMNS = 4
MAX_ENUMERATED_TRIALS = 20  # up to this, every possible number of successes gets a bin
MIN_ELLIPSE_ROWS = 20
SIMULATED_ROW_COUNT = 20_000
LINE_POINT_COUNT = 25


def compute_mixture_plot(problem: Problem, parameters_by_method: ParametersByMethod) -> MixturePlot:
    """Return the plot of every method's fit, with the components of the first method. Call inside isolation."""
    axes = list_observed_axes(problem)
    match sorted(problem.dataset.kinds.values()), axes:
        case _, []:
            return _compute_profile_plot(problem, parameters_by_method)
        case [ColumnKind.COUNTS], _ if problem.rows.to_matrix().max() <= 1:
            return _compute_profile_plot(problem, parameters_by_method)
        case [ColumnKind.NUMBER | ColumnKind.NUMBERS], [axis]:
            return _compute_density_plot(problem, parameters_by_method, axis)
        case [ColumnKind.NUMBER, *others], [axis] if set(others) == {ColumnKind.PREDICTORS}:
            return _compute_regression_plot(problem, parameters_by_method, axis)
        case _, [axis]:
            return _compute_frequency_plot(problem, parameters_by_method, axis)
        case _:
            return _compute_ellipse_plot(problem, parameters_by_method, axes)


def _compute_log_joint(problem: Problem, parameters: Arrays, columns: Arrays) -> Array:
    """Return log p(row, component), [components, rows], with −inf outside the support and in a masked row."""
    rows = Rows(columns, np.ones(len(next(iter(columns.values())))))
    log_joint = problem.program.compute_log_joint(parameters, rows)
    return np.where(np.isnan(log_joint) | (problem.program.compute_row_weights(rows) == 0), -np.inf, log_joint)


def _simulate_memberships(problem: Problem, parameters: Arrays) -> tuple[Arrays, Array]:
    """Return about SIMULATED_ROW_COUNT simulated rows and their component indicators, [components, rows]."""
    design = sample_observations(problem, SIMULATED_ROW_COUNT)
    columns, component_indices = simulate_on_design(problem, parameters, design, SIMULATED_ROW_COUNT // len(design))
    return columns, (component_indices == np.arange(problem.component_count)[:, None]).astype(np.float64)


def _compute_histogram_edges(problem: Problem, axis: Axis) -> Array:
    rows, trials_key = problem.rows, find_column_key(problem.dataset.kinds, ColumnKind.TRIALS)
    if axis.is_integer and trials_key and rows.columns[trials_key].max() <= MAX_ENUMERATED_TRIALS:
        return np.arange(rows.columns[trials_key].max() + 2) - 0.5
    return compute_bin_edges(axis.get_values(rows.columns), rows.counts, axis.is_integer)


def _describe_histogram(problem: Problem, axis: Axis, edges: Array, curves: Arrays) -> dict[str, Any]:
    """Return the fields of a `HistogramPlot`. `curves` has each method's expected counts, [components, points]."""
    observed_counts = count_in_bins(axis.get_values(problem.rows.columns), edges, problem.rows.counts)
    return {
        "method": next(iter(curves), None),
        "label": axis.label,
        "edges": round_to_range(edges, 7),
        "observed_counts": observed_counts,
        "outside_count": round(problem.rows.total - observed_counts.sum()),
        "expected_counts": {method: round_to_range(counts.sum(0), 6) for method, counts in curves.items()},
        "component_counts": list(map(round_to_range, next(iter(curves.values()), ()))),
    }


def _compute_density_plot(problem: Problem, parameters_by_method: ParametersByMethod, axis: Axis) -> DensityPlot:
    rows, edges = problem.rows, _compute_histogram_edges(problem, axis)
    values = axis.get_values(rows.columns)
    # The grid stays inside the data's range, which is inside the model's support, and is densest where the rows are.
    low, high = compute_robust_range(values, rows.counts)
    low, high = (low, high) if low < high else (edges[0], edges[-1])
    grid = np.unique(np.r_[np.linspace(low, high, 160), values[select_evenly_spaced(len(rows), 100)].clip(low, high)])
    columns = {axis.key: grid.reshape(-1, *rows.columns[axis.key].shape[1:])}
    curves = {
        method: rows.total * (edges[1] - edges[0]) * np.exp(_compute_log_joint(problem, parameters, columns))
        for method, parameters in parameters_by_method.items()
    }
    return DensityPlot(**_describe_histogram(problem, axis, edges, curves), grid=round_to_range(grid, 7))


def _compute_frequency_plot(problem: Problem, parameters_by_method: ParametersByMethod, axis: Axis) -> FrequencyPlot:
    """The expected counts are exact if the outcomes can be enumerated, and otherwise simulated."""
    edges, curves = _compute_histogram_edges(problem, axis), {}
    outcomes = _enumerate_outcomes(problem, axis, edges)
    for method, parameters in parameters_by_method.items():
        if outcomes is None:
            columns, indicators = _simulate_memberships(problem, parameters)
            weights = indicators * problem.rows.total / indicators.shape[1]
        else:
            columns = outcomes.columns
            weights = np.exp(_compute_log_joint(problem, parameters, columns)) * outcomes.counts
        curves[method] = np.array([count_in_bins(axis.get_values(columns), edges, row) for row in weights])
    histogram_fields = _describe_histogram(problem, axis, edges, curves)
    return FrequencyPlot(**histogram_fields, is_integer=axis.is_integer, is_simulated=outcomes is None)


def _enumerate_outcomes(problem: Problem, axis: Axis, edges: Array) -> Rows | None:
    """Return every possible row, counted once for each observation that could have produced it. None if too many."""
    rows, trials_key = problem.rows, find_column_key(problem.dataset.kinds, ColumnKind.TRIALS)
    if not (axis.is_integer or axis.trials_key) or set(rows.columns) - {axis.key, trials_key}:
        return None
    if axis.trials_key is None:
        trial_count = rows.columns[trials_key][0] if trials_key else np.inf
        first, last = max(0, np.ceil(edges[0])), min(trial_count, np.floor(edges[-1]))
        if last - first > MAX_OUTCOMES:
            return None
        outcomes = np.arange(first, last + 1, dtype=np.float64)
        columns = {axis.key: outcomes} | ({trials_key: np.full(len(outcomes), trial_count)} if trials_key else {})
        return Rows(columns, np.full(len(outcomes), rows.total))
    trial_counts, inverse = np.unique(rows.columns[axis.trials_key], return_inverse=True)
    if (trial_counts + 1).sum() > MAX_OUTCOMES:
        return None
    outcome_counts = trial_counts.astype(int) + 1
    outcomes = np.concatenate([np.arange(count, dtype=np.float64) for count in outcome_counts])
    columns = {axis.key: outcomes, axis.trials_key: trial_counts.repeat(outcome_counts)}
    return Rows(columns, np.bincount(inverse, rows.counts).repeat(outcome_counts))


def _sample_points(problem: Problem, parameters_by_method: ParametersByMethod) -> tuple[Rows, Array]:
    """Return a sample of the rows, and each one's most probable component under the first method, or −1."""
    rows = sample_observations(problem, MAX_POINTS)
    if not parameters_by_method:
        return rows, np.full(len(rows), -1)
    return rows, _compute_log_joint(problem, next(iter(parameters_by_method.values())), rows.columns).argmax(0)


def _estimate_moments(
    problem: Problem, parameters: Arrays, rows: Rows, axes: list[Axis]
) -> list[ComponentMoments | None]:
    """Estimate each component's moments from rows simulated on the design of `rows`, which works for any family."""
    repeat_count = max(1, min(SIMULATED_ROW_COUNT, 4_000_000 // problem.program.column_count**2) // len(rows))
    try:
        columns, simulated_indices = simulate_on_design(problem, parameters, rows, repeat_count)
    except ModelError:  # the program cannot simulate, so the points are drawn without ellipses
        return [None] * problem.component_count
    matrix = np.column_stack([axis.get_values(columns) for axis in axes])
    samples = (matrix[simulated_indices == index] for index in range(problem.component_count))
    return [
        ComponentMoments(sample.mean(0), np.cov(sample.T)) if len(sample) >= MIN_ELLIPSE_ROWS else None
        for sample in samples
    ]


def _compute_ellipse_plot(problem: Problem, parameters_by_method: ParametersByMethod, axes: list[Axis]) -> EllipsePlot:
    rows, component_indices = _sample_points(problem, parameters_by_method)
    plotted_axes = axes[:MAX_ELLIPSE_COLUMNS]
    moments = {
        method: _estimate_moments(problem, parameters, rows, plotted_axes)
        for method, parameters in parameters_by_method.items()
    }
    return EllipsePlot(
        method=next(iter(parameters_by_method), None),
        labels=[axis.label for axis in plotted_axes],
        column_count=len(axes),
        column_pairs=list(combinations(range(len(plotted_axes)), 2)),
        points=[round_to_range(axis.get_values(rows.columns)) for axis in plotted_axes],
        component_indices=component_indices,
        moments=moments,
    )


def _compute_regression_plot(problem: Problem, parameters_by_method: ParametersByMethod, axis: Axis) -> RegressionPlot:
    """Each predictor gets a panel of partial residuals, with the other predictors at their means."""
    keys, component_count = [key for key in problem.dataset.kinds if key != axis.key], problem.component_count
    rows, component_indices = _sample_points(problem, parameters_by_method)
    x, y = np.hstack([rows.columns[key] for key in keys]), axis.get_values(rows.columns)
    names = [name for key in keys for name in get_column_names(problem.dataset, key)]
    split_indices = np.cumsum([rows.columns[key].shape[1] for key in keys])[:-1]
    predictor_means = np.hstack([problem.rows.counts @ problem.rows.columns[key] for key in keys]) / problem.rows.total
    margin = np.ptp(y) or 1.0
    limits = (max(y.min() - margin, y.min() / 100 if y.min() > 0 else -np.inf), y.max() + margin)

    def find_modes(parameters: Arrays, predictors: Array, components: Array) -> Array:
        """Return the mode of the response in `components[i]` at `predictors[i]`, by successively finer grids."""
        low, high = np.tile(limits, (len(predictors), 1)).T
        indices, fractions = np.arange(len(predictors)), np.linspace(0, 1, 17)
        for _ in range(4):
            grid = low[:, None] + (high - low)[:, None] * fractions
            parts = np.hsplit(predictors.repeat(len(fractions), 0), split_indices)
            columns = {axis.key: grid.ravel(), **dict(zip(keys, parts, strict=True))}
            log_joint = _compute_log_joint(problem, parameters, columns).reshape(component_count, *grid.shape)
            best = log_joint[components, indices].argmax(1)
            low, high = grid[indices, (best - 1).clip(0)], grid[indices, (best + 1).clip(0, len(fractions) - 1)]
        return np.where((low > limits[0]) & (high < limits[1] - 1e-6 * margin), (low + high) / 2, np.nan)

    def predict_rows(predictors: Array) -> Array | float:
        """Return the first method's modes at the sampled rows. A single predictor needs no adjustment."""
        if len(names) == 1 or not parameters_by_method:
            return 0.0
        return find_modes(next(iter(parameters_by_method.values())), predictors, component_indices)

    residuals, panels = y - predict_rows(x), []
    line_components = np.arange(component_count).repeat(LINE_POINT_COUNT)
    for index, name in enumerate(names[:MAX_PANELS]):
        is_varied = np.arange(len(names)) == index
        grid = np.linspace(x[:, index].min(), x[:, index].max(), LINE_POINT_COUNT)
        line_predictors = np.tile(np.where(is_varied, grid[:, None], predictor_means), (component_count, 1))
        lines = {
            method: round_to_range(find_modes(parameters, line_predictors, line_components).reshape(-1, len(grid)))
            for method, parameters in parameters_by_method.items()
        }
        partial_residuals = residuals + predict_rows(np.where(is_varied, x, predictor_means))
        panels.append(
            RegressionPanel(name, round_to_range(x[:, index]), round_to_range(partial_residuals), grid, lines)
        )
    return RegressionPlot(next(iter(parameters_by_method), None), axis.label, len(names), component_indices, panels)


def _compute_profile_plot(problem: Problem, parameters_by_method: ParametersByMethod) -> ProfilePlot:
    """A response is an item index and a level index. A binary item shows only its second level."""
    dataset, counts = problem.dataset, problem.rows.counts
    key = find_column_key(dataset.kinds, ColumnKind.CATEGORIES, ColumnKind.COUNTS)
    assert key is not None
    item_levels = dataset.levels or [("0", "1")] * dataset.columns[key].shape[1]
    responses = [
        (item, level) for item, levels in enumerate(item_levels) for level in range(len(levels) == 2, len(levels))
    ]
    plotted, names, codes = responses[:MAX_RESPONSES], get_column_names(dataset, key), problem.rows.columns[key]
    proportions = [counts @ (codes[:, item] == level) / (counts @ (codes[:, item] >= 0)) for item, level in plotted]
    return ProfilePlot(
        method=next(iter(parameters_by_method), None),
        labels=[f"{names[item]} = {item_levels[item][level]}" for item, level in plotted],
        response_count=len(responses),
        observed_proportions=round_to_range(np.array(proportions)),
        probabilities={
            method: round_to_range(_compute_response_probabilities(problem, parameters, key, plotted))
            for method, parameters in parameters_by_method.items()
        },
    )


def _compute_response_probabilities(
    problem: Problem, parameters: Arrays, key: str, responses: list[tuple[int, int]]
) -> Array:
    """Return [components, responses]: exact if the program sums out missing responses, and otherwise simulated."""
    items, levels = np.array(responses).T
    if len(problem.rows.columns) == 1 and problem.dataset.levels:
        codes = np.full((len(responses) + 1, len(problem.dataset.levels)), -1.0)  # the last row has no response
        codes[np.arange(len(responses)), items] = levels
        with suppress(IndexError, RuntimeError, ValueError):  # a program may reject missing responses
            joint = np.exp(_compute_log_joint(problem, parameters, {key: codes}))
            if np.isclose(joint[:, -1].sum(), 1):
                return joint[:, :-1] / joint[:, -1:]
    columns, indicators = _simulate_memberships(problem, parameters)
    codes = columns[key][:, items]
    return indicators @ (codes == levels) / (indicators @ (codes >= 0))
