"""The report of `compare`: findings, tables, figures, checks and the methods paragraph."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.reporting.document import Block, Document, Findings, Heading, Paragraph, Span, Table, Text
from workbench.reporting.pages import comparison_tables as tables
from workbench.reporting.pages.comparison_figures import build_check_figures, build_result_figures
from workbench.reporting.pages.comparison_headline import summarize_agreement
from workbench.reporting.pages.comparison_methods import build_methods_paragraph
from workbench.reporting.pages.provenance import build_provenance_section, format_command_line
from workbench.results.comparison import ComparisonRecord, Finding
from workbench.results.parameters import list_scalar_parameters
from workbench.results.plot_data import PlotData
from workbench.results.severity import Severity
from workbench.utils.text import format_count

MAX_SUMMARY_ROWS = 40


def build_comparison_page(record: ComparisonRecord) -> Document:
    data, scalars = record.data, list_scalar_parameters(record)
    plot_data = record.plot_data or PlotData(None, None, None, None, {})
    title = f"{record.model_name} on {data.source_name}, {format_count(record.component_count, 'component')}"
    row_summary = format_count(data.row_count, "row")
    row_summary += f", {data.dropped_row_count:,} dropped" if data.dropped_row_count else ""
    findings = Findings(list(_list_findings(record, plot_data)))
    estimate_table, fit_table = tables.build_estimate_table(record, scalars), tables.build_fit_table(record)
    posterior_table = tables.build_posterior_table(record)
    checks = [
        tables.build_optimum_table(record),
        *build_check_figures(plot_data),
        tables.build_predictive_table(plot_data.predictive) if plot_data.predictive else None,
    ]
    blocks = [
        *_build_section("Findings", [findings]),
        *_build_section("Tables", [estimate_table, fit_table, posterior_table]),
        *_build_section("Figures", list(build_result_figures(record, plot_data, scalars))),
        *_build_section("Checks", checks),
        *_build_section("Methods", [build_methods_paragraph(record)]),
        *build_provenance_section(
            format_command_line("compare", record.options),
            record.versions,
            checksum=data.checksum,
            is_data_from_python=record.options.get("data", "") is None,
        ),
    ]
    summary: list[Block] = [
        Paragraph([Span(title, "strong"), f". {row_summary}."]),
        *_abbreviate_tables(estimate_table, fit_table, posterior_table),
        findings,
    ]
    subtitle = f"{record.description} {row_summary}; {format_count(len(record.fits), 'method')}."
    return Document(title, subtitle, blocks, summary)


def _build_section(heading: str, blocks: Sequence[Block | None]) -> list[Block]:
    return [Heading(heading), *filter(None, blocks)] if any(blocks) else []


def _abbreviate_tables(
    estimate_table: Table | None, fit_table: Table, posterior_table: Table | None
) -> Iterator[Table]:
    """Yield the tables in the form for a terminal."""
    if estimate_table:
        omitted_row_count = len(estimate_table.rows) - MAX_SUMMARY_ROWS
        note = f"The report has {omitted_row_count:,} more." if omitted_row_count > 0 else estimate_table.note
        yield replace(estimate_table, rows=estimate_table.rows[:MAX_SUMMARY_ROWS], note=note)
    yield replace(fit_table, note="")
    if posterior_table:  # without its second column, the draw count, it fits in 80 characters
        header, rows = posterior_table.header, [[row[0], *row[2:]] for row in posterior_table.rows]
        yield replace(posterior_table, header=[header[0], *header[2:]], rows=rows, note="")


def _list_findings(record: ComparisonRecord, plot_data: PlotData) -> Iterator[tuple[Severity, Text]]:
    if agreement := summarize_agreement(record):
        yield agreement[0], Span(agreement[1], "strong")
    yield from ((finding.severity, _format_finding(finding)) for finding in record.list_findings())
    statistics = plot_data.predictive.statistics if plot_data.predictive else []
    if extreme_names := [statistic.name for statistic in statistics if tables.is_extreme_statistic(statistic)]:
        yield "warning", f"Data simulated from the fit is unlike the real data in {'; '.join(extreme_names)}."
    for name, reason in plot_data.failure_reasons.items():
        yield "warning", f"The {name} figure could not be made: {reason.rstrip('.')}."
    yield from (("note", note) for note in record.data.notes)


def _format_finding(finding: Finding) -> Text:
    """Style the finding's leading method names, and give negative numbers a minus sign."""
    spans: list[str | Span] = []
    remainder = re.sub(r"(?<= )-(?=\d)", "−", finding.text)
    for name in finding.methods:
        separator, match, remainder = remainder.partition(name)
        spans += [separator, Span(match, "method")]
    return [*spans, remainder]
