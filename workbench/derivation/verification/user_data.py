"""The samples of the user's data on which an update is tested. Each has one row per observation."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from workbench.errors import InputError
from workbench.inference.problem import Problem
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array

# Data that exceeds either limit is reduced to MAX_DISTINCT_ROWS random observations.
MAX_DISTINCT_ROWS = 2_000
MAX_OBSERVATIONS = 20_000


def sample_user_data(problem: Problem) -> tuple[Problem, Problem | None]:
    """Return the main sample, and a few of its rows for a short counterexample.

    The second is None if the main sample is already short, or if the model rejects those rows.
    """
    rows, rng = problem.dataset.unmerged_rows, problem.create_rng(RandomStream.CHECK)
    observation_count, positions = round(rows.total), None
    if observation_count > MAX_OBSERVATIONS or len(problem.dataset.rows) > MAX_DISTINCT_ROWS:
        positions = np.sort(rng.choice(observation_count, min(observation_count, MAX_DISTINCT_ROWS), replace=False))
    row_indices, small_sample = rows.get_observation_indices(positions), None
    small_row_count = problem.component_count * (2 + problem.program.column_count) + 1
    if len(row_indices) > 2 * small_row_count:
        with suppress(InputError):  # so few rows can all be equal
            small_sample = _select_rows(problem, np.sort(rng.choice(row_indices, small_row_count, replace=False)))
    return _select_rows(problem, row_indices), small_sample


def _select_rows(problem: Problem, row_indices: Array) -> Problem:
    columns = problem.dataset.unmerged_rows.take(row_indices).columns
    dataset = replace(problem.dataset, columns=columns, counts=None, labels=None)
    return Problem(problem.model, dataset, problem.options, template=problem)
