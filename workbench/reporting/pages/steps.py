"""The report of `workbench steps`: EM one iteration at a time, as a textbook prints it."""

from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from workbench.reporting.document import (
    Block,
    Document,
    Figure,
    Findings,
    Formula,
    Heading,
    Interactive,
    Paragraph,
    Span,
    Table,
    Text,
    to_plain_text,
)
from workbench.reporting.figures.steps import compute_bound_limits, draw_bounds, draw_start_map
from workbench.reporting.number_format import format_number
from workbench.reporting.pages.provenance import build_provenance_section, format_command_line
from workbench.reporting.pages.steps_tables import (
    OBJECTIVE_NAMES,
    build_e_step_table,
    build_expected_counts_table,
    build_fixed_points_table,
    build_iterations_table,
    describe_m_step,
    format_estimate,
)
from workbench.reporting.styles import get_component_style
from workbench.results.severity import Severity
from workbench.results.steps import StepsRecord
from workbench.utils.serialization import to_json_value
from workbench.utils.text import format_count

# Limits of the formats that have no slider.
MAX_STATIC_ITERATIONS = 10
MAX_STATIC_TABLE_ROWS = 100  # over all those iterations

METHOD_DESCRIPTIONS = {
    "em": "The EM algorithm for the maximum likelihood",
    "em-map": "The EM algorithm for the posterior mode",
    "hard-em": "Classification EM, which assigns each row to its most probable component,",
}
FORMULA_CHANGES = {
    "em-map": " This run's M-step maximizes Q plus the log prior.",
    "hard-em": " In this run each r is rounded to 0 or 1.",
}
LOWER_BOUND_FORMULAS = (
    r"Q(\theta) = \sum_i \sum_k r_{ik} \log p(x_i, z_i = k \mid \theta), \quad H = -\sum_i \sum_k r_{ik} \log r_{ik}",
    r"\log L(\theta) = \sum_i \log \sum_k r_{ik} \frac{p(x_i, z_i = k \mid \theta)}{r_{ik}} \geq Q(\theta) + H",
)


def build_steps_page(record: StepsRecord) -> Document:
    findings, static_iterations = Findings(list(_describe_outcome(record))), _build_static_iterations(record)
    overview: list[Block] = [*_build_binomial_note(record), build_iterations_table(record)]
    blocks: list[Block] = [
        findings,
        Heading("Step by step"),
        _build_slider(record, static_iterations),
        *overview,
        *_build_formulas_section(record),
        *_build_start_map_section(record),
        Heading("Methods"),
        Paragraph(_describe_method(record)),
        *build_provenance_section(
            format_command_line("steps", record.options),
            record.versions,
            checksum=record.data.checksum,
            is_data_from_python=record.options["data"] is None,
        ),
    ]
    subtitle = (
        f"{record.data.source_name}: {format_count(record.data.row_count, 'row')}, "
        f"{format_count(record.component_count, 'component')}, {record.method}"
    )
    return Document(
        f"EM step by step: {record.model_name}", subtitle, blocks, [*static_iterations, *overview, findings]
    )


def _describe_outcome(record: StepsRecord) -> Iterator[tuple[Severity, Text]]:
    first, last = record.iterations[0], record.iterations[-1]
    endings: dict[str, tuple[Severity, str]] = {
        "converged": ("good", ", and the last gained nothing."),
        "not-converged": ("note", ". It was stopped there; --max-iter sets how many."),
    }
    severity, ending = endings.get(record.status, ("bad", f". Then it failed: {record.reason}."))
    text = (
        f" took the {OBJECTIVE_NAMES[record.method]} from {format_number(first.objective_value, 4)} to "
        f"{format_number(last.objective_value, 4)} in {format_count(record.iteration_count, 'step')}{ending}"
    )
    yield severity, [Span(record.method, "method"), text]
    yield "note", f"Last estimate: {format_estimate(last.estimate)}."
    yield from (("note", note) for note in record.notes)


