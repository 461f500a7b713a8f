"""The grouping and the labels that a study's tables, findings and figures share."""

from collections.abc import Iterable

from workbench.results.study import CellKey, CellRow, MeasureName
from workbench.utils.text import format_count

CRITERION_TITLES = {
    MeasureName.ERROR: "Estimation error",
    MeasureName.COVERAGE: "Coverage",
    MeasureName.HELD_OUT_LOSS: "Held-out likelihood",
    MeasureName.ACCURACY: "Classification",
    MeasureName.SECONDS: "Time",
}


def group_by_cell[R: CellRow](rows: Iterable[R]) -> dict[CellKey, list[R]]:
    groups: dict[CellKey, list[R]] = {}
    for row in rows:
        groups.setdefault(row.cell, []).append(row)
    return groups


def format_sample_size(cell: CellKey) -> str:
    """Return text such as `n = 100, 5 trials`."""
    trials = "" if cell.trial_count is None else f", {format_count(cell.trial_count, 'trial')}"
    return f"n = {cell.row_count:,}{trials}"


def format_cell(cell: CellKey) -> str:
    return f"{cell.scenario}, {format_sample_size(cell)}"
