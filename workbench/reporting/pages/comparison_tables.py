"""The tables of a comparison. A builder returns None if the run has no rows for its table."""

from collections.abc import Sequence
from statistics import median_low
from typing import Any, NamedTuple

from workbench.reporting.document import Cell, Number, Span, SpanStyle, Table, Text
from workbench.reporting.number_format import (
    build_count_cell,
    build_estimate_cell,
    build_number_cell,
    build_percent_cell,
    build_seconds_cell,
    compute_decimal_places,
    format_number,
)
from workbench.results.comparison import ComparisonRecord, FitRecord
from workbench.results.parameters import ScalarParameter
from workbench.results.plot_data import PredictiveCheck, PredictiveStatistic
from workbench.utils.text import format_count
from workbench.utils.typing import Arrays

ESTIMATE_COLUMNS = ("method", "parameter", "meaning", "estimate", "std_error", "lower", "upper")
LABELED_FIT_NAME = "labelled"
STATUS_STYLES: dict[str, SpanStyle] = {"converged": "good", "not-converged": "warning", "skipped": "muted"}
MAX_PARETO_K, MAX_R_HAT = 0.7, 1.01  # larger values are highlighted


class MethodEstimate(NamedTuple):
    values: Arrays
    std_error: Arrays | None = None
    interval: Arrays | None = None


def list_estimate_records(record: ComparisonRecord, scalars: Sequence[ScalarParameter]) -> list[dict[str, Any]]:
    """Return a dict with the keys `ESTIMATE_COLUMNS` for each method and scalar."""
    records = []
    for name, estimate in _collect_estimates(record).items():
        for scalar in scalars:
            numbers = scalar.get_value(estimate.values), scalar.get_value(estimate.std_error)
            row = name, scalar.name, scalar.description, *numbers, *scalar.get_interval(estimate.interval)
            records.append(dict(zip(ESTIMATE_COLUMNS, row, strict=True)))
    return records


def build_estimate_table(record: ComparisonRecord, scalars: Sequence[ScalarParameter]) -> Table | None:
    if not scalars:
        return None
    estimates = _collect_estimates(record)
    note = "In brackets: the standard error, or the posterior standard deviation."
    if record.labeled_fit and record.labeled_fit.estimate:
        labels = ", ".join(f"{index} is {label}" for index, label in enumerate(record.labeled_fit.label_names or ()))
        note += f" By the labels, component {labels}."
    if unconverged_names := [name for name, fit in record.fits.items() if fit.estimate and fit.status != "converged"]:
        note += f" Not converged: {', '.join(unconverged_names)}."
    return Table(
        "estimates",
        "Estimates",
        ["parameter", *(Span(name, "method") for name in estimates)],
        [_build_estimate_row(scalar, list(estimates.values())) for scalar in scalars],
        note,
        [index for index in range(1, len(scalars)) if scalars[index].site_name != scalars[index - 1].site_name],
        list_estimate_records(record, scalars),
    )


def build_fit_table(record: ComparisonRecord) -> Table:
    has_accuracy = any(fit.accuracy is not None for fit in record.fits.values())
    header = ["method", "status", "log likelihood", "log posterior", *["accuracy"] * has_accuracy]
    rows: list[list[Cell]] = [
        [
            Span(name, "method"),
            Span(fit.status, STATUS_STYLES.get(fit.status, "bad")),
            build_number_cell(fit.log_likelihood, 3),
            build_number_cell(fit.log_posterior, 3),
            *[build_percent_cell(fit.accuracy)] * has_accuracy,
            build_count_cell(fit.iteration_count),
            build_seconds_cell(fit.seconds),
            build_seconds_cell(fit.setup_seconds),
        ]
        for name, fit in record.fits.items()
    ]
    if (labeled_fit := record.labeled_fit) and labeled_fit.estimate:
        empty_cell = build_number_cell(None)
        scores = build_number_cell(labeled_fit.log_likelihood, 3), empty_cell
        accuracy = [build_percent_cell(labeled_fit.accuracy)] * has_accuracy
        rows.append([Span(LABELED_FIT_NAME, "method"), "", *scores, *accuracy, *[empty_cell] * 3])
    note = (
        "Every estimate is scored by the Pyro program; a posterior method's is its mean. The log posterior leaves out "
        "the evidence. Set-up is the seconds spent importing, tracing and compiling."
    )
    return Table("fits", "Fits", [*header, "iterations", "seconds", "set-up"], rows, note)


