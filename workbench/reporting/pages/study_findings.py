"""A study's findings as sentences."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from workbench.reporting.document import Span, Text
from workbench.reporting.study_cells import CRITERION_TITLES, format_cell, format_sample_size, group_by_cell
from workbench.results.severity import Severity
from workbench.results.study import (
    NOMINAL_COVERAGE,
    CalibrationVerdict,
    CellKey,
    MeasureName,
    MethodPerformance,
    RankingVerdict,
    StudyRecord,
)
from workbench.utils.text import format_count, format_list

Finding = tuple[Severity, Text]

MAX_LISTED_ITEMS = 6
MAX_RANKING_CLAUSES = 3
MIN_INTERVAL_COUNT = 100  # with fewer, the absence of undercoverage is not reported
UNDERCOVERAGE_Z_SCORE = 3  # strict, because the lowest of many coverages is tested
INCONCLUSIVE_TEMPLATES = {
    RankingVerdict.CYCLE: "no winner{}, because significant differences form a cycle",
    RankingVerdict.UNDECIDED: "undecided{}, because too few replicates have a result from each method",
}


def list_findings(record: StudyRecord) -> list[Finding]:
    cells = list(group_by_cell(record.performance))
    return [
        *_describe_calibration(record, cells),
        *_describe_rankings(record, cells),
        *_describe_losses_by_failures(record, cells),
        *_describe_coverage(record),
        *_describe_failures(record, cells),
        *_describe_unestimable_parameters(record, cells),
    ]


def _format_scope(cells: Sequence[CellKey], all_cells: Sequence[CellKey]) -> str:
    """Return a phrase with a leading space that names `cells` if that is short, and otherwise counts them."""
    if len(cells) == len(all_cells):
        return " in every cell" if len(all_cells) > 1 else ""

    def find_defining_values[V: (str, int)](get_value: Callable[[CellKey], V]) -> list[V]:
        """Return the at most three values that select exactly `cells`, if there are such values."""
        values = sorted(set(map(get_value, cells)))
        is_defining = all(values) and len(values) < 4 and sum(get_value(c) in values for c in all_cells) == len(cells)
        return values if is_defining else []

    if scenarios := find_defining_values(lambda cell: cell.scenario):
        return f" in {format_list(f'“{scenario}”' for scenario in scenarios)}"
    if row_counts := find_defining_values(lambda cell: cell.row_count):
        return f" at n = {format_list(f'{count:,}' for count in row_counts)}"
    if trial_counts := find_defining_values(lambda cell: cell.trial_count or 0):
        noun = "trial" if trial_counts == [1] else "trials"
        return f" with {format_list(f'{count:,}' for count in trial_counts)} {noun}"
    if len(cells) > 2:
        return f" in {len(cells)} of the {len(all_cells)} cells"
    return f" in {format_list(f'“{cell.scenario}” ({format_sample_size(cell)})' for cell in cells)}"


def _describe_calibration(record: StudyRecord, all_cells: Sequence[CellKey]) -> Iterator[Finding]:
    for row in record.calibration:
        scope, replicates = _format_scope([row.cell], all_cells), format_count(row.fit_count, "replicate")
        match row.verdict:
            case CalibrationVerdict.MISCALIBRATED:
                names = format_list((test.name for test in row.quantities if not test.is_inside_band), max_count=4)
                evidence = f"over {replicates}, the ranks are not uniform for {names}"
                yield "bad", f"{row.method} is miscalibrated{scope}: {evidence}."
            case CalibrationVerdict.CALIBRATED:
                yield "good", f"{row.method} is calibrated{scope}, as far as {replicates} can show."
            case CalibrationVerdict.INCONCLUSIVE:
                failure_count = row.replicate_count - row.fit_count
                evidence = (
                    f"{replicates} passed, but {f'{failure_count:,} fits failed' if failure_count else 'that is few'}"
                )
                yield "warning", f"Calibration of {row.method}{scope} is inconclusive: {evidence}."


def _describe_rankings(record: StudyRecord, all_cells: Sequence[CellKey]) -> Iterator[Finding]:
    for criterion, title in CRITERION_TITLES.items():
        rankings = [row for row in record.rankings if row.criterion is criterion]
        cells_by_verdict = {
            verdict: [row.cell for row in rankings if row.get_verdict() is verdict] for verdict in RankingVerdict
        }
        cells_by_winners: dict[tuple[str, ...], list[CellKey]] = {}
        for row in rankings:
            if row.get_verdict() is RankingVerdict.DECIDED:
                winners = tuple(name for name in record.method_names if name in row.best_methods)
                cells_by_winners.setdefault(winners, []).append(row.cell)
        groups = sorted(cells_by_winners.items(), key=lambda group: -len(group[1]))
        clauses = [
            f"{format_list(winners, max_count=MAX_LISTED_ITEMS)} {'wins' if len(winners) == 1 else 'share the lead'}"
            + _format_scope(cells, all_cells)
            for winners, cells in groups[:MAX_RANKING_CLAUSES]
        ]
        if remaining_count := sum(len(cells) for _, cells in groups[MAX_RANKING_CLAUSES:]):
            clauses.append(f"others lead in {format_count(remaining_count, 'cell')}")
        for verdict, template in INCONCLUSIVE_TEMPLATES.items():
            if cells_by_verdict[verdict]:
                clauses.append(template.format(_format_scope(cells_by_verdict[verdict], all_cells)))
        if tied_cells := cells_by_verdict[RankingVerdict.TIE]:
            scope = (
                " elsewhere" if clauses and len(rankings) == len(all_cells) else _format_scope(tied_cells, all_cells)
            )
            clauses.append(f"all differences are within noise{scope}")
        if clauses:
            yield "note", [Span(f"{title}: ", "strong"), "; ".join(clauses) + "."]


def _describe_losses_by_failures(record: StudyRecord, all_cells: Sequence[CellKey]) -> Iterator[Finding]:
    for name in record.method_names:
        rankings = [row for row in record.rankings if name in (row.failing_methods or ())]
        if cells := list(group_by_cell(row for row in rankings if row.criterion is not MeasureName.COVERAGE)):
            scope = _format_scope(cells, all_cells)
            yield "warning", f"{name} is ranked behind{scope} because it fails more often than another method."
        if cells := [cell for cell in group_by_cell(rankings) if cell not in cells]:
            scope = _format_scope(cells, all_cells)
            yield "warning", f"{name} is ranked behind on coverage{scope} because it gives fewer intervals."


def _describe_coverage(record: StudyRecord) -> Iterator[Finding]:
    coverages = [(row.coverage, row) for row in record.summary if row.coverage is not None]
    lowest_by_method: dict[str, str] = {}
    for coverage, row in sorted(coverages, key=lambda item: item[0]):
        standard_error = math.sqrt(NOMINAL_COVERAGE * (1 - NOMINAL_COVERAGE) / row.interval_count)
        # The last term allows for the skewness of a binomial count, which matters with few replicates.
        if coverage < NOMINAL_COVERAGE - (UNDERCOVERAGE_Z_SCORE * standard_error + 1.5 / row.interval_count):
            text = f"{row.method} {coverage:.0%} ({row.parameter} in {format_cell(row.cell)})"
            lowest_by_method.setdefault(row.method, text)
    if lowest_by_method:
        cases = "; ".join(lowest_by_method.values())
        yield "warning", f"Some 95% intervals cover too seldom. The lowest for each method: {cases}."
    elif any(row.interval_count >= MIN_INTERVAL_COUNT for _, row in coverages):
        text = "No coverage of a 95% interval falls short by more than the noise"
        if all(row.interval_count == row.replicate_count for _, row in coverages):
            yield "good", f"{text}."
        else:
            yield "note", f"{text}, among the fits that gave an interval."


def _describe_failures(record: StudyRecord, all_cells: Sequence[CellKey]) -> Iterator[Finding]:
    fit_count = record.replicates * len(all_cells)

    def count_by_method(get_count: Callable[[MethodPerformance], int]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for row in record.performance:
            counts[row.method] += get_count(row)
        return +counts

    def format_counts(subject: str, counts: Counter[str]) -> str:
        return f"{subject}: {', '.join(f'{name} {count:,}' for name, count in counts.items())} of {fit_count:,}."

    if failures := count_by_method(lambda row: row.failure_count):
        rankings = "the rankings count" if record.ranks_by_failures else "the rankings"
        text = format_counts(
            f"Failed or degenerate fits, which {rankings} and the measures of an estimate omit", failures
        )
        yield "bad" if fit_count in failures.values() else "warning", text
        for name in failures:
            if groups := [row for row in record.failure_groups if (row.method, row.status) == (name, "failed")]:
                reason = max(groups, key=lambda row: row.fit_count).reason
                yield "note", f"The most frequent error of {name}: {reason}"
    else:
        yield "good", "Every fit gave an estimate."
    warnings: dict[str, Callable[[MethodPerformance], int]] = {
        "Fits that did not converge, whose estimates are included": lambda row: row.not_converged_count,
        "Estimates with no interval, which coverage leaves out": lambda row: row.missing_interval_count,
        "Fits under which a held-out row is impossible, so that their loss is infinite": (
            lambda row: row.infinite_loss_count
        ),
    }
    for subject, get_count in warnings.items():
        if counts := count_by_method(get_count):
            yield "warning", format_counts(subject, counts)


def _describe_unestimable_parameters(record: StudyRecord, all_cells: Sequence[CellKey]) -> Iterator[Finding]:
    if cells := list(group_by_cell(row for row in record.performance if not row.is_identifiable)):
        scope = _format_scope(cells, all_cells)
        yield "warning", f"The parameters are not identifiable{scope}: no number of rows determines them."
    if cells := list(group_by_cell(row for row in record.summary if row.bias is None and row.mean is not None)):
        scope = _format_scope(cells, all_cells)
        yield "note", f"Some parameters have no counterpart in the truth, and so no bias{scope}."
