"""Turn a study's checkpoint into its saved results and replicates.csv."""

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
from msgspec.structs import asdict

from workbench.inference.fit import Status
from workbench.results.study import (
    CellKey,
    FailureGroup,
    MeasureName,
    MethodPerformance,
    ParameterSummary,
    StudyHeader,
    StudyRecord,
    ZipPlot,
)
from workbench.studies.calibration import assess_calibration
from workbench.studies.checkpoint import Checkpoint
from workbench.studies.configured_method import ConfiguredMethod
from workbench.studies.method_results import CSV_HEADER, MethodResults, score_best_optimum, write_replicate_rows
from workbench.studies.paired_comparison import compute_differences, compute_rankings
from workbench.studies.performance import (
    Measure,
    PooledScores,
    compute_mean,
    compute_pooled_scores,
    compute_root_mean_square,
    get_parameter_inputs,
    get_score_inputs,
)
from workbench.studies.plan import Plan
from workbench.studies.ranks import list_quantity_names
from workbench.utils.csv_writer import write_csv

MAX_ZIP_INTERVALS = 100
MAX_DEFAULT_PLOTS = 3


def summarize_study(plan: Plan, checkpoint: Checkpoint, header: StudyHeader, replicates_file: IO[bytes]) -> StudyRecord:
    """Summarize one cell at a time, and write its estimates to `replicates_file`. Call this inside isolation."""
    record = StudyRecord(
        **asdict(header),
        plotted_parameters=_select_plotted_parameters(plan),
        summary=[],
        performance=[],
        differences=[],
        rankings=[],
        failure_groups=[],
        calibration=[],
        zip_plots=[],
    )
    write_csv(replicates_file, CSV_HEADER, [])
    for cell_index, cell in enumerate(plan.cells):
        competitors = _load_competitor_results(plan, checkpoint, cell_index)
        methods = list(competitors.values())
        pooled = compute_pooled_scores(methods, _list_free_parameters(cell.methods))
        for method, results in competitors.items():
            write_replicate_rows(replicates_file, results)
            record.summary += summarize_parameters(results)
            record.performance.append(_summarize_method(results, pooled[results.name], method.is_identifiable))
            record.failure_groups += group_failures(results)
            record.zip_plots += _build_zip_plot(results, record.plotted_parameters[0])
            if len(results.ranks):
                names = list_quantity_names(method.template_problem)
                record.calibration.append(
                    assess_calibration(results.cell, results.name, results.ranks, names, len(results.records))
                )
        record.differences += compute_differences(methods)
        record.rankings += compute_rankings(methods, pooled)
    return record


def _load_competitor_results(
    plan: Plan, checkpoint: Checkpoint, cell_index: int
) -> dict[ConfiguredMethod, MethodResults]:
    """Load the fits of one cell. Those of the reference methods only contribute to the best optimum."""
    cell = plan.cells[cell_index]
    key = CellKey(cell.scenario.name, cell.row_count, cell.trial_count)
    indices = range(plan.study.replicates)
    results = {
        method: MethodResults.from_records(
            key, method.name, method.parameter_names, checkpoint.load_records(cell_index, index, indices)
        )
        for index, method in enumerate(cell.methods)
    }
    for objective_key in {method.objective_key for method in results} - {None}:
        score_best_optimum([results[method] for method in results if method.objective_key == objective_key])
    return {method: results[method] for method in results if not method.is_reference}


def _get_site_name(parameter_name: str) -> str:
    return parameter_name.rpartition("[")[0] or parameter_name


def _list_free_parameters(methods: Sequence[ConfiguredMethod]) -> list[str]:
    """Return the distinct parameter names that belong to free sites, and not to deterministic ones."""
    names = (
        name
        for method in methods
        for name in method.parameter_names
        if _get_site_name(name) in method.template_problem.layout.slices
    )
    return list(dict.fromkeys(names))


def _select_plotted_parameters(plan: Plan) -> list[str]:
    """Return the study's `plot`, or by default the first element of each free site, with the weights last."""
    if plan.study.plot:
        return list(dict.fromkeys(plan.study.plot))
    method = plan.cells[0].methods[0]
    first_elements: dict[str, str] = {}
    for name in _list_free_parameters([method]):
        first_elements.setdefault(_get_site_name(name), name)
    sites = method.template_problem.layout.sites
    site_names = sorted(first_elements, key=lambda site_name: sites[site_name].is_probability_vector)
    return [first_elements[site_name] for site_name in site_names[:MAX_DEFAULT_PLOTS]]


