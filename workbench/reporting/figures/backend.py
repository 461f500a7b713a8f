"""Draw and export figures with the report's rcParams, without pyplot and without changing global settings."""

import io
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

import matplotlib
from matplotlib import font_manager, ticker
from matplotlib.figure import Figure
from matplotlib.mathtext import math_to_image
from matplotlib.text import Text

from workbench.reporting.styles import GRID_COLOR, MIN_WIDE_CODE_POINT, MUTED_COLOR, TEXT_COLOR
from workbench.utils.escaping import replace_control_characters

RC_PARAMS: dict[Any, Any] = {
    "font.size": 8.5,
    "font.family": ["DejaVu Sans"],
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # a column name may contain dollar signs
    "text.hinting": "none",
    "axes.edgecolor": MUTED_COLOR,
    "axes.linewidth": 0.6,
    "axes.labelcolor": TEXT_COLOR,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # automatic placement would measure every tick label
    "axes.titlepad": 5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "axes.axisbelow": True,
    "grid.color": GRID_COLOR,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text is not converted to paths, so the viewer's fonts cover every script
    "svg.hashsalt": "em-workbench",
    "pdf.fonttype": 42,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("color", MUTED_COLOR), ("labelsize", 7.5))},
    **{f"{axis}tick.major.{key}": value for axis in "xy" for key, value in (("size", 2.5), ("width", 0.6))},
}
CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Noto Sans SC",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "SimHei",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
)
_SESSION_RC_KEYS = ("backend", "backend_fallback", "interactive")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_rc_params_lock = threading.RLock()  # rcParams is shared by all threads

ImageFormat = Literal["svg", "pdf"]


class ReportFigure(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    def _repr_svg_(self) -> str:
        return export_figure(self, "svg").decode()


def draw_figure(draw: Callable[[], Figure]) -> Figure:
    """Call `draw` with the report's rcParams, then sanitize the figure's text and select fonts for it."""
    with _use_report_style():
        figure = draw()
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
                axis.set_major_formatter(ticker.FuncFormatter(_format_log_tick))
                axis.set_minor_formatter(ticker.NullFormatter())
        for text in _find_text_artists(figure):
            text.set_text(replace_control_characters(text.get_text(), keep_newlines=True))
            if any(ord(character) >= MIN_WIDE_CODE_POINT for character in text.get_text()):
                text.set_fontfamily(_find_cjk_font_family())
    return figure


def export_figure(figure: Figure, image_format: ImageFormat) -> bytes:
    """Return the image file. It has no timestamp, so the same figure always gives the same bytes."""
    buffer = io.BytesIO()
    with _use_report_style():
        if image_format == "pdf" and any(len(text.get_fontfamily()) > 1 for text in _find_text_artists(figure)):
            matplotlib.rcParams["pdf.fonttype"] = 3  # the outlines of most CJK fonts cannot be embedded as TrueType
        metadata = {"Date" if image_format == "svg" else "CreationDate": None}
        figure.savefig(buffer, format=image_format, dpi=150, metadata=metadata)
    image = buffer.getvalue()
    return image.replace(b"'DejaVu Sans'", b"'DejaVu Sans', Verdana, sans-serif") if image_format == "svg" else image


@cache
def typeset_formula(tex: str) -> bytes | None:
    """Return `tex` as an SVG image of glyph outlines, or None if it is not one valid mathtext expression."""
    if "$" in tex:
        return None
    buffer = io.BytesIO()
    with _use_report_style():
        matplotlib.rcParams.update({"text.parse_math": True, "svg.fonttype": "path", "savefig.transparent": True})
        font = font_manager.FontProperties(size=13, math_fontfamily="cm")
        try:
            math_to_image(f"${tex}$", buffer, prop=font, format="svg")
        except ValueError, RecursionError:
            return None
    return buffer.getvalue()


@contextmanager
def _use_report_style() -> Iterator[None]:
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key not in _SESSION_RC_KEYS}
    with _rc_params_lock, matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):
        dict.update(matplotlib.rcParams, defaults)  # skips validation, which is slow and which the defaults pass
        matplotlib.rcParams.update(RC_PARAMS)
        yield


def _find_text_artists(figure: Figure) -> list[Text]:
    """Return the titles, labels, legend texts and fixed tick labels. `figure.findobj` would create every tick."""
    texts = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
    for axes in figure.axes:
        texts += [child for child in axes.get_children() if isinstance(child, Text)]
        texts += legend.get_texts() if (legend := axes.get_legend()) else []
        for axis in (axes.xaxis, axes.yaxis):
            has_fixed_ticks = isinstance(axis.get_major_locator(), ticker.FixedLocator)
            texts += [axis.label, *(tick.label1 for tick in (axis.majorTicks if has_fixed_ticks else ()))]
    return texts


@cache
def _find_cjk_font_family() -> list[str]:
    installed_names = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in CJK_FONTS if name in installed_names)][:2]


def _format_log_tick(value: float, _position: int | None = None) -> str:
    exponent = math.log10(abs(value)) if value else 0
    if abs(exponent) <= 3 or abs(exponent - round(exponent)) > 1e-9:
        return f"{value:,g}".replace("-", "−")
    return ("−10" if value < 0 else "10") + str(round(exponent)).translate(_SUPERSCRIPTS)
