"""A study's figures. Error bars extend 1.96 Monte Carlo standard errors."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import batched
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.catalog.methods import METHODS
from workbench.reporting.figures.canvas import (
    LegendEntry,
    add_legend,
    create_line_entry,
    create_panels,
    create_patch_entry,
    to_float_array,
    truncate_label,
)
from workbench.reporting.study_cells import format_sample_size, group_by_cell
from workbench.reporting.styles import (
    DATA_COLOR,
    GRID_COLOR,
    MUTED_COLOR,
    PlotStyle,
    get_component_style,
    get_method_style,
)
from workbench.results.study import (
    NOMINAL_COVERAGE,
    Calibration,
    CellKey,
    MethodPerformance,
    ParameterSummary,
    StudyRecord,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COVERED_COLOR, MISSED_COLOR = "#8fa3b8", "#b3261e"
ERROR_BAR_Z_SCORE = 1.96
MAX_SERIES = 8
MAX_CELLS = 18
MIN_ANNOTATED_FAILURE_RATE = 0.05


class PlottedMeasure[R](NamedTuple):
    label: str
    get_value_and_mcse: Callable[[R], tuple[float | None, float | None]]
    scale: float = 1


BIAS = PlottedMeasure[ParameterSummary]("bias", lambda row: (row.bias, row.bias_mcse))
COVERAGE = PlottedMeasure[ParameterSummary]("coverage", lambda row: (row.coverage, row.coverage_mcse))
ERROR = PlottedMeasure[MethodPerformance]("relative error", lambda row: (row.error, row.error_mcse))
ACCURACY = PlottedMeasure[MethodPerformance]("accuracy %", lambda row: (row.accuracy, row.accuracy_mcse), 100)


class CellSeries(NamedTuple):
    """The cells along one x axis."""

    title: str
    axis_label: str  # empty if the axis lists scenarios and not sizes
    sizes: dict[CellKey, int]


def draw_against_sample_size(record: StudyRecord, measure: PlottedMeasure[ParameterSummary]) -> Figure:
    """Draw a row of panels for each series of cells, and a column for each plotted parameter."""
    from matplotlib.ticker import PercentFormatter

    parameters, styles = record.plotted_parameters, _get_styles(record)
    estimates = {(row.cell, row.method, row.parameter): measure.get_value_and_mcse(row) for row in record.summary}
    failure_rates = {(row.cell, row.method): row.failure_rate for row in record.performance}
    all_series, column_count = _group_into_series(list(group_by_cell(record.summary))), min(len(parameters), 3)
    panels = [(series, parameter) for series in all_series[:MAX_SERIES] for parameter in parameters]
    figure, all_axes = create_panels(
        len(panels), column_count, 1.35, gap=(0.55, 0.75), legend_row_count=_count_legend_rows(styles)
    )
    for index, (axes, ((title, axis_label, sizes), parameter)) in enumerate(zip(all_axes, panels, strict=True)):
        positions = np.log(list(sizes.values())) if axis_label else np.arange(len(sizes))
        spacing = min(np.diff(positions), default=1) * min(0.07, 0.4 / len(styles))
        axes.axhline(NOMINAL_COVERAGE if measure is COVERAGE else 0, color=MUTED_COLOR, linewidth=0.6)
        for method_index, (method, style) in enumerate(styles.items()):
            values, mcses = to_float_array([estimates.get((cell, method, parameter), (None, None)) for cell in sizes]).T
            x, margins = positions + spacing * (method_index - (len(styles) - 1) / 2), ERROR_BAR_Z_SCORE * mcses
            axes.vlines(x, values - margins, values + margins, style.color, linewidth=0.7)
            options = style.marker_options | (style.line_options if axis_label else {})
            axes.plot(x, values, clip_on=False, markersize=3.5, linewidth=0.9, **options)
            for cell, position, value in zip(sizes, x, values, strict=True):
                _annotate_failure_rate(
                    axes, position, value, failure_rates.get((cell, method)), bool(position > positions.mean())
                )
        tick_labels = [
            f"{size:,}" if axis_label else truncate_label(cell.scenario, 36 // len(sizes))
            for cell, size in sizes.items()
        ]
        axes.set_xticks(positions, tick_labels)
        prefix = title and f"{truncate_label(title, 84 // column_count - len(parameter))}: "
        axes.set(title=prefix + parameter, xlabel=axis_label)
        if len(sizes) == 1:
            axes.set_xlim(positions[0] - 0.5, positions[0] + 0.5)
        if index % column_count == 0:
            axes.set_ylabel(measure.label)
        if measure is COVERAGE:
            axes.set_ylim(max(0, min(0.84, axes.get_ylim()[0])), 1.01)
            axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    _add_method_legend(figure, styles)
    return figure


def _group_into_series(cells: Sequence[CellKey]) -> list[CellSeries]:
    """Vary whichever of rows and trials has more values in a scenario. If no size varies, scenarios are the axis."""
    series = []
    for scenario in dict.fromkeys(cell.scenario for cell in cells):
        members = [cell for cell in cells if cell.scenario == scenario]
        members.sort(key=lambda cell: (cell.row_count, cell.trial_count or 0))
        row_counts = dict.fromkeys(cell.row_count for cell in members)
        trial_counts = dict.fromkeys(cell.trial_count for cell in members)
        if len(trial_counts) > len(row_counts):
            for row_count in row_counts:
                title = scenario if len(row_counts) == 1 else f"{scenario}, n = {row_count:,}"
                sizes = {cell: cell.trial_count or 0 for cell in members if cell.row_count == row_count}
                series.append(CellSeries(title, "trials", sizes))
        else:
            for trial_count in trial_counts:
                title = scenario if len(trial_counts) == 1 else f"{scenario}, {trial_count:,} trials"
                sizes = {cell: cell.row_count for cell in members if cell.trial_count == trial_count}
                series.append(CellSeries(title, "rows", sizes))
    if 1 < len(cells) == len(series):
        return [CellSeries("", "", dict.fromkeys(batch, 0)) for batch in batched(cells, 4, strict=False)]
    return series


def draw_zip_plots(record: StudyRecord, scenario: str) -> Figure:
    """Draw a row of panels for each sample size of `scenario`, and a column for each method."""
    plots = {(row.cell, row.method): row for row in record.zip_plots if row.scenario == scenario}
    failure_rates = {(row.cell, row.method): row.failure_rate for row in record.performance}
    plots_by_cell = group_by_cell(plots.values())
    methods = [name for name in record.method_names if any(row.method == name for row in plots.values())]
    cells, method_column_count = list(plots_by_cell)[:MAX_SERIES], min(len(methods), 8)
    panels_per_cell = math.ceil(len(methods) / method_column_count) * method_column_count
    cells_per_row = max(1, 4 // method_column_count) if len(cells) > 1 else 1
    column_count, gap = method_column_count * cells_per_row, (0.14 if cells_per_row == 1 else 0.52, 0.55)
    figure, all_axes = create_panels(
        len(cells) * panels_per_cell, column_count, 1.15, left=0.55, gap=gap, legend_row_count=1
    )
    for index, axes in enumerate(all_axes):
        cell, method_index = cells[index // panels_per_cell], index % panels_per_cell
        if method_index >= len(methods):
            axes.set_visible(False)
            continue
        axes.set(title=truncate_label(methods[method_index], 80 // column_count), ylim=(0, 100), yticks=[])
        if index % method_column_count == 0:
            axes.set(ylabel=format_sample_size(cell), yticks=[0, 50, 95])
            axes.yaxis.set_label_coords(-0.28 / (axes.get_position().width * figure.get_figwidth()), 0.5)
        # A quantile sets the limits, because a few extreme intervals would compress all the others into a line.
        magnitudes = np.abs(np.concatenate([np.r_[row.lower, row.upper] for row in plots_by_cell[cell]]))
        limit = 1.3 * float(np.quantile(magnitudes[magnitudes > 0], 0.95))
        axes.set_xlim(-limit, limit)
        axes.locator_params(axis="x", nbins=3, symmetric=True)
        if (failure_rate := failure_rates[cell, methods[method_index]] or 0) >= MIN_ANNOTATED_FAILURE_RATE:
            label = f"{failure_rate:.0%} failed"
            axes.text(0.02, 0.02, label, color=MISSED_COLOR, fontsize=6.5, transform=axes.transAxes)
        if plot := plots.get((cell, methods[method_index])):
            colors = np.where((plot.lower <= 0) & (plot.upper >= 0), COVERED_COLOR, MISSED_COLOR).tolist()
            centiles = (np.arange(len(colors)) + 0.5) * 100 / len(colors)
            axes.hlines(centiles, plot.lower, plot.upper, colors, linewidth=min(2, 75 / len(colors)))
        else:
            axes.text(0, 50, "no intervals", color=MUTED_COLOR, ha="center", backgroundcolor="white")
        axes.axvline(0, color=MUTED_COLOR, linewidth=0.6)
        axes.axhline(95, color=MUTED_COLOR, linewidth=0.6, linestyle="dashed")
    colors_by_label = {"covers the truth": COVERED_COLOR, "misses it": MISSED_COLOR}
    add_legend(figure, [create_line_entry(label, color=color) for label, color in colors_by_label.items()])
    return figure


def draw_against_time(record: StudyRecord, measure: PlottedMeasure[MethodPerformance]) -> Figure:
    """Draw a panel for each cell, with one point for each method."""
    from matplotlib.ticker import NullLocator

    cells, styles = list(group_by_cell(record.performance).items())[:MAX_CELLS], _get_styles(record)
    column_count = 2 if len(cells) in (2, 4) else 3
    figure, all_axes = create_panels(
        len(cells), column_count, 1.2, gap=(0.55, 0.7), legend_row_count=_count_legend_rows(styles)
    )
    durations = [row.seconds for _, rows in cells for row in rows if row.seconds] or [1]
    for index, (axes, (cell, rows)) in enumerate(zip(all_axes, cells, strict=True)):
        for row in rows:
            value, mcse = measure.get_value_and_mcse(row)
            if value is not None and row.seconds:
                style = styles[row.method]
                y, margin = measure.scale * value, ERROR_BAR_Z_SCORE * measure.scale * (mcse or 0)
                axes.vlines(row.seconds, y - margin, y + margin, style.color, linewidth=0.7)
                axes.plot(row.seconds, y, markersize=4.5, **style.marker_options)
                _annotate_failure_rate(axes, row.seconds, y, row.failure_rate)
        axes.set(xscale="log", xlim=(min(durations) / 4, max(durations) * 4), xlabel="seconds per fit")
        size = format_sample_size(cell)
        axes.set_title(f"{truncate_label(cell.scenario, max(8, 108 // column_count - len(size)))}, {size}", fontsize=8)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.ticklabel_format(axis="y", useOffset=False)
        if index % column_count == 0:
            axes.set_ylabel(measure.label)
    _add_method_legend(figure, styles)
    return figure


def draw_rank_ecdfs(record: StudyRecord, rows: Sequence[Calibration]) -> Figure:
    """Draw each quantity's ECDF of ranks minus the uniform CDF, for the methods of one cell."""
    all_styles = _get_styles(record)
    styles = {row.method: all_styles[row.method] for row in rows}
    names = list(dict.fromkeys(test.name for row in rows for test in row.quantities))
    column_count = 3 if len(names) in (5, 6, 9) else 4
    figure, all_axes = create_panels(
        len(names), column_count, 1.0, gap=(0.2, 0.45), legend_row_count=_count_legend_rows(styles)
    )
    band = max(rows, key=lambda row: row.fit_count).band
    grid = np.arange(1, band.shape[1] + 1) / (band.shape[1] + 1)
    deviations = {(row.method, test.name): test.ecdf - grid for row in rows for test in row.quantities}
    limit = 1.1 * max(np.abs(deviation).max() for deviation in (band - grid, *deviations.values()))
    line_options: dict[str, Any] = {"markevery": 24, "markersize": 3, "linewidth": 1}
    for index, (axes, name) in enumerate(zip(all_axes, names, strict=True)):
        axes.fill_between(grid, *(band - grid), color=GRID_COLOR, linewidth=0)
        axes.axhline(0, color=DATA_COLOR, linewidth=0.6)
        for method, style in styles.items():
            if (method, name) in deviations:
                axes.plot(grid, deviations[method, name], color=style.color, marker=style.marker, **line_options)
        axes.set_title(truncate_label(name, 28), fontsize=7.5)
        axes.set(xlim=(0, 1), ylim=(-limit, limit), xticks=[])
        if index % column_count:
            axes.set_yticks([])
        else:
            axes.set_ylabel("ECDF − uniform")
        if index >= len(names) - column_count:
            axes.set_xticks([0, 0.5, 1], ["0", "½", "1"])
            axes.set_xlabel("rank of the truth")
    _add_method_legend(figure, styles, create_patch_entry("band", color=GRID_COLOR))
    return figure


