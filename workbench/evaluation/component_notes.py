"""Warnings about empty, duplicate, tiny and collapsed components of an estimate."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from workbench.data.rows import Rows
from workbench.inference.degeneracy import compute_effective_row_counts, describe_rows
from workbench.inference.problem import Problem
from workbench.utils.typing import Array, Arrays

EMPTY_COMPONENT_SIZE = 0.5  # expected rows
SMALL_COMPONENT_SIZE = 5
MAX_DUPLICATE_DIFFERENCE = 0.02  # nats, in the log density of any row


def list_component_notes(problem: Problem, parameters: Arrays, has_prior: bool) -> list[str]:
    return _confirm_on_all_rows(problem, lambda rows: _list_notes(problem, parameters, has_prior, rows))


def _confirm_on_all_rows(problem: Problem, list_notes: Callable[[Rows], list[str]]) -> list[str]:
    """The search rows can show a small component as a single row, so they only decide that there is no note."""
    if problem.is_scaled:  # the notes count rows
        return list_notes(problem.unscaled_rows)
    notes = list_notes(problem.search_rows)
    return list_notes(problem.rows) if notes and problem.is_subsampled else notes


def _list_notes(problem: Problem, parameters: Arrays, has_prior: bool, rows: Rows) -> list[str]:
    notes = []
    log_joint = problem.program.compute_log_joint(parameters, rows)
    expected_counts = problem.program.latent_structure.compute_posterior(log_joint).responsibilities * rows.counts
    sizes = expected_counts.sum(1)
    if (empty_count := int((sizes < EMPTY_COMPONENT_SIZE).sum())) and rows.total >= 2 * problem.component_count:
        subject = "A component holds" if empty_count == 1 else f"{empty_count} components each hold"
        consequence = "the prior alone sets" if has_prior else "the data barely constrains"
        notes.append(f"{subject} less than one row, so {consequence} such a component. Try fewer components.")
    pairs = map(list, combinations(range(len(sizes)), 2))
    if len(rows) > 1 and any(_is_duplicate_pair(log_joint[pair], expected_counts[pair]) for pair in pairs):
        notes.append("Two components are the same, so fewer components fit as well.")
    collapse_notes = _describe_collapse(problem, rows, log_joint, expected_counts) if has_prior else []
    is_small = (sizes >= EMPTY_COMPONENT_SIZE) & (sizes < min(SMALL_COMPONENT_SIZE, rows.total / 20))
    if is_small.any() and not collapse_notes and problem.model.continuous_columns:
        notes.append(
            f"A component holds fewer than {SMALL_COMPONENT_SIZE} rows, mainly "
            f"{describe_rows(problem, rows, expected_counts[is_small.argmax()])}. Check whether they are outliers."
        )
    return notes + collapse_notes


def list_collapse_notes(problem: Problem, parameters: Arrays) -> list[str]:
    """Return a note if only the prior keeps a component from collapsing onto one value."""
    if not problem.model.continuous_columns:
        return []

    def list_notes(rows: Rows) -> list[str]:
        log_joint = problem.program.compute_log_joint(parameters, rows)
        responsibilities = problem.program.latent_structure.compute_posterior(log_joint).responsibilities
        return _describe_collapse(problem, rows, log_joint, responsibilities * rows.counts)

    return _confirm_on_all_rows(problem, list_notes)


def _describe_collapse(problem: Problem, rows: Rows, log_joint: Array, expected_counts: Array) -> list[str]:
    has_one_row = (expected_counts.sum(1) >= EMPTY_COMPONENT_SIZE) & (
        compute_effective_row_counts(expected_counts) < 1.2
    )
    has_one_row &= np.isneginf(log_joint).sum(1) < max(1, len(rows) - 1)  # a point mass has no variance
    if not (problem.model.continuous_columns and has_one_row.any()):
        return []
    value = describe_rows(problem, rows, expected_counts[has_one_row.argmax()])
    return [
        f"A component rests on the single value {value}, so the data cannot determine its variance. "
        "Look for an outlier, or for rounding."
    ]


def _is_duplicate_pair(log_joint: Array, expected_counts: Array) -> bool:
    """Return whether two components' log joints, [2, rows], differ by a constant on the rows that either explains."""
    differences = (log_joint[0] - log_joint[1])[(expected_counts > 1e-3).any(0)]
    return len(differences) > 1 and bool(np.ptp(differences) < MAX_DUPLICATE_DIFFERENCE)
