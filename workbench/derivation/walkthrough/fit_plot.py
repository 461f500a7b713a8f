"""The plot of the data and the current fit, with one set of curves for each slider position."""

from collections.abc import Sequence

import numpy as np

from workbench.evaluation.plot_data.binning import round_to_range
from workbench.evaluation.plot_data.mixture import compute_mixture_plot
from workbench.inference.problem import Problem
from workbench.results.plot_data import (
    ComponentMoments,
    DensityPlot,
    EllipsePlot,
    FrequencyPlot,
    MixturePlot,
    ProfilePlot,
    RegressionPlot,
)
from workbench.results.steps import Curve, FitPlot
from workbench.utils.typing import Arrays

FIT_KEY = "fit"  # in place of a method name
# A coarser grid and fewer digits than in a comparison keep a hundred frames small.
DENSITY_GRID_STRIDE = 2
DIGIT_COUNT = 3


def compute_fit_plot(problem: Problem, frame_parameters: Sequence[Arrays]) -> FitPlot | None:
    try:
        plots = [compute_mixture_plot(problem, {FIT_KEY: parameters}) for parameters in frame_parameters]
    except ValueError, RuntimeError, IndexError:  # the tables are still useful without the plot
        return None
    frames = [_extract_curves(plot) for plot in plots]
    match plot := plots[-1]:  # only partial residuals depend on the frame
        case DensityPlot():
            return FitPlot(
                axis_labels=[plot.label, "rows"],
                x=plot.grid[::DENSITY_GRID_STRIDE],
                edges=plot.edges,
                bar_heights=plot.observed_counts,
                frames=frames,
            )
        case FrequencyPlot():
            return FitPlot(
                axis_labels=[plot.label, "rows"],
                x=round_to_range(np.convolve(plot.edges, [0.5, 0.5], "valid")),
                edges=plot.edges,
                bar_heights=plot.observed_counts,
                has_markers=True,
                is_integer=plot.is_integer,
                frames=frames,
            )
        case EllipsePlot():
            return FitPlot(axis_labels=plot.labels[:2], points=plot.points[:2], frames=frames)
        case RegressionPlot():
            panel = plot.panels[0]
            return FitPlot(
                axis_labels=[panel.label, plot.label], x=panel.grid, points=[panel.x, panel.y], frames=frames
            )
        case ProfilePlot():
            edges = np.arange(len(plot.labels) + 1) + 0.5
            return FitPlot(
                axis_labels=["", "probability"],
                x=edges[1:] - 0.5,
                category_names=plot.labels,
                edges=edges,
                bar_heights=plot.observed_proportions,
                has_markers=True,
                frames=frames,
            )


def _extract_curves(plot: MixturePlot) -> list[Curve]:
    match plot:
        case DensityPlot() | FrequencyPlot():
            stride = DENSITY_GRID_STRIDE if isinstance(plot, DensityPlot) else 1
            curves = [(None, plot.expected_counts[FIT_KEY]), *enumerate(plot.component_counts)]
            return [Curve(component_index=k, y=round_to_range(y[::stride], DIGIT_COUNT)) for k, y in curves]
        case EllipsePlot():
            return [
                _compute_ellipse(k, moments)
                for k, moments in enumerate(plot.moments[FIT_KEY])
                if moments and np.isfinite(moments.covariance).all()
            ]
        case RegressionPlot() | ProfilePlot():
            lines = plot.panels[0].lines if isinstance(plot, RegressionPlot) else plot.probabilities
            return [Curve(component_index=k, y=y) for k, y in enumerate(lines[FIT_KEY])]


def _compute_ellipse(component_index: int, moments: ComponentMoments) -> Curve:
    """Return the contour at two standard deviations in the first two columns."""
    angles = np.linspace(0, 2 * np.pi, 41)
    variances, axes = np.linalg.eigh(moments.covariance[:2, :2])
    x, y = 2 * (axes * np.sqrt(variances.clip(0))) @ [np.cos(angles), np.sin(angles)] + moments.mean[:2, None]
    return Curve(component_index=component_index, x=round_to_range(x, DIGIT_COUNT), y=round_to_range(y, DIGIT_COUNT))
