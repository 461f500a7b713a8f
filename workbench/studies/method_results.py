"""One method's fits in one cell, as arrays over the replicates, and their rows in replicates.csv."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO

import numpy as np

from workbench.inference.fit import Status
from workbench.inference.optima import OBJECTIVE_TOLERANCE
from workbench.results.study import CellKey
from workbench.studies.outcomes import STATISTIC_NAMES, FitRecord, decode_payloads
from workbench.utils.csv_writer import CategoricalColumn, Column, write_csv
from workbench.utils.typing import Array, Arrays

CSV_SCORE_NAMES = ("log_likelihood", "held_out", "held_out_loss", "accuracy", "best_optimum", "seconds")
CSV_KEY_NAMES = ("scenario", "rows", "trials", "method", "replicate", "parameter")
CSV_HEADER = (*CSV_KEY_NAMES, *STATISTIC_NAMES, *CSV_SCORE_NAMES, "status", "reason")


@dataclass(eq=False)
class MethodResults:
    """A missing score or statistic is NaN."""

    cell: CellKey
    name: str
    parameter_names: Sequence[str]
    records: Sequence[FitRecord]  # in replicate order
    scores: dict[str, Array]  # each [replicates]
    statistics: Arrays  # each [replicates, parameters]
    ranks: Array  # [replicates with draws, quantities]

    @classmethod
    def from_records(
        cls, cell: CellKey, name: str, parameter_names: Sequence[str], records: Sequence[FitRecord]
    ) -> MethodResults:
        scores, statistics, ranks = decode_payloads(records, len(parameter_names))
        scores["best_optimum"] = np.full(len(records), np.nan)
        return cls(cell, name, parameter_names, records, scores, statistics, ranks)

    @cached_property
    def statuses(self) -> Array:
        return np.array([record.status for record in self.records])

    @cached_property
    def has_estimate(self) -> Array:
        return np.isfinite(self.scores["log_likelihood"])

    @cached_property
    def errors(self) -> Array:
        return self.statistics["estimate"] - self.statistics["truth"]

    @cached_property
    def interval_widths(self) -> Array:
        return self.statistics["upper"] - self.statistics["lower"]

    @cached_property
    def coverage_indicators(self) -> Array:
        """1 if the interval contains the truth, 0 if it does not, and NaN if either is missing."""
        truth, lower, upper = (self.statistics[name] for name in ("truth", "lower", "upper"))
        is_missing = np.isnan(truth) | np.isnan(lower) | np.isnan(upper)
        return np.where(is_missing, np.nan, (lower <= truth) & (truth <= upper))


def score_best_optimum(methods: Sequence[MethodResults]) -> None:
    """Set `best_optimum` for methods with one objective: whether a fit matches the best converged one."""
    if len(methods) < 2:
        return
    best = np.fmax.reduce(
        [np.where(method.statuses == Status.CONVERGED, method.scores["objective"], np.nan) for method in methods]
    )
    for method in methods:
        is_best = method.scores["objective"] > best - OBJECTIVE_TOLERANCE
        method.scores["best_optimum"] = np.where(np.isnan(best), np.nan, is_best)


def write_replicate_rows(file: IO[bytes], results: MethodResults) -> None:
    """Append the columns of `CSV_HEADER` for each replicate and parameter, including failed fits."""
    replicate_count = len(results.records)
    replicate_indices, parameter_indices = np.indices((replicate_count, len(results.parameter_names))).reshape(2, -1)
    zeros = np.zeros_like(replicate_indices)
    replicate_columns: list[Array | Sequence[str | None]] = [
        *(results.scores[name] for name in CSV_SCORE_NAMES),
        results.statuses,
        [record.reason for record in results.records],
    ]
    columns: list[Column] = [
        *(CategoricalColumn([constant], zeros) for constant in (*results.cell, results.name)),
        CategoricalColumn(np.arange(1, replicate_count + 1), replicate_indices),
        CategoricalColumn(results.parameter_names, parameter_indices),
        *(results.statistics[name].ravel() for name in STATISTIC_NAMES),
        *(CategoricalColumn(column, replicate_indices) for column in replicate_columns),
    ]
    write_csv(file, None, columns, infinity="Inf")  # both pandas and R read this spelling
