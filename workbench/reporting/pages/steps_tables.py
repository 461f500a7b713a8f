"""The tables and sentences of a worked example of EM."""

import math
from functools import partial
from itertools import islice

from workbench.reporting.document import Cell, Number, Table
from workbench.reporting.figures.steps import format_fixed_point_label
from workbench.reporting.number_format import (
    MISSING_VALUE,
    build_estimate_cell,
    build_number_cell,
    build_percent_cell,
    format_number,
)
from workbench.results.steps import FixedPoint, StepsRecord
from workbench.utils.packing import list_element_names
from workbench.utils.text import format_count
from workbench.utils.typing import Arrays

OBJECTIVE_NAMES = {"em": "log likelihood", "em-map": "log posterior", "hard-em": "classification log likelihood"}
MAX_PARAMETER_ELEMENTS = 12
MAX_COUNT_COLUMNS = 5
# A long table of iterations shows only the first and the last ones.
LEADING_ITERATION_COUNT, TRAILING_ITERATION_COUNT = 27, 3


def format_estimate(estimate: Arrays) -> str:
    parts = []
    for name, array in estimate.items():
        texts = [format_number(value, significant_digits=5) for value in array.ravel()[:MAX_PARAMETER_ELEMENTS]]
        parts.append(f"{name} {', '.join(texts)}{', …' if array.size > MAX_PARAMETER_ELEMENTS else ''}")
    return "; ".join(parts)


def build_e_step_table(record: StepsRecord, index: int) -> Table:
    preview, components = record.plot_data.rows, range(record.component_count)
    header = ["row", *preview.header, *(f"P(row|{k})" for k in components), *(f"P({k}|row)" for k in components)]
    rows: list[list[Cell]] = [
        [
            str(row_index + 1),
            *map(Number, cells),
            *map(_build_likelihood_cell, preview.log_likelihoods[index, row_index].tolist()),
            *(build_number_cell(value, 4) for value in record.iterations[index].responsibilities[row_index].tolist()),
        ]
        for row_index, cells in enumerate(preview.cells)
    ]
    notes = []
    if len(rows) < preview.total_row_count:
        notes.append(f"The first {len(rows)} of {preview.total_row_count:,} rows are shown, and the sums cover all.")
    if preview.omitted_column_count:
        notes.append(f"{format_count(preview.omitted_column_count, 'more column')} of the data left out.")
    caption = "E-step: each row's likelihood under each component, and its responsibilities"
    return Table(f"iteration-{index + 1}-rows", caption, header, rows, " ".join(notes))


def build_expected_counts_table(record: StepsRecord, index: int) -> Table:
    columns = dict(islice(record.iterations[index].expected_counts.items(), MAX_COUNT_COLUMNS))
    rows: list[list[Cell]] = [
        [str(k), *(build_number_cell(float(column[k]), significant_digits=5) for column in columns.values())]
        for k in range(record.component_count)
    ]
    return Table(f"iteration-{index + 1}-counts", "Expected counts", ["component", *columns], rows)


def describe_m_step(record: StepsRecord, index: int) -> list[str]:
    """Return sentences on the new parameters and on the increase of Q, the lower bound and the objective."""
    current, objective_name = record.iterations[index], OBJECTIVE_NAMES[record.method]
    if current.lower_bound is None:
        return [f"This is the last estimate. The {objective_name} is {format_number(current.objective_value, 4)}."]
    successor = record.iterations[index + 1]
    increase = 0 if current.objective_value is None else current.lower_bound - current.objective_value
    decimals = min(max(4, 1 - math.floor(math.log10(abs(increase) or 1))), 10)
    format_value = partial(format_number, decimals=decimals)
    q_name = "Q, with the log prior," if record.method == "em-map" else "Q"
    return [
        f"M-step: {format_estimate(successor.estimate)}.",
        f"{q_name} goes from {format_value(current.q_before)} to {format_value(current.q_after)}. The lower bound is Q "
        f"plus the entropy, {format_value(current.entropy)}, so it goes from {format_value(current.objective_value)}, "
        f"where it equals the {objective_name}, to {format_value(current.lower_bound)}. The new {objective_name} is "
        f"{format_value(successor.objective_value)}.",
    ]


def build_iterations_table(record: StepsRecord) -> Table:
    elements = [_select_elements(record, iteration.estimate) for iteration in record.iterations]
    # For `em` the first two keys are equal, which leaves one column.
    totals = [
        {"log likelihood": iteration.log_likelihood}
        | {OBJECTIVE_NAMES[record.method]: iteration.objective_value}
        | {"Q reached": iteration.q_after, "bound reached": iteration.lower_bound}
        for iteration in record.iterations
    ]
    omitted = range(LEADING_ITERATION_COUNT, len(totals) - TRAILING_ITERATION_COUNT)
    rows: list[list[Cell]] = [
        [
            str(index),
            *(build_number_cell(value, 4) for value in totals[index].values()),
            *(build_number_cell(value, significant_digits=5) for value in elements[index].values()),
        ]
        for index in range(len(totals))
        if index not in omitted
    ]
    note = "Q and the bound are those that the next M-step reaches."
    if omitted:
        note += f" Iterations {omitted[0]} to {omitted[-1]} are left out here; the JSON has them."
    csv_records = [{"iteration": index, **elements[index], **totals[index]} for index in range(len(totals))]
    header = ["after", *totals[0], *elements[0]]
    return Table("iterations", "Every iteration", header, rows, note, omitted[:1], csv_records)


def build_fixed_points_table(record: StepsRecord, fixed_points: list[FixedPoint]) -> Table:
    elements = [_select_elements(record, fixed_point.estimate) for fixed_point in fixed_points]
    rows: list[list[Cell]] = [
        [
            format_fixed_point_label(index),
            *(build_estimate_cell(value, None, 4) for value in (*elements[index].values(), fixed_point.log_likelihood)),
            build_percent_cell(fixed_point.start_fraction),
        ]
        for index, fixed_point in enumerate(fixed_points)
    ]
    return Table("answers", "The fixed points on the map", ["answer", *elements[0], "log likelihood", "starts"], rows)


def _select_elements(record: StepsRecord, estimate: Arrays) -> dict[str, float]:
    """Return the first MAX_PARAMETER_ELEMENTS elements of the free parameters, by element name."""
    elements = (
        element
        for name in record.parameter_names
        for element in zip(list_element_names(name, estimate[name].shape), estimate[name].ravel().tolist(), strict=True)
    )
    return dict(islice(elements, MAX_PARAMETER_ELEMENTS))


def _build_likelihood_cell(log_likelihood: float) -> Number:
    """Format from the logarithm, because the likelihood of a long toss sequence underflows."""
    if math.isnan(log_likelihood):
        return Number(MISSING_VALUE)
    if abs(log_likelihood) < 700:
        return Number(f"{math.exp(log_likelihood):.4g}", math.exp(log_likelihood))
    exponent = math.floor(log_likelihood / math.log(10))
    return Number(f"{math.exp(log_likelihood % math.log(10)):.4g}e{exponent}")
