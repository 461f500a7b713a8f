"""A study's tables. Each number is shown with its Monte Carlo standard error, and the CSV files have every row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec import to_builtins

from workbench.reporting.document import Cell, Number, Span, Table, Text, build_method_span
from workbench.reporting.number_format import (
    MISSING_VALUE,
    build_count_cell,
    build_estimate_cell,
    build_number_cell,
    compute_decimal_places,
)
from workbench.reporting.study_cells import CRITERION_TITLES, format_cell, format_sample_size, group_by_cell
from workbench.results.study import (
    MAX_FAILURE_RATE_EXCESS,
    CalibrationVerdict,
    CellKey,
    MeasureName,
    MethodPerformance,
    MethodRow,
    Ranking,
    RankingVerdict,
    StudyRecord,
)
from workbench.utils.serialization import to_json_value

MAX_PARAMETER_ROWS = 100
MCSE_NOTE = "Monte Carlo standard errors are in brackets."
PERCENT, MILLISECONDS = 100, 1000  # scale factors
VERDICT_STYLES: dict[CalibrationVerdict, Any] = {
    CalibrationVerdict.CALIBRATED: "good",
    CalibrationVerdict.MISCALIBRATED: "bad",
    CalibrationVerdict.INCONCLUSIVE: "warning",
}
NO_WINNER_LABELS = {
    RankingVerdict.TIE: "all within noise",
    RankingVerdict.CYCLE: "none (cycle)",
    RankingVerdict.UNDECIDED: "undecided",
}
FAILURE_NOTE = " † Its measures omit its failed fits, so they are not comparable with other methods'."


def build_ranking_table(record: StudyRecord) -> Table:
    performance = group_by_cell(record.performance)
    rows: list[list[Text]] = []
    for cell, rankings in group_by_cell(record.rankings).items():
        winners = {ranking.criterion: _format_winners(ranking, performance[cell]) for ranking in rankings}
        rows.append([format_cell(cell), *(winners.get(criterion, MISSING_VALUE) for criterion in CRITERION_TITLES)])
    note = "No method beats those named by more than the noise of a paired comparison, so several names are a tie."
    if any(row.failure_count for row in record.performance):
        note += (
            " † Some of its fits failed. Failing significantly more often breaks a tie, and loses outright if the rate "
            f"is over {PERCENT * MAX_FAILURE_RATE_EXCESS:.0f} points higher."
            if record.ranks_by_failures
            else " † Some of its fits failed, and it is judged on the others."
        )
    records = [
        {key: ", ".join(value) if isinstance(value, list) else value for key, value in ranking.items()}
        for ranking in to_builtins(record.rankings)
    ]
    header = ["Cell", *CRITERION_TITLES.values()]
    return Table("winners", "Which method wins where", header, rows, note, records=records)


def _format_winners(ranking: Ranking, performance: Sequence[MethodPerformance]) -> Text:
    if label := NO_WINNER_LABELS.get(ranking.get_verdict()):
        return Span(label, "muted")
    names = [row.method + "†" * bool(row.failure_count) for row in performance if row.method in ranking.best_methods]
    return Span(names[0], "strong") if len(names) == 1 else ", ".join(names)


def build_performance_table(record: StudyRecord) -> Table:
    header = ["Failed", "Error", "Coverage %", "Held-out loss", "Accuracy %", "Best optimum %", "ms"]
    rows = [
        [
            replace(build_count_cell(row.failure_count), style="warning" if row.failure_count else "muted"),
            _build_measure_cell(row.error, row.error_mcse),
            _build_measure_cell(row.coverage, row.coverage_mcse, PERCENT),
            Number("∞") if row.infinite_loss_count else _build_measure_cell(row.held_out_loss, row.held_out_loss_mcse),
            _build_measure_cell(row.accuracy, row.accuracy_mcse, PERCENT),
            _build_measure_cell(row.best_optimum, row.best_optimum_mcse, PERCENT),
            _build_measure_cell(row.seconds, row.seconds_mcse, MILLISECONDS),
        ]
        for row in record.performance
    ]
    note = (
        "Error is the RMSE over all parameters, where 1 is the cell's average method. Held-out loss is how far the log "
        f"likelihood of a held-out row falls below the truth's. {MCSE_NOTE}"
    )
    note += FAILURE_NOTE * any(row.failure_count for row in record.performance)
    table = Table("performance", "Each method as a whole", header, rows, note, records=to_builtins(record.performance))
    failing_keys = _list_keys([row for row in record.performance if row.failure_count])
    return _prepend_key_columns(table, _list_keys(record.performance), failing_keys)


def build_parameter_table(record: StudyRecord) -> Table:
    visible_rows, note = record.summary, MCSE_NOTE
    if len(visible_rows) > MAX_PARAMETER_ROWS:
        visible_rows = [row for row in visible_rows if row.parameter in record.plotted_parameters]
    if len(visible_rows) < len(record.summary):
        note += " The other parameters are in tables/summary.csv."
    note += FAILURE_NOTE * any(row.failure_count for row in visible_rows)
    order = {name: index for index, name in enumerate(dict.fromkeys(row.parameter for row in visible_rows))}
    header = ["Parameter", "Method", "Bias", "Empirical SE", "Model SE", "RMSE", "Coverage %", "Width"]
    rows: list[list[Cell]] = []
    group_starts = []
    for cell, summaries in group_by_cell(visible_rows).items():
        group_starts.append(len(rows))
        rows.append([Span(cell.scenario, "strong"), Span(format_sample_size(cell), "strong"), *[""] * 6])
        rows += [
            [
                Span(row.parameter, "code"),
                _format_method(row.method, row.failure_count > 0),
                _build_measure_cell(row.bias, row.bias_mcse),
                _build_measure_cell(row.empirical_se, row.empirical_se_mcse),
                _build_measure_cell(row.model_se, row.model_se_mcse),
                _build_measure_cell(row.rmse, row.rmse_mcse),
                _build_measure_cell(row.coverage, row.coverage_mcse, PERCENT),
                _build_measure_cell(row.width, row.width_mcse),
            ]
            for row in sorted(summaries, key=lambda row: order[row.parameter])
        ]
    return Table("summary", "Each parameter", header, rows, note, group_starts[1:], to_builtins(record.summary))


def build_difference_table(record: StudyRecord) -> Table:
    baseline, parameter = record.method_names[0], record.plotted_parameters[0]
    columns = {
        MeasureName.RMSE: (f"RMSE of {parameter}", 1),
        MeasureName.COVERAGE: ("Its coverage %", PERCENT),
        MeasureName.HELD_OUT_LOSS: ("Held-out loss", 1),
        MeasureName.ACCURACY: ("Accuracy %", PERCENT),
        MeasureName.SECONDS: ("ms", MILLISECONDS),
    }
    if any(row.measure is MeasureName.FAILURE_RATE for row in record.differences):
        columns = {MeasureName.FAILURE_RATE: ("Failed %", PERCENT), **columns}
    numbers_by_key: dict[tuple[CellKey, str], dict[MeasureName, Number]] = {}
    for row in record.differences:
        if row.method == baseline and row.measure in columns and row.parameter in (None, parameter):
            # The record holds the baseline minus the other method, and the table shows the reverse.
            number = _build_measure_cell(row.difference, row.difference_mcse, -columns[row.measure][1])
            if row.is_significant:
                number = replace(number, text=f"{number.text} *", style="strong")
            numbers_by_key.setdefault((row.cell, row.versus), {})[row.measure] = number
    table = Table(
        "differences",
        f"Each method minus {baseline}, on the same replicates",
        [title for title, _ in columns.values()],
        [[numbers.get(measure, Number(MISSING_VALUE)) for measure in columns] for numbers in numbers_by_key.values()],
        f"* Beyond the noise. {MCSE_NOTE} Every pair, measure and parameter is in tables/differences.csv.",
        records=to_builtins(record.differences),
    )
    return _prepend_key_columns(table, list(numbers_by_key))


def build_failure_table(record: StudyRecord) -> Table:
    groups = record.failure_groups
    table = Table(
        "troubles",
        "Fits that failed or did not converge",
        ["Status", "Fits", "First replicate", "Its reason"],
        [
            [row.status, build_count_cell(row.fit_count), build_count_cell(row.first_replicate), row.reason or ""]
            for row in groups
        ],
        f"Out of {record.replicates:,} replicates in each cell. None was simulated again.",
        records=to_builtins(groups),
    )
    return _prepend_key_columns(table, _list_keys(groups))


def build_calibration_table(record: StudyRecord) -> Table:
    rows: list[list[Cell]] = [
        [
            Span(row.verdict.value, VERDICT_STYLES[row.verdict]),
            build_count_cell(row.fit_count),
            Number("< 0.001", row.p_value) if row.p_value < 0.001 else build_number_cell(row.p_value, 3),
            min(row.quantities, key=lambda test: test.p_value).name,
            build_number_cell(float((row.band[1] - row.band[0]).max()) / 2, 3),
        ]
        for row in record.calibration
    ]
    table = Table(
        "calibration",
        "Simulation-based calibration",
        ["Verdict", "Fits", "p", "Least uniform", "Band ±"],
        rows,
        "p allows for the number of quantities. A fault that moves the ranks' ECDF by less than the band may pass.",
        records=[
            {key: value for key, value in row.items() if not isinstance(value, list)}
            for row in to_json_value(record.calibration)
        ],
    )
    return _prepend_key_columns(table, _list_keys(record.calibration))


def _build_measure_cell(value: float | None, mcse: float | None, scale: float = 1) -> Number:
    """Show `scale` × `value` to the first significant digit of its standard error, or the second if the first is 1."""
    if value is None:
        return Number(MISSING_VALUE)
    value, error = scale * value, abs(scale) * (mcse or 0)
    decimals = compute_decimal_places(error / 2, 1)
    if abs(scale) > 1:
        decimals = min(2, int(abs(value) < 100) if decimals is None else decimals)
    return build_estimate_cell(value, error, decimals)


def _list_keys(rows: Sequence[MethodRow]) -> list[tuple[CellKey, str]]:
    return [(row.cell, row.method) for row in rows]


def _format_method(name: str, has_failures: bool) -> Text:
    return [build_method_span(name), "†"] if has_failures else build_method_span(name)


def _prepend_key_columns(
    table: Table, keys: Sequence[tuple[CellKey, str]], failing_keys: Sequence[tuple[CellKey, str]] = ()
) -> Table:
    """Add each row's cell and method. Consecutive rows of one cell form a group, and only the first names the cell."""
    starts = [index for index, (cell, _) in enumerate(keys) if index == 0 or cell != keys[index - 1][0]]
    rows: list[list[Cell]] = [
        [format_cell(cell) if index in starts else "", _format_method(method, (cell, method) in failing_keys), *row]
        for index, ((cell, method), row) in enumerate(zip(keys, table.rows, strict=True))
    ]
    return replace(table, header=["Cell", "Method", *table.header], rows=rows, group_starts=starts[1:])
