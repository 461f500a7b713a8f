"""Figures of the posterior draws: marginal densities, parameter pairs and chain diagnostics."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.reporting.figures.canvas import (
    add_legend,
    add_line_collection,
    count_legend_rows,
    create_method_entry,
    create_panels,
    to_float_array,
    truncate_label,
)
from workbench.reporting.figures.estimates import DESCRIPTION_HEIGHT, choose_column_count, format_panel_title
from workbench.reporting.number_format import format_number
from workbench.reporting.styles import MUTED_COLOR, get_component_style, get_method_style
from workbench.results.parameters import ScalarParameter
from workbench.results.plot_data import ChainPanel, PosteriorPlot
from workbench.utils.typing import Arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_marginal_densities(
    plot: PosteriorPlot, point_estimates: Mapping[str, Arrays], scalars: Mapping[str, ScalarParameter]
) -> Figure:
    entries = [create_method_entry(name, marker=False) for name in plot.points]
    entries += [create_method_entry(name, line=False) for name in point_estimates]
    title_margin = DESCRIPTION_HEIGHT * any(scalar.description for scalar in scalars.values())
    figure, panels = create_panels(
        len(plot.marginals),
        choose_column_count(len(plot.marginals)),
        1.2,
        left=0.25,
        gap=(0.25, 0.6 + title_margin),
        top=0.35 + title_margin,
        bottom=0.4,
        legend_row_count=count_legend_rows(entries),
    )
    for axes, marginal in zip(panels, plot.marginals, strict=True):
        scalar, styles = scalars[marginal.name], list(map(get_method_style, marginal.densities))
        densities = to_float_array(list(marginal.densities.values()))
        grid = np.linspace(marginal.limits[0], marginal.limits[1], densities.shape[1])
        max_density = np.nanmax(densities) or 1
        row_offset = -0.085 * max_density  # between the rows of point estimates below the curves
        axes.fill_between(grid, densities[0], color=styles[0].color, alpha=0.13, linewidth=0)
        for density, style in zip(densities, styles, strict=True):
            axes.plot(grid, density, **style.line_options)
        for row_number, (name, estimate) in enumerate(point_estimates.items(), 1):
            x = to_float_array(scalar.get_value(estimate))
            axes.plot(x, row_offset * row_number, markersize=4, **get_method_style(name).marker_options)
        lower_limit = row_offset * (len(point_estimates) + 0.8 * bool(point_estimates))
        axes.set(title=format_panel_title(scalar), yticks=[], ylim=(lower_limit, 1.04 * max_density))
        axes.spines["left"].set_visible(False)
    add_legend(figure, entries)
    return figure


def draw_parameter_pairs(
    plot: PosteriorPlot, point_estimates: Mapping[str, Arrays], scalars: Mapping[str, ScalarParameter]
) -> Figure:
    entries = [create_method_entry(name, line=False) for name in (*plot.points, *point_estimates)]
    pairs = plot.parameter_pairs
    height = 1.7 if len(pairs) > 2 else 2.6
    figure, panels = create_panels(len(pairs), 3, height, top=0.15, legend_row_count=count_legend_rows(entries))
    for axes, (x_name, y_name) in zip(panels, pairs, strict=True):
        for name, draws in reversed(plot.points.items()):
            options = get_method_style(name).marker_options
            axes.plot(draws[x_name], draws[y_name], markersize=2.6, markeredgewidth=0, alpha=0.45, **options)
        for index, (name, estimate) in enumerate(point_estimates.items()):
            axes.plot(
                *to_float_array([scalars[x_name].get_value(estimate), scalars[y_name].get_value(estimate)]),
                # Each marker is smaller than the previous one, since the estimates often coincide.
                markersize=6 + 1.6 * (len(point_estimates) - 1 - index) + 2 * (index == 0),
                markeredgecolor="white",
                markeredgewidth=0.7,
                **get_method_style(name).marker_options,
            )
        axes.set(xlabel=truncate_label(x_name, 26), ylabel=truncate_label(y_name, 26))
    add_legend(figure, entries)
    return figure


def draw_chain_diagnostics(chain_panels: Sequence[ChainPanel], method: str) -> Figure:
    figure, panels = create_panels(2 * len(chain_panels), 2, 1.1, gap=(0.8, 0.72))
    for trace_axes, rank_axes, panel in zip(panels[::2], panels[1::2], chain_panels, strict=True):
        for chain_index, trace in enumerate(panel.traces):
            color = get_component_style(chain_index).color
            trace_axes.plot(np.arange(len(trace)) * panel.step, trace, color=color, linewidth=0.5)
        trace_axes.set(title=truncate_label(panel.name), xlabel="draw")
        quantiles = np.linspace(0, 1, panel.rank_curves.shape[1])
        curves = [np.column_stack([quantiles, curve]) for curve in panel.rank_curves]
        add_line_collection(rank_axes, curves, colors=get_method_style(method).color, linewidths=0.6, alpha=0.5)
        limit = max(0.15, 1.1 * np.abs(panel.rank_curves).max())
        rank_axes.set(xlim=(0, 1), ylim=(-limit, limit), xlabel="pooled quantile", ylabel="excess share")
        title = f"R-hat {format_number(panel.r_hat, 3)}, bulk ESS {format_number(panel.ess_bulk, 0)}"
        rank_axes.set_title(title, color=MUTED_COLOR, fontsize=8)
    return figure
