"""The figure blocks of a comparison, with their captions."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from workbench.catalog.methods import METHODS, MethodKind
from workbench.reporting.document import Figure
from workbench.reporting.figures.estimates import (
    Trace,
    draw_elbo_traces,
    draw_estimate_intervals,
    draw_objective_traces,
)
from workbench.reporting.figures.mixture import draw_mixture_plot, draw_predictive_check
from workbench.reporting.figures.posterior import draw_chain_diagnostics, draw_marginal_densities, draw_parameter_pairs
from workbench.reporting.pages.comparison_tables import get_predictive_check_title
from workbench.results.comparison import ComparisonRecord
from workbench.results.parameters import ScalarParameter, list_posterior_methods, select_plotted_parameters
from workbench.results.plot_data import (
    DensityPlot,
    EllipsePlot,
    FrequencyPlot,
    HistogramPlot,
    MixturePlot,
    PlotData,
    ProfilePlot,
    RegressionPlot,
)
from workbench.utils.text import format_count, format_list


def build_result_figures(
    record: ComparisonRecord, plot_data: PlotData, scalars: Sequence[ScalarParameter]
) -> Iterator[Figure]:
    if mixture_plot := plot_data.mixture:
        caption = " ".join([*_describe_mixture_plot(mixture_plot, record), *_list_omissions(mixture_plot, record)])
        yield Figure("mixture", caption, partial(draw_mixture_plot, mixture_plot))
    if plotted_scalars := select_plotted_parameters(scalars):
        plotted_count, free_count = len(plotted_scalars), sum(scalar.is_free for scalar in scalars)
        labeled_estimate = record.labeled_fit.estimate if record.labeled_fit else None
        caption = "Estimates with 95% intervals, by method"
        caption += f", for {plotted_count} of the {free_count} parameters." if plotted_count < free_count else "."
        caption += " The dotted line is the estimate made from the labels." if labeled_estimate else ""
        draw = partial(draw_estimate_intervals, record.fits, plotted_scalars, labeled_estimate)
        yield Figure("estimates", caption, draw)
    traces = {name: trace for name, fit in record.fits.items() if (trace := fit.objective_trace) and trace[1:]}
    elbo_traces = {
        name: traces.pop(name) for name in list(traces) if name in METHODS and not METHODS[name].is_hand_written
    }
    if traces:
        caption = "The objective at each EM iteration from the best start, and how far it is below its final value."
        yield Figure("climb", caption, partial(draw_objective_traces, traces))
    if elbo_traces:
        yield _build_elbo_figure(record, elbo_traces)
    if plot := plot_data.posterior:
        estimates = {name: fit.estimate for name, fit in record.fits.items() if fit.estimate and not fit.draw_count}
        scalars_by_name = {scalar.name: scalar for scalar in scalars}
        caption = "The posterior of each parameter, with the optimisers' point estimates marked below it."
        yield Figure("posterior", caption, partial(draw_marginal_densities, plot, estimates, scalars_by_name))
        if plot.parameter_pairs:
            caption = "Posterior draws for the most strongly correlated parameters, with the point estimates."
            yield Figure("pairs", caption, partial(draw_parameter_pairs, plot, estimates, scalars_by_name))


def build_check_figures(plot_data: PlotData) -> Iterator[Figure]:
    for method, panels in (plot_data.chains or {}).items():
        caption = (
            f"The chains of {method}, on the parameters where they differ most. Left: traces of the first few. Right: "
            "each chain's share of draws below each pooled quantile, less the share expected. Chains that mix stay "
            "near zero, and a stray one arches away from the rest."
        )
        yield Figure(f"chains-{method}", caption, partial(draw_chain_diagnostics, panels, method))
    if check := plot_data.predictive:
        title = get_predictive_check_title(check)
        caption = f"{title}: the data, and the median and 90% range of the simulated data sets."
        yield Figure("predictive", caption, partial(draw_predictive_check, check))


def _build_elbo_figure(record: ComparisonRecord, traces: Mapping[str, Trace]) -> Figure:
    """Return the traces of Pyro's SVI loop, each beside the final objective of its first partner."""
    sentences, references = ["The ELBO at each step of Pyro's SVI loop, from the best start."], {}
    for name in traces:
        if is_variational := METHODS[name].kind is MethodKind.VARIATIONAL:
            sentences.append(
                f"{name} starts from the Laplace approximation at a mode, and each of its points is the mean of "
                "several noisy steps. Its result averages the iterates, and so has a higher ELBO than they do."
            )
        else:
            sentences.append(f"The ELBO of {name} is the log posterior.")
        partner = METHODS[name].partners[0]
        if (fit := record.fits.get(partner)) and (value := fit.elbo if is_variational else fit.log_posterior):
            references[name] = partner, value
    if references:
        partner_names = format_list((partner for partner, _ in references.values()), "or")
        sentences.append(f"A horizontal line is the final value of {partner_names}.")
    return Figure("elbo", " ".join(sentences), partial(draw_elbo_traces, traces, references))


def _describe_mixture_plot(plot: MixturePlot, record: ComparisonRecord) -> Iterator[str]:
    match plot:
        case _ if plot.method is None:
            yield "The data."
        case DensityPlot():
            yield "The data with each method's fitted mixture."
        case FrequencyPlot():
            yield f"Observed counts, and those that each method's fit expects{', by simulation' * plot.is_simulated}."
        case ProfilePlot():
            yield "The chance of each answer in each component, by method. Bars are the shares in the whole data."
        case EllipsePlot():
            yield "Each method's components as 95% ellipses, from the moments of rows simulated from them."
        case RegressionPlot():
            yield "Each method's likeliest response in each component."
    if plot.method and isinstance(plot, HistogramPlot) and record.component_count > 1:
        yield f"The shaded parts are the components of {plot.method}."
    if plot.method and isinstance(plot, EllipsePlot | RegressionPlot):
        yield f"Rows are marked by their likeliest component under {plot.method}."
    if list_posterior_methods(record.fits):
        yield "A posterior is drawn at its mean."
    if isinstance(plot, RegressionPlot) and plot.predictor_count > 1:
        yield "The other predictors are at their means, and the rows are moved to match."


def _list_omissions(plot: MixturePlot, record: ComparisonRecord) -> Iterator[str]:
    """Yield a sentence for each part of the data that `plot` leaves out."""
    row_count = record.data.row_count
    if isinstance(plot, EllipsePlot | RegressionPlot) and 0 < len(plot.component_indices) < row_count:
        yield f"{len(plot.component_indices):,} of the {row_count:,} rows are shown, picked at random."
    match plot:
        case HistogramPlot() if plot.outside_count:
            yield f"Not shown: {format_count(plot.outside_count, 'outlying row')}."
        case EllipsePlot() if plot.column_count > len(plot.labels):
            yield f"The first {len(plot.labels)} of {plot.column_count} columns are shown."
        case ProfilePlot() if plot.response_count > len(plot.labels):
            yield f"The first {len(plot.labels)} of {plot.response_count} answers are shown."
        case RegressionPlot() if plot.predictor_count > len(plot.panels):
            yield f"The first {len(plot.panels)} of {plot.predictor_count} predictors are shown."
