"""The report of a simulation study: the findings and rankings first, then the evidence."""

import shlex
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from workbench.reporting.document import Block, Cell, Document, Figure, Findings, Heading, Paragraph, Span, Table
from workbench.reporting.figures import study as figures
from workbench.reporting.pages import study_tables as tables
from workbench.reporting.pages.provenance import build_provenance_section
from workbench.reporting.pages.study_findings import list_findings
from workbench.reporting.study_cells import format_cell, group_by_cell
from workbench.results.study import MAX_FAILURE_RATE_EXCESS, StudyOptions, StudyRecord
from workbench.utils.text import format_count, format_list

ERROR_BAR_NOTE = "Bars reach 1.96 Monte Carlo standard errors."
FAILURE_NOTE = " A point omits failed fits; a red label gives their rate if it is 5% or more."
MAX_FIGURES = 8  # of one kind
MAX_TERMINAL_ROWS = 30


def build_study_page(record: StudyRecord) -> Document:
    methods = format_list(record.method_names, max_count=9)
    cells = format_count(len(group_by_cell(record.performance)), "cell")
    subtitle = f"{record.model}: {methods} on {cells} of {record.replicates:,} replicates"
    overview: list[Block] = [Findings(list_findings(record))]
    if record.rankings:
        overview.append(tables.build_ranking_table(record))
    performance, parameters = tables.build_performance_table(record), tables.build_parameter_table(record)
    blocks = [*overview, *_build_figures(record), Heading("Measures"), performance]
    if record.differences:
        blocks.append(tables.build_difference_table(record))
    blocks.append(parameters)
    if record.failure_groups:
        blocks += [Heading("Failures"), tables.build_failure_table(record)]
    summary = [Paragraph(subtitle), *overview]
    if record.calibration:
        calibration = tables.build_calibration_table(record)
        blocks += [Heading("Calibration"), calibration, *_build_rank_figures(record)]
        summary.append(calibration)
    blocks += _build_methods_section(record)
    blocks += build_provenance_section(_format_command_line(record.options), record.versions)
    summary += [table for table in (performance, parameters) if len(table.rows) <= MAX_TERMINAL_ROWS]
    return Document(f"Study: {record.name}", subtitle, blocks, summary)


def _build_figures(record: StudyRecord) -> Iterator[Block]:
    note = ERROR_BAR_NOTE + FAILURE_NOTE * any(row.failure_count for row in record.performance)
    if any(row.bias is not None for row in record.summary):
        yield Heading("Bias and coverage")
        caption = f"The mean estimate minus the truth. {note}"
        yield Figure("bias", caption, partial(figures.draw_against_sample_size, record, figures.BIAS))
    if any(row.coverage is not None for row in record.summary):
        caption = f"How often the 95% interval contains the truth, among the fits that gave one. {note}"
        yield Figure("coverage", caption, partial(figures.draw_against_sample_size, record, figures.COVERAGE))
    scenarios = list(dict.fromkeys(row.scenario for row in record.zip_plots))
    for number, scenario in enumerate(scenarios[:MAX_FIGURES], 1):
        caption = (
            f"Zip plot of {record.plotted_parameters[0]} in “{scenario}”: intervals minus the truth, stacked by "
            "centile of how nearly they miss it. With true 95% coverage the misses start at the dashed line."
        )
        yield Figure(f"zip-{number}", caption, partial(figures.draw_zip_plots, record, scenario))
    has_accuracy = any(row.accuracy is not None for row in record.performance)
    if has_accuracy:
        yield Heading("Accuracy against time")
    if len(record.methods) > 1 and any(row.error is not None for row in record.performance):
        caption = f"RMSE over all parameters, where 1 is the cell's average method. Lower left is better. {note}"
        yield Figure("error-against-time", caption, partial(figures.draw_against_time, record, figures.ERROR))
    if has_accuracy:
        caption = f"The fraction of held-out rows assigned to their true component. Upper left is better. {note}"
        yield Figure("accuracy-against-time", caption, partial(figures.draw_against_time, record, figures.ACCURACY))


def _build_rank_figures(record: StudyRecord) -> Iterator[Figure]:
    for number, (cell, rows) in enumerate(list(group_by_cell(record.calibration).items())[:MAX_FIGURES], 1):
        caption = (
            f"Ranks of the truth among the draws ({format_cell(cell)}). An exact posterior stays in the band, in all "
            "panels at once, 99 times in 100. A hump or a dip means bias; a rise and then a fall, too narrow a "
            "posterior."
        )
        yield Figure(f"ranks-{number}", caption, partial(figures.draw_rank_ecdfs, record, rows))


def _build_methods_section(record: StudyRecord) -> list[Block]:
    failure_rule = (
        "Failure rates are tested likewise. A significant difference in them decides a ranking if it exceeds "
        f"{100 * MAX_FAILURE_RATE_EXCESS:.0f} percentage points, or if the methods otherwise tie. "
    )
    text = (
        f"The study follows Morris, White and Crowther (2019). In each cell, {record.replicates:,} data sets were "
        f"simulated from a Pyro program with seed {record.seed}, and every method fitted the same ones. Components "
        f"were matched to the true ones by their responsibilities on {record.held_out:,} held-out rows, on which "
        "likelihood and classification were also scored, by the posterior predictive where a method gives draws. "
        "Intervals are from the observed information for optimizers, and central for posteriors. The best optimum is "
        "the highest nondegenerate one reached by any method with the same objective, or by an optimizer started at "
        "the truth. A difference is beyond the noise if a paired t test rejects it at 5%, with Bonferroni's correction "
        "over the pairs of methods, and it exceeds 0.5% of the spread between replicates; for time, a factor of two. "
        f"{failure_rule if record.ranks_by_failures else ''}"
        "EM methods fit blocks of replicates together, so their time is the block's average. Times exclude tracing."
    )
    rows: list[list[Cell]] = [
        [part, settings["name"], Span(_format_settings(settings), "code")]
        for part, items in (("scenario", record.scenarios), ("method", record.methods))
        for settings in items
    ]
    return [
        Heading("Methods"),
        Paragraph(text),
        Table("design", "The design", ["Part", "Name", "Settings"], rows),
        Paragraph(["Every estimate is in ", Span("replicates.csv", "code", "replicates.csv"), "."]),
    ]


def _format_settings(settings: Mapping[str, Any]) -> str:
    def format_value(value: Any) -> str:
        return f"{{{_format_settings(value)}}}" if isinstance(value, dict) else str(value)

    items = ((key, value) for key, value in settings.items() if key != "name" and value is not None)
    return ", ".join(f"{key} = {format_value(value)}" for key, value in items)


def _format_command_line(options: StudyOptions) -> str:
    methods = options.methods if isinstance(options.methods, str | None) else ",".join(options.methods)
    overrides = {"--replicates": options.replicates, "--methods": methods, "--seed": options.seed}
    arguments = [word for flag, value in overrides.items() if value is not None for word in (flag, str(value))]
    return shlex.join(["workbench", "study", options.file or "STUDY.toml", *arguments])
