"""Run the methods on a problem and build the record of `compare`."""

from collections.abc import Mapping, Sequence

from workbench.catalog.methods import METHODS, MethodSpec
from workbench.comparison.agreement import assess_agreement
from workbench.comparison.findings import list_findings, list_warnings
from workbench.comparison.fit_records import build_fit_record
from workbench.evaluation.estimates import Estimate
from workbench.evaluation.identifiability import count_identified_parameters
from workbench.evaluation.label_accuracy import LabeledRows
from workbench.evaluation.method_estimates import summarize_method_fits
from workbench.evaluation.provenance import describe_problem
from workbench.inference.problem import Problem
from workbench.inference.runner import run_method
from workbench.modeling.isolation import isolate_global_state
from workbench.results.comparison import ComparisonRecord
from workbench.utils.progress import ProgressCallback, track_stage


def run_comparison(
    problem: Problem,
    method_names: Sequence[str],
    progress: ProgressCallback | None = None,
    registry: Mapping[str, MethodSpec] = METHODS,
    **saved_options: str,
) -> tuple[ComparisonRecord, dict[str, Estimate]]:
    """Return the record, without its plot data, and each method's estimate. `saved_options` are only recorded."""
    fits, layout, specs = {}, problem.layout, {name: registry[name] for name in method_names}
    for name, spec in specs.items():
        with track_stage(name, progress):
            fits[name] = run_method(spec, problem)
    with track_stage("comparing", progress), isolate_global_state():
        identified_count = count_identified_parameters(problem)
        is_identifiable = identified_count == layout.size
        estimates = summarize_method_fits(problem, fits, is_identifiable, specs)
        fit_records = {name: build_fit_record(problem, estimates[name], specs[name].target) for name in fits}
        record = ComparisonRecord(
            **describe_problem("compare", problem, methods=list(specs), **saved_options),
            is_identifiable=is_identifiable,
            identified_parameter_count=identified_count,
            fits=fit_records,
            agreement=assess_agreement(problem, estimates, fit_records, is_identifiable, specs),
            labeled_fit=None,
            findings=[],
            warnings=[],
            derived_site_names=[name for name in layout.reported_names if name not in (*layout.slices, *layout.fixed)],
        )
        if problem.is_scaled:
            record.scaled_row_count = problem.rows.total
        if problem.dataset.labels is not None:
            labeled_rows = LabeledRows(problem)
            parameters = {name: estimate.parameters for name, estimate in estimates.items() if estimate.parameters}
            record.labeled_fit = labeled_rows.fit_complete_data(next(iter(parameters.values()), None))
            for name in parameters:
                fit_records[name].accuracy = labeled_rows.compute_accuracy(parameters[name])
        findings, warnings = list_findings(problem, record, estimates), list_warnings(problem, record, estimates)
    record.findings, record.warnings = [finding.text for finding in findings], [warning.text for warning in warnings]
    record.finding_details = findings + warnings
    return record, estimates
