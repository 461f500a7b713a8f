"""Select a failed comparison, and convert it to a record from which the user can reproduce it."""

from collections.abc import Sequence

import numpy as np

from workbench.density.kernels import Objective
from workbench.derivation.verification.ascent import AscentViolation
from workbench.derivation.verification.step_comparison import StepComparison
from workbench.modeling.column_format import convert_columns
from workbench.results.check import Counterexample, ViolationKind, ViolationRecord
from workbench.utils.typing import Array, Arrays

MAX_SHORT_ROW_COUNT = 20
MAX_LISTED_ROW_COUNT = 100  # a longer counterexample cannot be followed by hand, so its rows are omitted


def select_counterexample(failures: Sequence[StepComparison], violation: AscentViolation | None) -> Counterexample:
    """Prefer a short example, then the most faulty parameters, then the fewest rows, then a decrease."""

    def rank_comparison(comparison: StepComparison) -> tuple[bool, int, int]:
        row_count = len(comparison.reference.problem.dataset)
        return row_count > MAX_SHORT_ROW_COUNT, -len(comparison.faulty_names), row_count

    if violation and violation.kind is ViolationKind.OBJECTIVE_DECREASE:
        failures = [violation.comparison, *failures]
    return _build_counterexample(min(failures, key=rank_comparison))


def build_violation_record(violation: AscentViolation) -> ViolationRecord:
    return ViolationRecord(violation.kind, violation.objective_values, _build_counterexample(violation.comparison))


def _build_counterexample(comparison: StepComparison) -> Counterexample:
    reference, layout = comparison.reference, comparison.layout
    rows = reference.problem.dataset.unmerged_rows
    is_listed = len(rows) <= MAX_LISTED_ROW_COUNT
    columns = convert_columns(rows.columns, reference.problem.model.column_formats)
    responsibilities = np.zeros((len(rows), layout.component_count))  # 0 for a masked row
    responsibilities[reference.row_indices] = comparison.responsibilities.T

    def sort_sites(arrays: Arrays) -> dict[str, Array]:
        return {name: arrays[name] for name in layout.reported_names if name in arrays}

    return Counterexample(
        row_count=len(rows),
        data={key: np.asarray(column, np.float64) for key, column in columns.items()} if is_listed else None,
        prior=dict(reference.problem.prior) if reference.objective is Objective.MAP else None,
        start=sort_sites({**comparison.start, **layout.fixed}),
        responsibilities=responsibilities if is_listed else None,
        expected_counts=(comparison.responsibilities * reference.rows.counts).sum(1),
        actual=sort_sites(comparison.actual) or None,
        expected=sort_sites({**comparison.expected, **layout.fixed}),
        mismatch_masks=sort_sites(comparison.mismatch_masks),
    )