def build_posterior_table(record: ComparisonRecord) -> Table | None:
    fits = {name: fit for name, fit in record.fits.items() if fit.draw_count and fit.estimate}
    if not fits:
        return None
    header = ["method", "draws", "mean log lik.", "PSIS-LOO (se)", "ELBO", "Pareto k", "R-hat"]
    header += ["bulk ESS", "tail ESS", "divergent"]
    note = (
        f"R-hat is the largest over the parameters and should be below {MAX_R_HAT}; each ESS is the least. A Pareto k "
        f"above {MAX_PARETO_K} says that the variational approximation misses the posterior's tails, which matters "
        "where a warning says so. Higher PSIS-LOO is better."
    )
    rows = [_build_posterior_row(name, fit) for name, fit in fits.items()]
    records = [_build_posterior_record(name, fit) for name, fit in fits.items()]
    if any(fit.trajectory_count for fit in fits.values()):  # a run that lacks these keys keeps its CSV columns
        for row, fit in zip(records, fits.values(), strict=True):
            row |= {"ess_tail_min": fit.ess_tail_min, "trajectories": fit.trajectory_count}
    return Table("posteriors", "Posteriors", header, rows, note, records=records)


def build_optimum_table(record: ComparisonRecord) -> Table | None:
    optima_by_method = {name: fit.optima for name, fit in record.fits.items() if fit.optima}
    if all(len(optima) == 1 for optima in optima_by_method.values()):
        return None
    rows: list[list[Cell]] = []
    group_starts = []
    for name, optima in optima_by_method.items():
        group_starts.append(len(rows))
        best_objective = next((optimum.objective for optimum in optima if optimum.objective is not None), 0.0)
        for optimum in optima:
            remark = "" if optimum.is_converged else "not converged"
            if optimum.degeneracy:
                remark = f"{'no answer' if optimum.objective is None else 'passed over'}: {optimum.degeneracy}"
            rows.append(
                [
                    Span(name, "method"),
                    build_percent_cell(optimum.start_fraction, int(optimum.start_fraction < 0.01)),
                    build_number_cell(optimum.objective, 3),
                    build_number_cell(None if optimum.objective is None else best_objective - optimum.objective, 3),
                    Span(remark, "muted"),
                ]
            )
    header = ["method", "starts", "objective", "below best", "remark"]
    note = "The objective is the log likelihood, or the log posterior for a method that seeks the mode."
    return Table("optima", "Where the starts ended", header, rows, note, group_starts[1:])


def build_predictive_table(check: PredictiveCheck) -> Table | None:
    if not check.statistics:
        return None
    rows: list[list[Cell]] = []
    records = []
    for statistic in check.statistics:
        lower, median, upper = statistic.band.tolist()
        decimals = compute_decimal_places((upper - lower) / 2)
        p_value = statistic.p_value
        rows.append(
            [
                statistic.name,
                build_number_cell(statistic.observed, decimals),
                build_number_cell(median, decimals),
                Number(f"{format_number(lower, decimals)} to {format_number(upper, decimals)}"),
                Number(f"{p_value:.2f}", p_value, "warning" if is_extreme_statistic(statistic) else "plain"),
            ]
        )
        quantiles = {"median": median, "lower": lower, "upper": upper}
        records.append(
            {"statistic": statistic.name, "observed": statistic.observed, **quantiles, "share_above": p_value}
        )
    header = ["statistic", "observed", "simulated median", "90% range", "share above"]
    note = (
        f"{check.replicate_count} data sets of {format_count(check.row_count, 'row')}, simulated from {check.method}. "
        "A share near 0 or 1 marks a feature of the data that the model does not reproduce."
    )
    return Table("predictive", get_predictive_check_title(check), header, rows, note, records=records)