def _build_static_iterations(record: StepsRecord) -> list[Block]:
    max_count = min(MAX_STATIC_ITERATIONS, MAX_STATIC_TABLE_ROWS // len(record.plot_data.rows.cells))
    blocks: list[Block] = []
    for index in range(min(max(record.iteration_count, 1), max_count)):
        blocks += [
            Heading(f"Iteration {index + 1}", 3),
            Paragraph(f"From {format_estimate(record.iterations[index].estimate)}."),
            build_e_step_table(record, index),
            build_expected_counts_table(record, index),
            *map(Paragraph, describe_m_step(record, index)),
        ]
    if max_count < record.iteration_count:
        text = f"The first {max_count} iterations are shown here. The HTML page and the JSON have the rest."
        blocks.append(Paragraph(text))
    return blocks


def _build_binomial_note(record: StepsRecord) -> list[Block]:
    if record.log_binomial_coefficient_sum <= 0:
        return []
    text = (
        "P(row|k) is the probability of the row's exact sequence of tosses. Q, the bound and the log likelihood are "
        "for the counts of heads, which adds the logs of the binomial coefficients: "
        f"{format_number(record.log_binomial_coefficient_sum, 4)} in all, whatever the parameters."
    )
    return [Paragraph(Span(text, "muted"))]


def _build_slider(record: StepsRecord, fallback: list[Block]) -> Interactive:
    plot_data = record.plot_data
    data = {
        "frames": [_build_frame(record, index) for index in plot_data.frame_iterations],
        "fit": to_json_value(plot_data.fit),
        "bound": None,
        "colors": [get_component_style(k).color for k in range(record.component_count)],
    }
    if bound := plot_data.bound:
        # Hard EM's bound also lies under the log likelihood, but does not touch it.
        label = OBJECTIVE_NAMES["em-map" if record.method == "em-map" else "em"]
        data["bound"] = to_json_value(bound) | {"limits": compute_bound_limits(bound), "label": label}
        caption = f"The first lower bounds under the {label}. Each M-step moves to the maximum of its bound."
        fallback = [Figure("bounds", caption, partial(draw_bounds, bound, label)), *fallback]
    markup, script, style = (
        (files("workbench.reporting") / "templates" / f"steps.{suffix}").read_text(encoding="utf-8")
        for suffix in ("html", "js", "css")
    )
    return Interactive(markup, script, data, style, fallback)


def _build_frame(record: StepsRecord, index: int) -> dict[str, Any]:
    return {
        "iteration": index,
        "estimate": to_plain_text(format_estimate(record.iterations[index].estimate)),
        "tables": [
            _serialize_table(build(record, index)) for build in (build_e_step_table, build_expected_counts_table)
        ],
        "sentences": describe_m_step(record, index),
    }


def _serialize_table(table: Table) -> dict[str, Any]:
    rows = [[to_plain_text(cell) for cell in row] for row in (table.header, *table.rows)]
    return {"caption": table.caption, "rows": rows, "note": to_plain_text(table.note)}


def _build_formulas_section(record: StepsRecord) -> list[Block]:
    blocks: list[Block] = [Heading("The formulas")]
    for name, tex in record.formulas.items():
        blocks += [Paragraph(Span(name, "strong")), _build_display_formula(tex)]
    if record.formulas and not record.formulas_apply:
        change = FORMULA_CHANGES.get(record.method, " This run adapts them to its own.")
        blocks.append(Paragraph(f"These formulas assume the model's default settings.{change}"))
    if record.fixed and record.component_count > 1:
        blocks.append(Paragraph(f"Held fixed: {format_estimate(record.fixed)}."))
    text = (
        "For any responsibilities r, Jensen's inequality gives a lower bound on the log likelihood. The E-step chooses "
        "r so that the bound is tight, and the M-step maximizes the bound, so the likelihood cannot decrease."
    )
    explanation = Paragraph([Span("Why the likelihood increases. ", "strong"), text])
    return [*blocks, explanation, *map(_build_display_formula, LOWER_BOUND_FORMULAS)]


def _build_display_formula(tex: str) -> Formula:
    return Formula(tex.replace(r"\frac", r"\dfrac"))  # mathtext sets \frac at the small size of inline math


def _build_start_map_section(record: StepsRecord) -> list[Block]:
    if not (start_map := record.plot_data.start_map) or start_map.fixed_points == []:
        return []
    name = start_map.parameter_name
    caption = f"EM from a grid of starts for {name}[0] and {name}[1], with anything else starting as in this run. "
    if start_map.fixed_points is None:
        caption += "The starts converge to many different estimates, which the data cannot distinguish."
    else:
        caption += "Each start has the color of the fixed point that it reaches. The open circle is this run's start."
    if start_map.is_subsampled:
        caption += " The rows were subsampled for speed."
    path = np.array([iteration.estimate[name][:2] for iteration in record.iterations])
    figure = Figure("starts", caption, partial(draw_start_map, start_map, path))
    tables = [build_fixed_points_table(record, start_map.fixed_points)] if start_map.fixed_points else []
    return [Heading("Which start leads where"), figure, *tables]


def _describe_method(record: StepsRecord) -> str:
    return (
        f"{METHOD_DESCRIPTIONS[record.method]} was run from one start for "
        f"{format_count(record.iteration_count, 'plain step')}, without acceleration, on "
        f"{format_count(record.data.row_count, 'observation')}. The likelihoods, the responsibilities, Q and the lower "
        "bound were computed from the model's Pyro program, by enumerating each row's component."
    )