def _annotate_failure_rate(
    axes: Axes, x: float, y: float, failure_rate: float | None, is_label_on_left: bool = False
) -> None:
    """Label a point that omits failed fits, since it can look better than the method is."""
    if failure_rate and failure_rate >= MIN_ANNOTATED_FAILURE_RATE and math.isfinite(y):
        options: dict[str, Any] = {"color": MISSED_COLOR, "fontsize": 6.5, "va": "bottom"}
        offset, alignment = (-5, "right") if is_label_on_left else (5, "left")
        label = f"{failure_rate:.0%} failed"
        axes.annotate(label, (x, y), (offset, 3), textcoords="offset points", ha=alignment, **options)


def _get_styles(record: StudyRecord) -> dict[str, PlotStyle]:
    """Return each method's style. Users' competitors take the component palette, which shares no color with it."""
    competitors = [name for name in record.method_names if name not in METHODS]
    return {
        name: get_method_style(name) if name in METHODS else get_component_style(1 + competitors.index(name))
        for name in record.method_names
    }


def _count_legend_columns(styles: Mapping[str, PlotStyle]) -> int:
    return 7 if max(map(len, styles)) <= 9 else 4


def _count_legend_rows(styles: Mapping[str, PlotStyle]) -> int:
    return math.ceil(len(styles) / _count_legend_columns(styles))


def _add_method_legend(figure: Figure, styles: Mapping[str, PlotStyle], *extra_entries: LegendEntry) -> None:
    entries = [create_line_entry(truncate_label(name, 22), **style.marker_options) for name, style in styles.items()]
    add_legend(figure, [*entries, *extra_entries], _count_legend_columns(styles))
