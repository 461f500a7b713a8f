"""The report of `select`."""

from collections.abc import Iterator
from functools import partial

from workbench.catalog.criteria import CRITERION_LABELS, CRITERION_OPTIONS, INFORMATION_CRITERIA, PREDICTIVE_CRITERIA
from workbench.reporting.document import (
    Block,
    Cell,
    Document,
    Figure,
    Findings,
    Heading,
    Number,
    Paragraph,
    Span,
    Table,
)
from workbench.reporting.figures.selection import draw_criteria, draw_null_distributions
from workbench.reporting.number_format import build_count_cell, build_estimate_cell, build_number_cell
from workbench.reporting.pages.provenance import build_provenance_section, format_command_line
from workbench.results.selection import SelectionRecord
from workbench.results.severity import Severity
from workbench.utils.text import format_count


def build_selection_page(record: SelectionRecord) -> Document:
    data = record.data
    dropped = f", {data.dropped_row_count:,} dropped" if data.dropped_row_count else ""
    subtitle = f"{record.model_name} on {data.source_name}: {format_count(data.row_count, 'row')}{dropped}"
    findings, tables = _build_findings(record), [_build_criteria_table(record)]
    if predictive_criteria := [name for name in PREDICTIVE_CRITERIA if name in record.selected_counts]:
        tables.append(_build_prediction_table(record, predictive_criteria))
    if record.tests:
        tables.append(_build_test_table(record))

    blocks: list[Block] = [findings, Heading("The criteria")]
    if any(record.selected_counts.values()):
        caption = (
            "How far each number of components is behind the best score, with each criterion's choice ringed. The band "
            "marks gaps below 2, and any bars are two standard errors of the gap. Wide axes are logarithmic past 10."
        )
        blocks.append(Figure("criteria", caption, partial(draw_criteria, record)))
    blocks += tables
    if tests := [test for test in record.tests if len(test.null_statistics)]:
        caption = "The statistic in data simulated from the smaller model (bars) and in the real data (line)."
        blocks.append(Figure("tests", caption, partial(draw_null_distributions, tests)))
    if notes := [f"K = {row.component_count}: {note}" for row in record.candidates for note in row.notes]:
        blocks += [Heading("The search"), Findings([("note", note) for note in notes])]
    blocks += [Heading("Methods"), Paragraph(" ".join(_describe_methods(record)))]
    blocks += build_provenance_section(
        _format_command(record),
        record.versions,
        checksum=data.checksum,
        is_data_from_python=record.options.get("data", "") is None,
    )
    return Document("How many components?", subtitle, blocks, [Heading(subtitle), *tables, findings])


def _build_findings(record: SelectionRecord) -> Findings:
    severity: Severity = "good" if record.is_unanimous else "warning" if any(record.selected_counts.values()) else "bad"
    return Findings(
        [
            (severity, Span(record.verdict, "strong")),
            *(("note", remark) for remark in (*record.remarks, *record.data.notes)),
            *(("warning", warning) for warning in record.warnings),
        ]
    )


def _mark_cell(cell: Number, is_selected: bool) -> Number:
    """Prefix a star, which also shows in formats without bold type. As a prefix it keeps the digits aligned."""
    return Number("*" * is_selected + cell.text, cell.value, "strong" if is_selected else "plain")


def _build_criteria_table(record: SelectionRecord) -> Table:
    rows: list[list[Cell]] = [
        [
            build_count_cell(candidate.component_count),
            build_count_cell(candidate.parameter_count),
            build_number_cell(candidate.log_likelihood, 2),
            *(
                _mark_cell(
                    build_number_cell(candidate.get_score(criterion).value, 2),
                    record.selected_counts[criterion] == candidate.component_count,
                )
                for criterion in INFORMATION_CRITERIA
            ),
            build_number_cell(candidate.entropy, 2),
            build_number_cell(candidate.min_expected_count, 1),
            Span(candidate.status, "plain" if candidate.status == "converged" else "warning"),
        ]
        for candidate in record.candidates
    ]
    header = ["K", "parameters", "log likelihood", "AIC", "BIC", "ICL", "entropy", "smallest", "status"]
    note = (
        "Lower is better, and * marks each criterion's choice. Entropy is 1 where every row's component is certain. "
        "Smallest is the expected number of rows in the smallest component."
    )
    return Table("criteria", "Information criteria", header, rows, note)


