"""The static figures of a worked example: the lower bounds under the objective, and the map of starts."""

from typing import TYPE_CHECKING

import numpy as np

from workbench.reporting.figures.canvas import LegendEntry, add_legend, create_line_entry, create_panels
from workbench.reporting.styles import MUTED_COLOR, TEXT_COLOR, get_component_style, get_method_style
from workbench.results.steps import BoundPlot, FixedPoint, StartMap
from workbench.utils.typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_DRAWN_BOUNDS = 3


def compute_bound_limits(plot: BoundPlot) -> tuple[float, float]:
    """Return y limits that contain the start of the first bound and the objective along the whole path."""
    first, last = plot.current_indices[0], plot.current_indices[-1]
    endpoints = [plot.objective_values[first], plot.bounds[0, first], plot.objective_values[last]]
    lower, upper = float(np.nanmin(endpoints)), float(np.nanmax([*endpoints, *plot.objective_values]))
    return lower - 0.3 * (upper - lower), upper + 0.08 * (upper - lower)


def format_fixed_point_label(index: int) -> str:
    return chr(ord("A") + index)


def draw_bounds(plot: BoundPlot, label: str) -> Figure:
    figure, (axes,) = create_panels(height=2.8, left=0.9, legend_row_count=1)
    entries: list[LegendEntry] = [(axes.plot(plot.x, plot.objective_values, color=TEXT_COLOR)[0], label)]
    for frame, bound in enumerate(plot.bounds[:MAX_DRAWN_BOUNDS]):
        if (next_index := plot.next_indices[frame]) is not None:
            style, marker_indices = get_component_style(frame), [plot.current_indices[frame], next_index]
            entries.append((axes.plot(plot.x, bound, color=style.color, linestyle="dashed")[0], f"bound {frame + 1}"))
            axes.plot(plot.x[marker_indices], bound[marker_indices], **style.marker_options)
    x_label = "along the path of EM: 0 is the start and 1 the last estimate"
    axes.set(ylim=compute_bound_limits(plot), xlabel=x_label, ylabel=label)
    add_legend(figure, entries)
    return figure


def draw_start_map(start_map: StartMap, path: Array) -> Figure:
    """Draw the map with this run's `path`, [iterations, 2], on top."""
    figure, (axes,) = create_panels(height=3.9, left=1.75, legend_row_count=1)
    if start_map.starts is not None and start_map.ends is not None:
        entries = _draw_arrows(axes, start_map.starts, start_map.ends)
    else:
        entries = _draw_basins(axes, start_map, start_map.fixed_points or [])
    entries.append((axes.plot(*path.T, color=TEXT_COLOR, marker="o", markersize=3, linewidth=1)[0], "this run"))
    axes.plot(*path[0], "o", color="white", markeredgecolor=TEXT_COLOR, markersize=7, clip_on=False, zorder=5)
    name = start_map.parameter_name
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=f"{name}[0]", ylabel=f"{name}[1]", aspect="equal", anchor="W")
    axes.yaxis.set_label_coords(-0.1, 0.5)
    add_legend(figure, entries, column_count=9)
    return figure


def _draw_arrows(axes: Axes, starts: Array, ends: Array) -> list[LegendEntry]:
    axes.quiver(
        *starts.T, *(ends - starts).T, angles="xy", scale_units="xy", scale=1, color=MUTED_COLOR, width=0.002, alpha=0.6
    )
    return [(axes.plot(*ends.T, ".", color=get_method_style("em").color)[0], "where a start ends")]


def _draw_basins(axes: Axes, start_map: StartMap, fixed_points: list[FixedPoint]) -> list[LegendEntry]:
    from matplotlib.colors import ListedColormap

    colors = [get_component_style(index).color for index in range(len(fixed_points))]
    edges = np.linspace(0, 1, len(start_map.grid_values) + 1)
    axes.pcolormesh(
        edges,
        edges,
        np.asarray(start_map.fixed_point_indices),
        cmap=ListedColormap(["white", *colors]),
        vmin=-1.5,
        vmax=len(colors) - 0.5,
        alpha=0.3,
        rasterized=True,
    )
    entries = []
    for index, (fixed_point, color) in enumerate(zip(fixed_points, colors, strict=True)):
        (x, y), label = fixed_point.estimate[start_map.parameter_name][:2], format_fixed_point_label(index)
        axes.plot(x, y, "*", color=color, markersize=14, markeredgecolor="white", mew=0.6, clip_on=False, zorder=4)
        axes.annotate(label, (x, y), (7, 6), textcoords="offset points", weight="bold")
        entries.append(create_line_entry(f"to {label}", color=color, marker="s", alpha=0.5, linestyle="none"))
    return entries
