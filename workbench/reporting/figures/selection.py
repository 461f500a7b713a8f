"""The figures of `select`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.catalog.criteria import (
    CRITERION_LABELS,
    INFORMATION_CRITERIA,
    NEGLIGIBLE_DEVIANCE,
    NEGLIGIBLE_STANDARD_ERRORS,
    PREDICTIVE_CRITERIA,
)
from workbench.reporting.figures.canvas import LegendEntry, add_legend, create_panels, to_float_array
from workbench.reporting.styles import DATA_COLOR, GRID_COLOR, TEXT_COLOR, get_component_style
from workbench.results.selection import LikelihoodRatioTest, SelectionRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LINEAR_THRESHOLD = 10  # of a symmetric logarithmic axis
# An observed statistic above this multiple of the largest simulated one is not drawn: it would compress the bars.
MAX_STATISTIC_RATIO = 2.5


def draw_criteria(record: SelectionRecord) -> Figure:
    """Plot the gaps to the best score, so that one poor component count cannot hide the differences that matter."""
    groups = [
        criteria
        for group in (INFORMATION_CRITERIA, PREDICTIVE_CRITERIA)
        if (criteria := [name for name in group if record.selected_counts.get(name)])
    ]
    figure, panels = create_panels(len(groups), 2, 2.6, legend_row_count=1)
    counts, entries = [candidate.component_count for candidate in record.candidates], []
    for panel, criteria in zip(panels, groups, strict=True):
        for index, criterion in enumerate(criteria):
            entries.append(_plot_gaps(panel, record, criterion, offset=0.07 * (index - (len(criteria) - 1) / 2)))
        if criteria[0] in INFORMATION_CRITERIA:
            panel.axhspan(0, NEGLIGIBLE_DEVIANCE, color=GRID_COLOR, zorder=0)
            panel.set(ylabel="above the lowest", title="Information criteria")
        else:
            panel.axhline(0, color=DATA_COLOR, linewidth=0.8, zorder=0)
            panel.set(ylabel="nats below the highest", title="Prediction of unseen rows")
        _set_gap_scale(panel)
        panel.set(xticks=counts, xlim=(counts[0] - 0.4, counts[-1] + 0.4), xlabel="components")
    add_legend(figure, entries)
    return figure


def draw_null_distributions(tests: Sequence[LikelihoodRatioTest]) -> Figure:
    figure, panels = create_panels(len(tests), 3, 1.6)
    for panel, test in zip(panels, tests, strict=True):
        max_simulated = test.null_statistics.max(initial=1.0)
        is_off_scale = bool(test.statistic > MAX_STATISTIC_RATIO * max_simulated)
        upper_limit = 1.08 * (max_simulated if is_off_scale else max(max_simulated, test.statistic))
        panel.hist(test.null_statistics, bins=24, range=(0, upper_limit), color=DATA_COLOR)
        panel.margins(y=0.2)
        if not is_off_scale:
            panel.axvline(test.statistic, color=TEXT_COLOR, ymax=0.86)
        label = f"data: {test.statistic:.1f}{' →' * is_off_scale}"
        panel.text(1, 1, label, transform=panel.transAxes, ha="right", va="top")
        p_value = "" if test.p_value is None else f": p = {test.p_value:.2g}"
        title = f"{test.null_component_count} against {test.alternative_component_count}{p_value}"
        panel.set(xlabel="2 × gain in log likelihood", title=title)
        panel.locator_params(axis="y", integer=True)
    panels[0].set_ylabel("replicates")
    return figure


def _plot_gaps(panel: Axes, record: SelectionRecord, criterion: str, offset: float) -> LegendEntry:
    """Plot one criterion, shifted horizontally by `offset`, and circle its choice."""
    style = get_component_style((*INFORMATION_CRITERIA, *PREDICTIVE_CRITERIA).index(criterion))
    counts = np.array([candidate.component_count for candidate in record.candidates])
    scores, positions = [candidate.get_score(criterion) for candidate in record.candidates], counts + offset
    if criterion in INFORMATION_CRITERIA:
        values = to_float_array([score.value for score in scores])
        gaps = values - np.nanmin(values)
    else:
        gaps = -to_float_array([score.gap for score in scores])
        errors = [NEGLIGIBLE_STANDARD_ERRORS * (score.gap_std_error or 0) for score in scores]
        panel.errorbar(positions, gaps, errors, fmt="none", color=style.color, linewidth=0.9)
    [line] = panel.plot(positions, gaps, marker=style.marker, **style.line_options)
    is_selected = counts == record.selected_counts[criterion]
    panel.plot(positions[is_selected], gaps[is_selected], "o", markersize=12, markerfacecolor="none", color=style.color)
    return line, CRITERION_LABELS[criterion]


def _set_gap_scale(panel: Axes) -> None:
    lower, upper = panel.dataLim.intervaly
    if upper < 4 * LINEAR_THRESHOLD:
        panel.set_ylim(min(lower, 0) - 0.07 * max(upper, 1), 1.07 * max(upper, 1))
        return
    upper_limit = 1.3 * upper
    panel.set_yscale("symlog", linthresh=LINEAR_THRESHOLD, linscale=1)
    panel.set_ylim(min(1.2 * lower, 0) - 1.5, upper_limit)
    powers = [10**exponent for exponent in range(1, 16) if 10**exponent < upper_limit]
    intermediate_ticks = [3 * power for power in powers if 3 * power < upper_limit and len(powers) < 4]
    ticks = sorted([0, 5, *powers, *intermediate_ticks, *(tick for tick in (-10, -5) if tick > lower)])
    panel.set_yticks(ticks, [f"{tick:,}" if tick < 1e5 else f"{tick:.0e}" for tick in ticks])
    panel.minorticks_off()
