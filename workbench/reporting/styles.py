"""The color, marker and dash pattern of each method and component. Markers and dashes distinguish them in grayscale."""

from dataclasses import dataclass
from typing import Any

from workbench.catalog.methods import list_method_names

TEXT_COLOR, MUTED_COLOR, GRID_COLOR, DATA_COLOR = "#1d2430", "#5b6573", "#e3e7ec", "#c9d0d9"
MIN_WIDE_CODE_POINT = 0x2E80  # the start of the CJK blocks

# Mostly the palette of Okabe and Ito. Its length differs from that of _MARKERS, so styles stay distinct as both wrap.
_METHOD_COLORS = (
    *("#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73", "#3b2a70", "#cc79a7", "#8c6d1f"),
    *("#a50f15", "#6a9a00", "#444b55", "#b000b0"),
)
# Paul Tol's muted scheme, which shares no color with the methods.
_COMPONENT_COLORS = ("#4477aa", "#cc6677", "#117733", "#ddaa33", "#882255", "#44aa99", "#999933", "#aa4499", "#777777")
_MARKERS = (
    ("o", "●", "solid"),
    ("s", "■", (0, (5, 2))),
    ("^", "▲", (0, (6, 2, 1, 2))),
    ("v", "▼", (0, (3, 3))),
    ("D", "◆", (0, (1, 1.4))),
    ("P", "✚", (0, (9, 3))),
    ("X", "✖", (0, (4, 1.5, 1, 1.5, 1, 1.5))),
    ("<", "◀", (0, (2, 4))),
    (">", "▶", (0, (1, 3, 4, 3))),
    ("d", "♦", (0, (1, 1, 1, 4))),
    ("p", "⬟", (0, (7, 5))),
)


@dataclass(frozen=True)
class PlotStyle:
    color: str
    marker: str  # a Matplotlib marker code
    symbol: str  # the same shape as a character
    dashes: Any  # a Matplotlib line style

    @property
    def line_options(self) -> dict[str, Any]:
        return {"color": self.color, "linestyle": self.dashes}

    @property
    def marker_options(self) -> dict[str, Any]:
        return {"color": self.color, "marker": self.marker, "linestyle": "none"}


REFERENCE_STYLE = PlotStyle("#000000", "*", "★", (0, (1, 3)))  # for true values and the estimate from the labels


def get_method_style(name: str) -> PlotStyle:
    """Return the style for the index of `name` in the registry, or `REFERENCE_STYLE` if it is not a method."""
    names = list_method_names()
    return _build_style(names.index(name), _METHOD_COLORS) if name in names else REFERENCE_STYLE


def get_component_style(index: int) -> PlotStyle:
    return _build_style(index, _COMPONENT_COLORS)


def _build_style(index: int, colors: tuple[str, ...]) -> PlotStyle:
    return PlotStyle(colors[index % len(colors)], *_MARKERS[index % len(_MARKERS)])
