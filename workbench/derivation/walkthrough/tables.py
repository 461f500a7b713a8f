"""The rows and the expected counts of a worked example, under the user's column names."""

import numpy as np

from workbench.data.column_kinds import MISSING_CODE, ColumnKind, find_column_key
from workbench.data.dataset import Dataset
from workbench.data.rows import Rows
from workbench.evaluation.plot_data.axes import get_column_names
from workbench.results.steps import RowPreview
from workbench.utils.typing import Array

PREVIEW_ROW_COUNT = 20
MAX_PREVIEW_COLUMNS = 4


def build_row_preview(dataset: Dataset, log_likelihoods: Array) -> RowPreview:
    columns: list[tuple[str, list[str]]] = []
    for key, kind in dataset.kinds.items():
        if kind is ColumnKind.TRIALS and ColumnKind.TOSS in dataset.kinds.values():
            continue  # each toss is one trial
        names = [key] if kind.is_binomial or kind is ColumnKind.TRIALS else get_column_names(dataset, key)
        table = np.atleast_2d(dataset.columns[key][:PREVIEW_ROW_COUNT].T)
        for index, (name, values) in enumerate(zip(names, table, strict=True)):
            if kind.is_categorical:
                texts = ["–" if code == MISSING_CODE else dataset.levels[index][int(code)] for code in values]
            else:
                texts = [f"{value:.10g}" for value in values]
            columns.append((name, texts))
    omitted_count, columns = max(0, len(columns) - MAX_PREVIEW_COLUMNS), columns[:MAX_PREVIEW_COLUMNS]
    if dataset.counts is not None:
        columns.append(("count", [f"{count:.0f}" for count in dataset.counts[:PREVIEW_ROW_COUNT]]))
    header, column_texts = zip(*columns, strict=True)
    cells = [list(row) for row in zip(*column_texts, strict=True)]
    return RowPreview(list(header), cells, len(dataset), omitted_count, log_likelihoods)


def compute_expected_counts(dataset: Dataset, rows: Rows, responsibilities: Array) -> dict[str, Array]:
    """Return each component's expected rows, and its expected heads and tails or sum of each observed column.

    The keys are saved.
    """
    columns, weights = rows.columns, responsibilities * rows.counts
    sums, trials_key = {"rows": weights.sum(1)}, find_column_key(dataset.kinds, ColumnKind.TRIALS)
    for key, kind in dataset.kinds.items():
        if kind.is_binomial and trials_key:
            sums |= {"heads": weights @ columns[key], "tails": weights @ (columns[trials_key] - columns[key])}
        elif kind.is_observed and not kind.is_categorical:
            names, totals = get_column_names(dataset, key), weights @ columns[key].reshape(len(rows), -1)
            sums |= {f"sum of {name}": total for name, total in zip(names, totals.T, strict=True)}
    return sums
