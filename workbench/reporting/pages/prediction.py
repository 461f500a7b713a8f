"""Summaries of a prediction and of a bootstrap, for a terminal or a notebook."""

from workbench.reporting.document import Block, Cell, Findings, Paragraph, Table
from workbench.reporting.number_format import (
    build_count_cell,
    build_number_cell,
    build_percent_cell,
    compute_decimal_places,
    format_number,
)
from workbench.results.prediction import BootstrapRecord, MembershipSummary
from workbench.results.severity import Severity
from workbench.utils.text import format_count


def build_membership_blocks(summary: MembershipSummary) -> list[Block]:
    rows: list[list[Cell]] = [
        [
            build_count_cell(index),
            build_count_cell(component.assigned_count),
            build_number_cell(component.expected_count, 1),
            build_percent_cell(component.mean_probability),
        ]
        for index, component in enumerate(summary.components)
    ]
    table = Table(
        "membership",
        f"Membership of {format_count(summary.observation_count, 'row')}",
        ["component", "assigned", "expected", "certainty"],
        rows,
        "A row is assigned to its likeliest component. Certainty is the mean probability of the rows assigned.",
    )
    findings: list[tuple[Severity, str]] = [("note", note) for note in summary.notes]
    if summary.dropped_row_count:
        text = f"Rows with an empty cell stay in the output, without probabilities: {summary.dropped_row_count:,}."
        findings.append(("note", text))
    if len(line_numbers := summary.impossible_line_numbers):
        text = (
            f"The fit gives no probability to {format_count(len(line_numbers), 'row')}, the first on line "
            f"{line_numbers[0]}. A fit with a prior, such as map, seldom rules a row out."
        )
        findings.append(("warning", text))
        score = "The log likelihood is −∞."
    else:
        suffix = f", averaged over {summary.draw_count:,} posterior draws" if summary.draw_count else ""
        mean = format_number(summary.log_likelihood / summary.observation_count, 4)
        score = f"Log likelihood {format_number(summary.log_likelihood, 3)}, or {mean} a row{suffix}."
    return [table, Paragraph(score), *([Findings(findings)] if findings else [])]


def build_bootstrap_blocks(record: BootstrapRecord) -> list[Block]:
    rows: list[list[Cell]] = [
        [scalar.name, *(build_number_cell(value, compute_decimal_places(scalar.std_error)) for value in scalar[1:])]
        for scalar in record.list_intervals()
        if not scalar.estimate == scalar.std_error == 0  # padding, or a covariance that the model omits
    ]
    title = "Parametric bootstrap" if record.is_parametric else "Bootstrap"
    caption = f"{title} of {record.method}: {record.replicate_count:,} replicates, {100 * record.level:g}% intervals"
    table = Table("bootstrap", caption, ["parameter", "estimate", "std error", "lower", "upper"], rows)
    return [table, *([Findings([("warning", text) for text in record.warnings])] if record.warnings else [])]