def get_predictive_check_title(check: PredictiveCheck) -> str:
    return "Posterior predictive check" if check.is_posterior else "Predictive check at the point estimate"


def is_extreme_statistic(statistic: PredictiveStatistic) -> bool:
    """Return whether the observed value is outside all replicates and outside the 90% range doubled about its median.

    The second condition is needed because one of many statistics is often just outside the replicates by chance.
    """
    lower, median, upper = statistic.band
    return statistic.p_value in (0, 1) and not 2 * lower - median <= statistic.observed <= 2 * upper - median


def _collect_estimates(record: ComparisonRecord) -> dict[str, MethodEstimate]:
    """Return the estimate of each method that has one, then the estimate from the labels."""
    fits = record.fits.items()
    estimates = {name: MethodEstimate(fit.estimate, fit.std_error, fit.interval) for name, fit in fits if fit.estimate}
    if record.labeled_fit and record.labeled_fit.estimate:
        estimates[LABELED_FIT_NAME] = MethodEstimate(record.labeled_fit.estimate)
    return estimates


def _build_estimate_row(scalar: ScalarParameter, estimates: Sequence[MethodEstimate]) -> list[Cell]:
    values = [scalar.get_value(estimate.values) for estimate in estimates]
    errors = [scalar.get_value(estimate.std_error) for estimate in estimates]
    # All cells of a row have the same precision, so that they can be compared digit by digit.
    precisions = [decimals for decimals in map(compute_decimal_places, errors) if decimals is not None]
    decimals = min(max(precisions), median_low(precisions) + 1) if precisions else None
    remark = ", ".join(filter(None, (scalar.description, "fixed" * scalar.is_fixed)))
    label: Text = [scalar.name, Span(f" {remark}", "muted")] if remark else scalar.name
    return [label, *(build_estimate_cell(value, error, decimals) for value, error in zip(values, errors, strict=True))]


def _build_posterior_row(name: str, fit: FitRecord) -> list[Cell]:
    chain_count, draw_count = fit.chain_count or 1, fit.draw_count or 0
    return [
        Span(name, "method"),
        Number(f"{chain_count} × " * (chain_count > 1) + f"{draw_count:,}", chain_count * draw_count),
        build_number_cell(fit.mean_log_likelihood, 2),
        build_estimate_cell(fit.loo.elpd, fit.loo.std_error, 1) if fit.loo else build_number_cell(None),
        build_number_cell(fit.elbo, 2),
        _build_diagnostic_cell(fit.pareto_k, 2, MAX_PARETO_K),
        _build_diagnostic_cell(fit.r_hat_max, 3, MAX_R_HAT),
        build_count_cell(fit.ess_bulk_min),
        build_count_cell(fit.ess_tail_min),
        build_count_cell(fit.divergence_count),
    ]


def _build_posterior_record(name: str, fit: FitRecord) -> dict[str, Any]:
    return {
        "method": name,
        "chains": fit.chain_count,
        "draws": fit.draw_count,
        "mean_log_likelihood": fit.mean_log_likelihood,
        "elbo": fit.elbo,
        "pareto_k": fit.pareto_k,
        "r_hat_max": fit.r_hat_max,
        "ess_bulk_min": fit.ess_bulk_min,
        "divergences": fit.divergence_count,
        "elpd_loo": fit.loo and fit.loo.elpd,
        "elpd_loo_se": fit.loo and fit.loo.std_error,
        "p_loo": fit.loo and fit.loo.p_loo,
    }


def _build_diagnostic_cell(value: float | None, decimals: int, limit: float) -> Number:
    return Number(format_number(value, decimals), value, "warning" if value is not None and value > limit else "plain")