def _expand_measures(measures: Mapping[Any, Measure]) -> dict[str, Any]:
    """Return the record fields NAME and NAME_mcse for each measure."""
    return {
        f"{name}{suffix}": number
        for name, measure in measures.items()
        for suffix, number in (("", measure.value), ("_mcse", measure.mcse))
    }


def _count_outcomes(results: MethodResults) -> dict[str, Any]:
    """Return the record fields that count replicates."""
    return {
        "replicate_count": len(results.records),
        "failure_count": int((~results.has_estimate).sum()),
        "degenerate_count": int((results.statuses == Status.DEGENERATE).sum()),
        "not_converged_count": int((results.statuses == Status.NOT_CONVERGED).sum()),
    }


def summarize_parameters(results: MethodResults) -> Iterator[ParameterSummary]:
    counts = _count_outcomes(results)
    for index, parameter in enumerate(results.parameter_names):
        truth, estimates = results.statistics["truth"][:, index], results.statistics["estimate"][:, index]
        measures = {name: item.compute_measure() for name, item in get_parameter_inputs(results, index).items()}
        is_covered = measures[MeasureName.COVERAGE].influences
        if len(is_covered):  # for coverage_of_all, a replicate without an interval is not covered
            is_covered = np.pad(is_covered, (0, len(truth) - len(is_covered)))
        yield ParameterSummary(
            **results.cell._asdict(),
            method=results.name,
            parameter=parameter,
            truth=float(truth[0]) if (truth == truth[0]).all() else None,
            interval_count=int((~np.isnan(results.interval_widths[:, index])).sum()),
            **_expand_measures(measures),
            **_expand_measures({"mean": compute_mean(estimates), "coverage_of_all": compute_mean(is_covered)}),
            **counts,
        )


def _summarize_method(results: MethodResults, pooled: PooledScores, is_identifiable: bool) -> MethodPerformance:
    measures: dict[Any, Measure] = {
        "error": compute_root_mean_square(pooled.errors),
        "coverage": compute_mean(pooled.coverages),
        "held_out": compute_mean(results.scores["held_out"]),
        "failure_rate": compute_mean(1.0 - results.has_estimate),
        **{name: item.compute_measure() for name, item in get_score_inputs(results).items()},
    }
    performance = MethodPerformance(
        **results.cell._asdict(),
        method=results.name,
        missing_interval_count=int((results.has_estimate & np.isnan(results.interval_widths).all(1)).sum()),
        infinite_loss_count=int(np.isinf(results.scores["held_out"]).sum()),
        setup_seconds=float(np.nansum(results.scores["setup_seconds"])),
        is_identifiable=is_identifiable,
        **_expand_measures(measures),
        **_count_outcomes(results),
    )
    performance.seconds_mcse = performance.seconds_mcse or None  # a single block gives no estimate of it
    return performance


def group_failures(results: MethodResults) -> Iterator[FailureGroup]:
    """Group the fits that did not converge by status and reason code, with the largest group first."""
    groups: dict[tuple[str, str | None], list[int]] = {}
    for index in np.flatnonzero(results.statuses != Status.CONVERGED).tolist():
        groups.setdefault((results.records[index].status, results.records[index].reason_code), []).append(index)
    for indices in sorted(groups.values(), key=len, reverse=True):
        first = results.records[indices[0]]
        yield FailureGroup(*results.cell, results.name, first.status, len(indices), indices[0] + 1, first.reason)


def _build_zip_plot(results: MethodResults, parameter: str) -> Iterator[ZipPlot]:
    """Yield the intervals of `parameter` at evenly spaced quantiles of the standardized error, if it has any."""
    if parameter not in results.parameter_names:
        return
    index = results.parameter_names.index(parameter)
    truth, errors = results.statistics["truth"][:, index], results.errors[:, index]
    lower, upper = (results.statistics[name][:, index] - truth for name in ("lower", "upper"))
    is_covered = results.coverage_indicators[:, index]
    if not len(valid := np.flatnonzero(~np.isnan(is_covered))):
        return
    # The error as a fraction of the distance from the estimate to the endpoint on the truth's side.
    standardized_errors = np.abs(errors / (np.where(errors > 0, lower, upper) - errors))
    order = valid[np.lexsort((standardized_errors[valid], 1 - is_covered[valid]))]
    count = min(len(order), MAX_ZIP_INTERVALS)
    selected = order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]
    lower, upper = (np.array([float(f"{value:.3g}") for value in ends[selected]]) for ends in (lower, upper))
    yield ZipPlot(*results.cell, results.name, parameter, lower, upper)
