"""Figures of the point estimates: intervals by method, and the objective by iteration."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.reporting.figures.canvas import (
    LegendEntry,
    add_legend,
    create_method_entry,
    create_panels,
    set_integer_ticks,
    to_float_array,
    truncate_label,
)
from workbench.reporting.styles import MUTED_COLOR, REFERENCE_STYLE, get_method_style
from workbench.results.comparison import FitRecord
from workbench.results.parameters import ScalarParameter
from workbench.utils.typing import Arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Trace = Sequence[tuple[int, float | None]]  # (iteration, objective) pairs

DESCRIPTION_HEIGHT = 0.14  # inches, for the second line of a panel title


def choose_column_count(panel_count: int) -> int:
    return 2 if panel_count in (2, 4) else 3 if panel_count in (3, 5, 6, 9) else 4


def format_panel_title(scalar: ScalarParameter) -> str:
    description = f"\n{truncate_label(scalar.description, 21)}" if scalar.description else ""
    return truncate_label(scalar.name, 24) + description


def draw_estimate_intervals(
    fits: Mapping[str, FitRecord], scalars: Sequence[ScalarParameter], labeled_estimate: Arrays | None
) -> Figure:
    fits = {name: fit for name, fit in fits.items() if fit.estimate}
    styles, column_count = list(map(get_method_style, fits)), choose_column_count(len(scalars))
    title_margin = DESCRIPTION_HEIGHT * any(scalar.description for scalar in scalars)
    figure, panels = create_panels(
        len(scalars),
        column_count,
        0.16 * len(fits) + 0.12,
        left=0.75,
        gap=(0.25, 0.6 + title_margin),
        top=0.3 + title_margin,
        bottom=0.4,
    )
    for panel_index, (axes, scalar) in enumerate(zip(panels, scalars, strict=True)):
        intervals = to_float_array([scalar.get_interval(fit.interval) for fit in fits.values()])
        axes.hlines(
            range(len(fits)), intervals[:, 0], intervals[:, 1], [style.color for style in styles], linewidth=1.5
        )
        for row_index, (fit, style) in enumerate(zip(fits.values(), styles, strict=True)):
            axes.plot(to_float_array(scalar.get_value(fit.estimate)), row_index, **style.marker_options)
        if labeled_estimate:
            x = to_float_array([scalar.get_value(labeled_estimate)] * 2)
            axes.plot(x, [-0.6, len(fits) - 0.4], linewidth=0.9, **REFERENCE_STYLE.line_options)
        lower, upper = axes.get_xlim()
        # Without intervals, the automatic limits would magnify the rounding error between equal estimates.
        if np.isnan(intervals).all() and upper - lower < 0.02 * (magnitude := abs(upper) + 1e-3):
            axes.set_xlim(lower - 0.05 * magnitude, upper + 0.05 * magnitude)
        axes.set(title=format_panel_title(scalar), ylim=(len(fits) - 0.4, -0.6))
        tick_labels = list(fits) if panel_index % column_count == 0 else []
        axes.set_yticks(range(len(tick_labels)), tick_labels)
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0, labelcolor=MUTED_COLOR)
    return figure


def draw_objective_traces(traces: Mapping[str, Trace]) -> Figure:
    """Draw each method's (iteration, objective) pairs, and the gap to the last objective on a log scale."""
    figure, (objective_axes, gap_axes) = create_panels(
        2, 2, 1.8, left=0.85, gap=(0.85, 0), top=0.15, legend_row_count=1
    )
    for name, trace in traces.items():
        iterations, objectives = to_float_array(trace).T
        style, gaps = get_method_style(name), objectives[-1] - objectives
        markers: dict[str, Any] = {"marker": style.marker, "markersize": 3.5, "markevery": max(1, len(trace) // 30)}
        objective_axes.plot(iterations, objectives, **markers, **style.line_options)
        gap_axes.plot(iterations, np.where(gaps > 1e-9, gaps, np.nan), **markers, **style.line_options)
    objective_axes.set(xlabel="iteration", ylabel="objective")
    gap_axes.set(xlabel="iteration", ylabel="nats below the end", xlim=objective_axes.get_xlim())
    if np.isfinite(gap_axes.dataLim.intervaly).all():
        gap_axes.set_yscale("log")
        gap_axes.minorticks_off()
    for axes in (objective_axes, gap_axes):
        set_integer_ticks(axes.xaxis, 5)
    add_legend(figure, [create_method_entry(name) for name in traces])
    return figure


def draw_elbo_traces(traces: Mapping[str, Trace], references: Mapping[str, tuple[str, float]]) -> Figure:
    """Draw a panel for each trace. `references` gives a method's partner and the partner's final objective."""
    figure, panels = create_panels(len(traces), 2, 1.8, left=0.85, gap=(0.85, 0), top=0.15, legend_row_count=1)
    entries: list[LegendEntry] = []
    for axes, (name, trace) in zip(panels, traces.items(), strict=True):
        steps, elbos = to_float_array(trace).T
        entries.append((axes.plot(steps, elbos, color=get_method_style(name).color, linewidth=0.9)[0], name))
        if name in references:
            partner, value = references[name]
            entries.append((axes.axhline(value, **get_method_style(partner).line_options), partner))
        axes.set(xlabel=f"step of {name}", ylabel="ELBO")
        set_integer_ticks(axes.xaxis, 5)
    add_legend(figure, entries)
    return figure