def _build_prediction_table(record: SelectionRecord, criteria: list[str]) -> Table:
    rows, csv_records = [], []
    for candidate in record.candidates:
        cells: list[Cell] = [build_count_cell(candidate.component_count)]
        csv_record: dict[str, float | None] = {"components": candidate.component_count}
        for name in criteria:
            value, std_error, gap, gap_std_error, _ = candidate.get_score(name)
            is_selected = record.selected_counts[name] == candidate.component_count
            cells += [
                _mark_cell(build_estimate_cell(value, std_error, 1), is_selected),
                build_estimate_cell(gap, gap_std_error, 1),
            ]
            csv_record |= {name: value, f"{name}_se": std_error, f"{name}_gap": gap, f"{name}_gap_se": gap_std_error}
        rows.append(cells)
        csv_records.append(csv_record)
    header = ["K", *(text for name in criteria for text in (CRITERION_LABELS[name], "gap"))]
    note = (
        "Higher is better, and standard errors are in brackets. * marks the fewest components whose gap to the "
        "highest score is within its own standard error."
    )
    return Table("prediction", "Log predictive density of unseen rows", header, rows, note, records=csv_records)


def _build_test_table(record: SelectionRecord) -> Table:
    outcomes = {True: "rejected", False: "not rejected", None: "no answer"}
    rows: list[list[Cell]] = [
        [
            build_count_cell(test.null_component_count),
            build_count_cell(test.alternative_component_count),
            build_number_cell(test.statistic, 2),
            build_number_cell(test.p_value, 3 if test.replicate_count < 1000 else 5),
            build_count_cell(test.replicate_count - test.failed_count),
            outcomes[test.is_rejected],
        ]
        for test in record.tests
    ]
    header = ["K", "against", "2 × gain in log likelihood", "p-value", "replicates", "K is"]
    note = f"The tests stop at the first K that is not rejected at level {record.options['alpha']:g}."
    return Table("tests", "Bootstrap likelihood-ratio tests", header, rows, note)


def _describe_methods(record: SelectionRecord) -> Iterator[str]:
    options, criteria = record.options, record.selected_counts.keys()
    counts = ", ".join(str(candidate.component_count) for candidate in record.candidates)
    algorithm = "EM" if record.method == "em" else "gradient ascent"
    yield (
        f"The {record.model_name} model was fitted with K = {counts} components by maximum likelihood, using "
        f"{algorithm} from many starts and keeping the best proper optimum. With p free parameters and n = "
        f"{record.data.row_count:,} observations, AIC is −2 log L + 2p and BIC is −2 log L + p log n. ICL is BIC "
        "less twice the sum of the logs of each row's largest membership probability."
    )
    if "held_out" in criteria:
        yield (
            f"The held-out likelihood is from {options['folds']}-fold cross-validation, with the same folds for every "
            "K and each fold scored at the posterior mode of the others."
        )
    if "loo" in criteria:
        yield "PSIS-LOO is Pareto-smoothed leave-one-out cross-validation on posterior draws from MCMC."
        if any(row.loo_diagnostics and row.loo_diagnostics.subsample_row_count for row in record.candidates):
            yield "It was computed on a stratified subsample, and gaps were paired at the posterior means."
    if criteria & set(PREDICTIVE_CRITERIA):
        yield "A predictive score chose the fewest components within one paired standard error of its highest value."
    if "lrt" in criteria:
        yield (
            f"Each K was tested against the next by a parametric bootstrap of {options['replicates']:,} replicates, "
            f"each searched as the data was, until one was not rejected at level {options['alpha']:g}."
        )


def _format_command(record: SelectionRecord) -> str:
    """Return the command line, without the options of criteria that were not requested."""
    criteria = record.selected_counts
    unused_options = {name: None for key, names in CRITERION_OPTIONS.items() if key not in criteria for name in names}
    optional_criteria = [name.replace("_", "-") for name in criteria if name not in INFORMATION_CRITERIA]
    return format_command_line("select", record.options | unused_options | {"criteria": optional_criteria or None})
