"""Figures of the data against the fits: one function for each kind of mixture plot, and the predictive check."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.reporting.figures.canvas import (
    LegendEntry,
    add_legend,
    add_line_collection,
    compute_marker_offsets,
    count_legend_rows,
    create_line_entry,
    create_method_entry,
    create_panels,
    create_patch_entry,
    estimate_label_width,
    set_integer_ticks,
    truncate_label,
)
from workbench.reporting.styles import (
    DATA_COLOR,
    GRID_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    get_component_style,
    get_method_style,
)
from workbench.results.plot_data import (
    ComponentMoments,
    DensityPlot,
    EllipsePlot,
    FrequencyPlot,
    HistogramPlot,
    MixturePlot,
    PredictiveCheck,
    ProfilePlot,
    RegressionPlot,
)
from workbench.utils.typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ELLIPSE_RADIUS = np.sqrt(-2 * np.log(0.05))  # encloses 95% of a standard bivariate normal
COMPONENT_LEGEND_COLUMN_COUNT = 5


def draw_mixture_plot(plot: MixturePlot) -> Figure:
    return MIXTURE_FIGURES[type(plot)](plot)


def draw_density_plot(plot: DensityPlot) -> Figure:
    entries = [create_method_entry(name, marker=False) for name in plot.expected_counts]
    figure, axes = _draw_histogram(plot, entries, 1, facecolor=GRID_COLOR, edgecolor=DATA_COLOR, linewidth=0.6)
    for index, counts in enumerate(_get_shaded_components(plot)):
        color = get_component_style(index).color
        axes.fill_between(plot.grid, counts, facecolor=(color, 0.2), edgecolor=(color, 0.8), linewidth=0.7)
    for name, counts in plot.expected_counts.items():
        axes.plot(plot.grid, counts, **get_method_style(name).line_options)
    # The cap keeps a narrow component from compressing the histogram.
    axes.set_ylim(0, min(axes.get_ylim()[1], 2.5 * plot.observed_counts.max()))
    return figure


def draw_frequency_plot(plot: FrequencyPlot) -> Figure:
    entries = [create_method_entry(name, line=False) for name in plot.expected_counts]
    # The observed counts are outlines, above the filled bars of the expected counts.
    figure, axes = _draw_histogram(
        plot, entries, 0.8, facecolor="none", edgecolor=TEXT_COLOR, linewidth=0.8, zorder=1.5
    )
    if plot.is_integer:
        set_integer_ticks(axes.xaxis, 8)
    centers, bin_width = _get_bin_geometry(plot.edges)
    bottoms = np.zeros(len(centers))
    for index, counts in enumerate(_get_shaded_components(plot)):
        _draw_bars(axes, plot.edges, 0.8, bottoms, bottoms + counts, facecolor=(get_component_style(index).color, 0.35))
        bottoms = bottoms + counts
    marker_size = float(np.clip(90 / len(centers), 2, 5))
    offsets = compute_marker_offsets(len(plot.expected_counts), 0.62)
    for (name, counts), offset in zip(plot.expected_counts.items(), offsets, strict=True):
        axes.plot(centers + offset * bin_width, counts, markersize=marker_size, **get_method_style(name).marker_options)
    axes.set_ylim(0, None)
    return figure


def draw_ellipse_plot(plot: EllipsePlot) -> Figure:
    figure, panels = _create_scatter_panels(len(plot.column_pairs), plot.moments, plot.component_indices)
    for axes, (x_index, y_index) in zip(panels, plot.column_pairs, strict=True):
        x, y = plot.points[x_index], plot.points[y_index]
        _draw_scatter(axes, x, y, plot.component_indices)
        for name, components in plot.moments.items():
            _draw_curves(
                axes, [_compute_ellipse(moments, [x_index, y_index]) for moments in components if moments], name
            )
        x_limits, y_limits = (
            (values.min() - 0.18 * np.ptp(values), values.max() + 0.18 * np.ptp(values)) for values in (x, y)
        )
        axes.set(xlabel=truncate_label(plot.labels[x_index], 26), ylabel=truncate_label(plot.labels[y_index], 26))
        axes.set(xlim=x_limits, ylim=y_limits)
    return figure


def draw_regression_plot(plot: RegressionPlot) -> Figure:
    figure, panels = _create_scatter_panels(len(plot.panels), plot.panels[0].lines, plot.component_indices)
    for axes, panel in zip(panels, plot.panels, strict=True):
        _draw_scatter(axes, panel.x, panel.y, plot.component_indices)
        axes.set(xlabel=truncate_label(panel.label, 26), ylabel=truncate_label(plot.label, 26), ylim=axes.get_ylim())
        for name, lines in panel.lines.items():
            _draw_curves(axes, [np.column_stack([panel.grid, line]) for line in lines], name)
    return figure


def draw_profile_plot(plot: ProfilePlot) -> Figure:
    labels, method_count = [truncate_label(label, 32) for label in plot.labels], len(plot.probabilities)
    panel_count = max(map(len, plot.probabilities.values()), default=1)
    entries = [create_patch_entry("all rows", color=GRID_COLOR)]
    entries += [create_method_entry(name, line=False) for name in plot.probabilities]
    height, column_count = max(1.0, min(0.3, 0.14 + 0.03 * method_count) * len(labels)), min(panel_count, 5)
    figure, panels = create_panels(
        panel_count,
        column_count,
        height,
        left=estimate_label_width(labels),
        gap=(0.2, 0.8),
        legend_row_count=count_legend_rows(entries),
    )
    y_positions, offsets = np.arange(len(labels)), compute_marker_offsets(method_count, 0.6)
    bars = [[(0, y), (proportion, y)] for y, proportion in enumerate(np.nan_to_num(plot.observed_proportions))]
    for index, axes in enumerate(panels):
        add_line_collection(axes, bars, colors=GRID_COLOR, linewidths=58 * height / len(labels))
        for (name, probabilities), offset in zip(plot.probabilities.items(), offsets, strict=True):
            options = get_method_style(name).marker_options
            axes.plot(probabilities[index], y_positions + offset, markersize=4, clip_on=False, **options)
        title = f"component {index}" if method_count else ""
        axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), xlabel="chance", title=title)
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        axes.set_yticks(*((y_positions, labels) if index % column_count == 0 else ([],)))
    add_legend(figure, entries)
    return figure


# Each record type declares its saved `kind` as its tag.
MIXTURE_FIGURES: dict[type, Callable[[Any], Figure]] = {
    DensityPlot: draw_density_plot,
    FrequencyPlot: draw_frequency_plot,
    EllipsePlot: draw_ellipse_plot,
    RegressionPlot: draw_regression_plot,
    ProfilePlot: draw_profile_plot,
}


def draw_predictive_check(check: PredictiveCheck) -> Figure:
    color = get_method_style(check.method).color
    panel_labels = [[truncate_label(name) for name in panel.pattern_names or ()] for panel in check.panels]
    label_margin = max(0.5, *(0.3 + 0.62 * estimate_label_width(labels) for labels in panel_labels))
    figure, panels = create_panels(
        len(check.panels),
        2,
        2.2 if len(check.panels) == 1 else 1.5,
        left=max(0.7, label_margin),
        top=0.15 + 0.15 * any(panel_labels),
        bottom=label_margin,
        legend_row_count=1,
    )
    observed_options: dict[str, Any] = {"color": TEXT_COLOR, "marker": "o", "markersize": 3.5, "linestyle": "none"}
    for axes, panel, labels in zip(panels, check.panels, panel_labels, strict=True):
        edges = np.arange(len(labels) + 1) - 0.5 if panel.edges is None else panel.edges
        (centers, _), (lower, median, upper) = _get_bin_geometry(edges), panel.band
        _draw_bars(axes, edges, 0.86, lower, upper, facecolor=(color, 0.22))
        _draw_bars(axes, edges, 0.86, median, median, edgecolor=color, linewidth=1.1)
        axes.plot(centers, panel.observed_counts, clip_on=False, **observed_options)
        axes.set(ylabel="rows", ylim=(0, None))
        if labels:
            axes.set_xticks(centers, labels, rotation=38, ha="right", rotation_mode="anchor")
            axes.set_title(truncate_label(panel.label, 90), fontsize=8)
        else:
            axes.set_xlabel(truncate_label(panel.label))
        if panel.is_integer:
            set_integer_ticks(axes.xaxis, 8)
    entries = [
        create_line_entry("observed", **observed_options),
        create_line_entry(f"simulated from {check.method}", color=color),
        create_patch_entry("90% range", color=(color, 0.22)),
    ]
    add_legend(figure, entries)
    return figure


def _get_shaded_components(plot: HistogramPlot) -> list[Array]:
    return plot.component_counts if len(plot.component_counts) > 1 else []


def _get_bin_geometry(edges: Array) -> tuple[Array, float]:
    """Return the centers and the width of equal bins."""
    return (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]


def _draw_histogram(
    plot: HistogramPlot, method_entries: Sequence[LegendEntry], width_fraction: float, **bar_options: Any
) -> tuple[Figure, Axes]:
    """Return a figure with the observed counts and the legends."""
    component_entries = [
        create_patch_entry(f"component {index}", color=(get_component_style(index).color, 0.35))
        for index in range(len(_get_shaded_components(plot)))
    ]
    entries = [create_patch_entry("data", **bar_options), *method_entries]
    figure, [axes] = _create_panels_with_legends(entries, component_entries, height=2.7)
    _draw_bars(axes, plot.edges, width_fraction, np.zeros(len(plot.edges) - 1), plot.observed_counts, **bar_options)
    axes.set(xlabel=truncate_label(plot.label), ylabel="rows")
    return figure, axes


def _draw_bars(axes: Axes, edges: Array, width_fraction: float, bottoms: Array, tops: Array, **options: Any) -> None:
    """Draw a bar in each bin. One collection is many times faster than a patch for each bar."""
    from matplotlib.collections import PolyCollection

    centers, bin_width = _get_bin_geometry(edges)
    left, right = centers - width_fraction * bin_width / 2, centers + width_fraction * bin_width / 2
    corners = np.array([(left, bottoms), (left, tops), (right, tops), (right, bottoms)]).transpose(2, 0, 1)
    axes.add_collection(PolyCollection(list(corners), **{"facecolor": "none", "linewidth": 0, **options}))
    axes.autoscale_view()


def _create_panels_with_legends(
    method_entries: Sequence[LegendEntry], component_entries: Sequence[LegendEntry], **layout: Any
) -> tuple[Figure, list[Axes]]:
    method_row_count = count_legend_rows(method_entries)
    legend_row_count = method_row_count + count_legend_rows(component_entries, COMPONENT_LEGEND_COLUMN_COUNT)
    figure, panels = create_panels(top=0.15, legend_row_count=legend_row_count, **layout)
    add_legend(figure, method_entries)
    add_legend(figure, component_entries, COMPONENT_LEGEND_COLUMN_COUNT, row_index=method_row_count)
    return figure, panels


def _create_scatter_panels(
    panel_count: int, methods: Iterable[str], component_indices: Array
) -> tuple[Figure, list[Axes]]:
    column_count = 2 if panel_count in (2, 4) else 3
    return _create_panels_with_legends(
        [create_method_entry(name, marker=False) for name in methods],
        [
            create_line_entry(f"component {index}", **get_component_style(index).marker_options)
            for index in np.unique(component_indices[component_indices >= 0])
        ],
        panel_count=panel_count,
        column_count=column_count,
        height=3.6 if panel_count == 1 else 2.4 if column_count == 2 else 1.7,
        gap=(0.7, 0.6),
    )


def _draw_scatter(axes: Axes, x: Array, y: Array, component_indices: Array) -> None:
    unassigned_options = {"color": MUTED_COLOR, "marker": "o", "linestyle": "none"}
    for index in np.unique(component_indices):
        options = get_component_style(index).marker_options if index >= 0 else unassigned_options
        mask = component_indices == index
        axes.plot(x[mask], y[mask], markersize=3.2, markeredgewidth=0, alpha=0.55, **options)


def _compute_ellipse(moments: ComponentMoments, column_indices: list[int]) -> Array:
    """Return the 95% contour in two columns, shape [points, 2]."""
    angles = np.linspace(0, 2 * np.pi, 73)
    circle = ELLIPSE_RADIUS * np.array([np.cos(angles), np.sin(angles)])
    eigenvalues, eigenvectors = np.linalg.eigh(
        np.nan_to_num(moments.covariance)[np.ix_(column_indices, column_indices)]
    )
    return moments.mean[column_indices] + (eigenvectors * np.sqrt(eigenvalues.clip(0)) @ circle).T


def _draw_curves(axes: Axes, curves: Sequence[Array], method: str) -> None:
    """Draw curves of shape [points, 2] as one line, with NaN between them."""
    if curves:
        points = np.concatenate([np.vstack([curve, [np.nan, np.nan]]) for curve in curves])
        axes.plot(*points.T, linewidth=1.1, **get_method_style(method).line_options)
