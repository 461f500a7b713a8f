"""The demo's figure of a likelihood ridge: the data determines only πp + (1 − π)q."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.reporting.figures.canvas import add_legend, create_line_entry, create_method_entry, create_panels
from workbench.reporting.styles import TEXT_COLOR, get_method_style
from workbench.results.demo import RidgePlot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw_ridge_plot(plot: RidgePlot) -> Figure:
    figure, (joint_axes, coin_axes) = create_panels(2, 2, 2.75, top=0.15, gap=(0.75, 0), legend_row_count=1)
    heads_probability, em_options = plot.heads_probability, get_method_style("em").marker_options
    _draw_fits(joint_axes, plot, lambda pi, p, q: (pi * p, (1 - pi) * q))
    joint_axes.plot([0, heads_probability], [heads_probability, 0], color=TEXT_COLOR, linewidth=1.2)
    joint_axes.set(xlim=(0, 0.8), ylim=(0, 0.8), xlabel="πp: heads by coin B", ylabel="(1 − π)q: heads by coin C")
    _draw_fits(coin_axes, plot, lambda pi, p, q: (p, q))
    for pi in (0.2, *plot.em_paths[:, -1, 0], 0.8):
        p = np.array([max(0, (heads_probability - 1 + pi) / pi), min(1, heads_probability / pi)])
        q = (heads_probability - pi * p) / (1 - pi)
        coin_axes.plot(p, q, color=TEXT_COLOR, linewidth=0.9)
        background = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        coin_axes.text(p[1], max(q[1], 0.04), f"π = {pi:.2f}", fontsize=7, ha="right", va="center", bbox=background)
    coin_axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="p", ylabel="q")
    entries = [
        create_line_entry("maximum likelihood", color=TEXT_COLOR),
        create_method_entry("mcmc", line=False),
        create_line_entry("EM's start", markerfacecolor="white", **em_options),
        create_line_entry("EM's end", **em_options),
    ]
    add_legend(figure, entries)
    return figure


def _draw_fits(axes: Axes, plot: RidgePlot, project: Callable[..., tuple[Any, Any]]) -> None:
    """Draw the posterior draws and the EM paths. `project` maps (π, p, q) to the coordinates of `axes`."""
    em_style, mcmc_style = get_method_style("em"), get_method_style("mcmc")
    arrow = {"arrowstyle": "-|>,head_length=0.3,head_width=0.15", "color": em_style.color, "shrinkA": 2, "shrinkB": 2}
    axes.plot(*project(*plot.draws), markersize=3, markeredgewidth=0, alpha=0.35, **mcmc_style.marker_options)
    for start, end in plot.em_paths:
        axes.plot(*project(*start), markerfacecolor="white", zorder=4, **em_style.marker_options)
        axes.plot(*project(*end), markersize=7, markeredgecolor="white", zorder=4, **em_style.marker_options)
        axes.annotate("", project(*end), project(*start), arrowprops=arrow, zorder=5)
