"""The report of `workbench check`."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from workbench.reporting.document import Block, Cell, Code, Document, Findings, Number, Paragraph, Span, Table, Text
from workbench.reporting.number_format import build_number_cell, format_number
from workbench.results.check import (
    CheckRecord,
    CheckVerdict,
    Counterexample,
    ErrorPattern,
    FaultLocation,
    ViolationKind,
    ViolationRecord,
)
from workbench.results.severity import Severity
from workbench.utils.packing import list_element_names
from workbench.utils.serialization import to_json_value
from workbench.utils.text import format_count
from workbench.utils.typing import Array, Arrays

TARGET_NAMES = {"mle": "maximum likelihood", "map": "the posterior mode"}
OBJECTIVE_NAMES = {"mle": "log likelihood", "map": "log posterior"}
VERDICT_SEVERITIES: dict[CheckVerdict, Literal["good", "warning", "bad"]] = {
    CheckVerdict.EXACT: "good",
    CheckVerdict.ASCENDING: "warning",
    CheckVerdict.WRONG: "bad",
}
LOCATION_LABELS = {FaultLocation.CODE: "Your code", None: "Either step"}
MAX_PARAMETER_ELEMENTS = 16
MAX_DATA_ELEMENTS = 80


def build_check_page(record: CheckRecord) -> Document:
    blocks: list[Block] = [Findings([_describe_verdict(record), *_describe_findings(record)])]
    if record.counterexample:
        title = "Counterexample" if record.verdict is CheckVerdict.WRONG else "Where it differs"
        blocks += _build_counterexample(record.counterexample, title)
    if record.violation and (explanation := _describe_violation(record.violation, record)):
        blocks.append(Paragraph(explanation))
    if record.notes:
        blocks.append(Findings([("note", note) for note in record.notes]))
    blocks.append(Paragraph(Span(_describe_coverage(record), "muted")))
    return Document(f"A check of {record.model_name}", record.update_name, blocks, blocks)


def _describe_verdict(record: CheckRecord) -> tuple[Severity, Text]:
    step, faulty_names = f"the EM step for {TARGET_NAMES[record.objective]}", ", ".join(record.faulty_parameters)
    if record.verdict is CheckVerdict.EXACT:
        predicate = f"is {step}."
    elif record.verdict is CheckVerdict.ASCENDING:
        predicate = (
            f"is not {step}: it differs in {faulty_names}. But it never lowered the "
            f"{OBJECTIVE_NAMES[record.objective]}, and it stops where EM stops, so it is a valid method."
        )
    elif faulty_names:
        predicate = f"is not {step}. At fault: {faulty_names}."
    else:
        predicate = f"cannot be used as it is{'' if record.failure_count else ', though its numbers are right'}."
    severity = VERDICT_SEVERITIES[record.verdict]
    return severity, [Span(record.verdict.value, severity), f": {record.update_name} {predicate}"]


def _describe_findings(record: CheckRecord) -> Iterator[tuple[Severity, Text]]:
    for finding in record.findings:
        label = Span(LOCATION_LABELS.get(finding.location, str(finding.location)), "strong")
        is_error = record.verdict is CheckVerdict.WRONG and finding.pattern is not ErrorPattern.PROPAGATED
        yield "bad" if is_error else "note", [label, ", " if finding.is_parameter_specific else ". ", finding.message]


def _describe_coverage(record: CheckRecord) -> str:
    source = "your data" if record.has_user_data else format_count(record.dataset_count, "synthetic data set")
    outcome = f"It differed from {record.failure_count} of them." if record.failure_count else "All matched."
    return (
        f"Compared with the Pyro program of {record.model_name}, with "
        f"{format_count(record.component_count, 'component')}, from {format_count(record.comparison_count, 'start')} "
        f"on {source}. {outcome}"
    )


def _build_counterexample(example: Counterexample, title: str) -> list[Block]:
    lines = [f"{title}, on {format_count(example.row_count, 'row')}:"]
    if example.data and _count_elements(example.data) <= MAX_DATA_ELEMENTS:
        lines += [f"  {name} = {_format_literal(column, 15)}" for name, column in example.data.items()]
    if example.prior:
        lines.append(f"  prior: {_format_assignments(example.prior)}")
    if not example.actual:
        return [Code("\n".join([*lines, f"  start: {_format_assignments(example.start)}"]))]
    lines.append(f"  the right responsibilities sum to {_format_literal(example.expected_counts)}")
    return [Code("\n".join(lines)), _build_step_table(example, example.actual)]


def _build_step_table(example: Counterexample, actual: Arrays) -> Table:
    """Tabulate at most MAX_PARAMETER_ELEMENTS elements in their own order. Mismatched elements have priority."""
    elements = [
        element
        for name, array in actual.items()
        for element in zip(
            list_element_names(name, array.shape),
            *(
                part[name].ravel().tolist()
                for part in (example.start, actual, example.expected, example.mismatch_masks)
            ),
            strict=True,
        )
    ]
    indices = sorted(sorted(range(len(elements)), key=lambda index: not elements[index][-1])[:MAX_PARAMETER_ELEMENTS])
    omitted_count = len(elements) - len(indices)
    note = f"{omitted_count} more values are in the output of --json." if omitted_count else ""
    rows = [_build_element_row(*elements[index]) for index in indices]
    return Table("counterexample", "One step", ["parameter", "start", "yours", "right", ""], rows, note)


def _build_element_row(name: str, start: float, actual: float, expected: float, is_mismatch: bool) -> list[Cell]:
    digit_count = _count_distinguishing_digits(actual, expected) if is_mismatch else 6
    text, value = (format_number(actual, None, digit_count), actual) if np.isfinite(actual) else ("not finite", None)
    return [
        name,
        Number(f"{start:.10g}".replace("-", "−"), start),
        Number(text, value, "bad" if is_mismatch else "plain"),
        build_number_cell(expected, significant_digits=digit_count),
        Span("✗", "bad") if is_mismatch else "",
    ]


def _describe_violation(violation: ViolationRecord, record: CheckRecord) -> str:
    """Return why the update is not an ascent method, or "" if the findings already say so."""
    start = _describe_start(violation.example, record.counterexample)
    names = ", ".join(name for name, mask in violation.example.mismatch_masks.items() if mask.any())
    decrease = ""
    if violation.objective_values:
        digit_count = _count_distinguishing_digits(*violation.objective_values)
        before, after = (
            "−∞" if value is None else format_number(value, None, digit_count) for value in violation.objective_values
        )
        decrease = f"lowers the {OBJECTIVE_NAMES[record.objective]} from {before} to {after}"
    match violation.kind:
        case ViolationKind.OBJECTIVE_DECREASE:
            return f"From {start}, it {decrease}, which no EM step does."
        case ViolationKind.LEAVES_MAXIMUM:
            return (
                f"It does not stop where EM does. It leaves the maximum at {start}{decrease and f', and {decrease}'}."
            )
        case ViolationKind.SPURIOUS_FIXED_POINT:
            return f"It stops where EM still increases the {OBJECTIVE_NAMES[record.objective]}: at {start}."
        case ViolationKind.FROZEN_PARAMETER:
            return "It leaves a parameter at its start although EM moves it, so that parameter is never estimated."
        case ViolationKind.LABEL_CYCLE:
            return f"It relabels the components in every step, so it never converges, even at the maximum {start}."
        case ViolationKind.BOUNDED_PARAMETER:
            return (
                f"It departs from EM at extreme {names}, as a floor or a clip does, and cannot reach a maximum there."
            )
        case ViolationKind.INVALID_RESULT if all(item.location is not FaultLocation.CODE for item in record.findings):
            return f"From {start}, it fails or leaves the parameter space."
    return ""


def _describe_start(example: Counterexample, displayed_example: Counterexample | None) -> str:
    if to_json_value(example) == to_json_value(displayed_example):
        return "this start"
    is_short = _count_elements(example.start) <= MAX_PARAMETER_ELEMENTS
    text = _format_assignments(example.start) if is_short else "another point"
    if is_short and displayed_example and example.row_count == displayed_example.row_count:
        return text
    return f"{text} (on {format_count(example.row_count, 'row')}; --json has them)"


def _count_elements(arrays: Arrays) -> int:
    return sum(array.size for array in arrays.values())


def _count_distinguishing_digits(first: float | None, second: float | None) -> int:
    """Return a number of significant digits, at least 6, at which the two values differ before the last digit."""
    counts = (n for n in range(6, 15) if format_number(first, None, n - 1) != format_number(second, None, n - 1))
    return next(counts, 6)


def _format_assignments(arrays: Arrays) -> str:
    return ", ".join(f"{name} = {_format_literal(array)}" for name, array in arrays.items())


def _format_literal(array: Array, digit_count: int = 6) -> str:
    """Format an array as a Python literal that the user can paste."""
    if array.ndim:
        return f"[{', '.join(_format_literal(item, digit_count) for item in array)}]"
    return f"{array:.{digit_count}g}"
