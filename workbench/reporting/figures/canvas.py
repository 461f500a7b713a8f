"""Panel layout, legends and labels. Margins are fixed in inches, since a layout engine draws every figure twice."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.reporting.styles import MIN_WIDE_CODE_POINT, get_method_style
from workbench.utils.typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

FIGURE_WIDTH, LEGEND_ROW_HEIGHT = 7.2, 0.22  # inches

LegendEntry = tuple[Any, str]  # an artist and its label


def create_panels(
    panel_count: int = 1,
    column_count: int = 1,
    height: float = 2.4,
    *,
    left: float = 0.7,
    gap: tuple[float, float] = (0.7, 0.7),
    top: float = 0.3,
    bottom: float = 0.5,
    legend_row_count: int = 0,
) -> tuple[Figure, list[Axes]]:
    """Return a page-wide figure and its panels in row-major order.

    `height` is that of one panel, and `gap` is (horizontal, vertical). All lengths are in inches.
    """
    from workbench.reporting.figures.backend import ReportFigure

    column_count = max(1, min(column_count, panel_count))
    row_count, top = math.ceil(panel_count / column_count), top + LEGEND_ROW_HEIGHT * legend_row_count
    figure_height = top + row_count * height + (row_count - 1) * gap[1] + bottom
    width = (FIGURE_WIDTH - left - 0.2 - (column_count - 1) * gap[0]) / column_count
    figure = ReportFigure(figsize=(FIGURE_WIDTH, figure_height))
    for row, column in (divmod(index, column_count) for index in range(panel_count)):
        x, y = left + column * (width + gap[0]), figure_height - top - height - row * (height + gap[1])
        axes = figure.add_axes((x / FIGURE_WIDTH, y / figure_height, width / FIGURE_WIDTH, height / figure_height))
        axes.locator_params(axis="x", nbins=max(2, min(8, round(width * 1.7))))
        axes.locator_params(axis="y", nbins=max(2, min(6, round(height * 2.4))))
        # Without fixed coordinates, each axis label measures all of its tick labels.
        axes.xaxis.set_label_coords(0.5, -0.26 / height)
        axes.yaxis.set_label_coords(-(min(left, 1.0 if column == 0 else gap[0]) - 0.2) / width, 0.5)
    return figure, list(figure.axes)


def add_legend(figure: Figure, entries: Sequence[LegendEntry], column_count: int = 7, row_index: int = 0) -> None:
    """Add a legend at `row_index` of the rows that `create_panels` reserved with `legend_row_count`."""
    if entries:
        figure.legend(
            *zip(*entries, strict=True),
            ncols=math.ceil(len(entries) / count_legend_rows(entries, column_count)),
            loc="upper center",
            bbox_to_anchor=(0.5, 1 - LEGEND_ROW_HEIGHT * row_index / figure.get_figheight()),
            borderaxespad=0.2,
            columnspacing=1.3,
            handletextpad=0.5,
            fontsize=8,
        )


def count_legend_rows(entries: Sequence[LegendEntry], column_count: int = 7) -> int:
    return math.ceil(len(entries) / column_count)


def create_line_entry(label: str, **options: Any) -> LegendEntry:
    from matplotlib.lines import Line2D

    return Line2D([], [], **options), label


def create_patch_entry(label: str, **options: Any) -> LegendEntry:
    from matplotlib.patches import Patch

    return Patch(**options), label


def create_method_entry(name: str, *, line: bool = True, marker: bool = True) -> LegendEntry:
    style = get_method_style(name)
    return create_line_entry(
        name, color=style.color, linestyle=style.dashes if line else "none", marker=style.marker if marker else "none"
    )


def add_line_collection(axes: Axes, segments: Any, **options: Any) -> None:
    """Add `segments`, each of shape [points, 2], as one artist."""
    from matplotlib.collections import LineCollection

    axes.add_collection(LineCollection(segments, **options))


def set_integer_ticks(axis: Axis, max_tick_count: int) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(max_tick_count, integer=True))


def truncate_label(label: str, max_length: int = 40) -> str:
    return label if len(label) <= max_length else label[: max_length - 1] + "…"


def estimate_label_width(labels: Sequence[str]) -> float:
    """Return the approximate width in inches of the widest tick label."""
    widths = (sum(1 + (ord(character) >= MIN_WIDE_CODE_POINT) for character in label) for label in labels)
    return 0.2 + 0.066 * max(widths, default=0)


def compute_marker_offsets(count: int, width: float) -> list[float]:
    """Return `count` offsets, centered on zero and within `width`, that keep markers from overlapping."""
    return [(index - (count - 1) / 2) * width / max(count - 1, 3) for index in range(count)]


def to_float_array(values: Any) -> Array:
    """Convert None to NaN, which Matplotlib does not draw."""
    return np.array(values, dtype=np.float64)
