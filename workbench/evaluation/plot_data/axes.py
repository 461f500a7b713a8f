"""The observed columns as plot axes."""

from typing import NamedTuple

import numpy as np

from workbench.data.column_kinds import ColumnKind, find_column_key
from workbench.data.dataset import Dataset, is_positional_name
from workbench.inference.problem import Problem
from workbench.utils.typing import Array, Arrays


class Axis(NamedTuple):
    label: str
    key: str
    column_index: int  # within a multivariate column
    is_integer: bool
    trials_key: str | None = None  # set if the trials differ between rows; the axis then shows proportions

    def get_values(self, columns: Arrays) -> Array:
        column = columns[self.key]
        values = column[:, self.column_index] if column.ndim > 1 else column
        return values if self.trials_key is None else values / np.maximum(columns[self.trials_key], 1)


def get_column_names(dataset: Dataset, key: str) -> list[str]:
    """Return the user's names for the column `key`, or names based on `key` if the input had no header."""
    column, names = dataset.columns[key], dataset.names.get(key, ())
    if column.ndim == 1:
        return [names[0] if len(names) == 1 and not is_positional_name(names[0]) else key]
    return list(names) if len(names) == column.shape[1] else [f"{key}[{index}]" for index in range(column.shape[1])]


def list_observed_axes(problem: Problem) -> list[Axis]:
    """Return an axis for each observed column that is not categorical."""
    dataset, axes = problem.dataset, []
    trials_key = find_column_key(dataset.kinds, ColumnKind.TRIALS)
    for key, kind in dataset.kinds.items():
        if kind is ColumnKind.SUCCESSES and trials_key:
            axes.append(_build_successes_axis(problem, key, trials_key))
        elif kind.is_observed and not kind.is_categorical:
            names = enumerate(get_column_names(dataset, key))
            axes += [Axis(name, key, index, is_integer=not kind.is_continuous) for index, name in names]
    return axes


def _build_successes_axis(problem: Problem, key: str, trials_key: str) -> Axis:
    dataset, trials = problem.dataset, problem.rows.columns[trials_key]
    label = get_column_names(dataset, key)[0]
    has_explicit_trials = dataset.names.get(trials_key) or (problem.origin and problem.origin.data_options.trials)
    if label != key and trials.max() > 1 and not has_explicit_trials:
        label = f"{key} in {label}"  # the column holds strings of tosses
    if np.ptp(trials):
        return Axis(f"{label} ÷ {get_column_names(dataset, trials_key)[0]}", key, 0, False, trials_key)
    return Axis(label, key, 0, is_integer=True)
