"""Each row's membership probabilities and log likelihood, at a point estimate or averaged over draws."""

from __future__ import annotations  # inspect.signature would evaluate the names under TYPE_CHECKING

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.data.dataset import Dataset
from workbench.data.rows import merge_duplicate_rows
from workbench.density.tracer import Tracer
from workbench.evaluation.predictive_density import compute_predictive_density
from workbench.modeling.program import Program
from workbench.reporting.display import SummaryDisplay
from workbench.reporting.document import Block
from workbench.reporting.pages.prediction import build_membership_blocks
from workbench.results.prediction import ComponentMembership, MembershipSummary, PredictionRecord
from workbench.utils.csv_writer import CategoricalColumn, format_csv
from workbench.utils.serialization import to_json_value
from workbench.utils.typing import Array, Arrays

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(SummaryDisplay):
    """One entry for each input row, in input order. A dropped row has NaN."""

    probabilities: Array  # [rows, components]
    log_likelihoods: Array  # [rows], for one observation; −inf if the row has probability 0
    lines: Array  # each row's position in the input, from 1
    counts: Array | None  # from --count
    draws: int  # the number of draws that were averaged; 0 for a point estimate
    notes: tuple[str, ...] = ()
    index: pd.Index | None = None  # each row's label, if the input was a pandas frame or series

    @property
    def components(self) -> Array:
        """Each row's most probable component, from 0, or −1 if the row is dropped or impossible."""
        return np.where(np.isfinite(self.log_likelihoods), np.nan_to_num(self.probabilities).argmax(1), -1)

    @property
    def dropped(self) -> Array:
        return np.isnan(self.log_likelihoods)

    @property
    def impossible(self) -> Array:
        return np.isneginf(self.log_likelihoods) & (self.weights > 0)

    @property
    def weights(self) -> Array:
        """The number of observations that each row represents."""
        return np.where(self.dropped, 0, 1.0 if self.counts is None else self.counts)

    @property
    def log_likelihood(self) -> float:
        is_used = self.weights > 0
        return float(self.weights[is_used] @ self.log_likelihoods[is_used])

    def build_summary(self) -> list[Block]:
        weights, component_indices, components = self.weights, self.components, []
        for index, probabilities in enumerate(np.nan_to_num(self.probabilities).T):
            assigned = weights * (component_indices == index)
            mean_probability = assigned @ probabilities / assigned.sum() if assigned.any() else None
            components.append(ComponentMembership(assigned.sum(), weights @ probabilities, mean_probability))
        summary = MembershipSummary(
            components=components,
            observation_count=round(weights.sum()),
            dropped_row_count=int(self.dropped.sum()),
            impossible_line_numbers=self.lines[self.impossible],
            log_likelihood=self.log_likelihood,
            draw_count=self.draws,
            notes=self.notes,
        )
        return build_membership_blocks(summary)

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON values. The log likelihood is None if any row is impossible."""
        record = PredictionRecord(
            observation_count=round(self.weights.sum()),
            dropped_row_count=int(self.dropped.sum()),
            impossible_row_count=int(self.impossible.sum()),
            log_likelihood=self.log_likelihood,
            draw_count=self.draws,
            notes=self.notes,
            line_numbers=self.lines,
            counts=self.counts,
            probabilities=self.probabilities,
            log_likelihoods=self.log_likelihoods,
            component_indices=np.ma.masked_less(self.components, 0),
        )
        return to_json_value(record)

    def to_frame(self) -> pd.DataFrame:
        """Return the table with the input's index, so that `frame.join(...)` matches the rows."""
        import pandas as pd

        return pd.DataFrame(self._build_columns(), self.index).astype({"component": "Int64"})

    def format_csv(self) -> bytes:
        """Return the table as CSV. A dropped row has empty cells and a note."""
        columns: dict[str, Any] = self._build_columns()
        for name in columns.keys() & {"count", "component"}:
            columns[name] = np.ma.array(np.nan_to_num(columns[name]).astype(np.int64), mask=np.isnan(columns[name]))
        note_codes = np.select([self.dropped, np.isneginf(self.log_likelihoods)], [1, 2])
        columns["note"] = CategoricalColumn([None, "dropped", "impossible"], note_codes)
        return format_csv(list(columns), list(columns.values()), allow_polars=True)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        Path(path).expanduser().write_bytes(self.format_csv())

    def _build_columns(self) -> dict[str, Array]:
        component_indices = self.components
        return {
            "line": self.lines,
            **({} if self.counts is None else {"count": self.counts}),
            "component": np.where(component_indices < 0, np.nan, component_indices),
            **{f"probability_{index}": column for index, column in enumerate(self.probabilities.T)},
            "log_likelihood": self.log_likelihoods,
        }


def predict_from_point(program: Program, parameters: Arrays, dataset: Dataset) -> Prediction:
    log_likelihoods, responsibilities = program.compute_posterior(parameters, dataset.unmerged_rows)
    return _build_prediction(dataset, responsibilities, log_likelihoods, draw_count=0)


def predict_from_draws(program: Program, vectors: Array, dataset: Dataset, is_fitted_data: bool) -> Prediction:
    """Average over unconstrained `vectors`, [draws, size]. Each distinct row is evaluated once."""
    rows = merge_duplicate_rows(dataset.columns)  # unlike `dataset.rows`, this keeps rows with count 0
    row_indices = np.empty(len(dataset), np.int64)
    row_indices[np.lexsort(dataset.unmerged_rows.to_matrix().T[::-1])] = rows.get_observation_indices()
    log_likelihoods, responsibilities = compute_predictive_density(
        Tracer(program), rows, vectors, is_fitted_data=is_fitted_data
    )
    return _build_prediction(dataset, responsibilities[:, row_indices], log_likelihoods[row_indices], len(vectors))


def _build_prediction(dataset: Dataset, responsibilities: Array, log_likelihoods: Array, draw_count: int) -> Prediction:
    line_numbers = np.arange(1, len(dataset) + 1) if dataset.line_numbers is None else dataset.line_numbers
    line_numbers = np.concatenate([line_numbers, dataset.dropped_line_numbers]).astype(np.int64)
    order = np.argsort(line_numbers, kind="stable")

    def insert_dropped_rows(array: Array) -> Array:
        return np.concatenate([array, np.full((dataset.dropped_row_count, *array.shape[1:]), np.nan)])[order]

    return Prediction(
        probabilities=insert_dropped_rows(responsibilities.T),
        log_likelihoods=insert_dropped_rows(np.where(np.isnan(log_likelihoods), -np.inf, log_likelihoods)),
        lines=line_numbers[order],
        counts=None if dataset.counts is None else insert_dropped_rows(dataset.counts),
        draws=draw_count,
        notes=dataset.notes,
        index=None if dataset.index is None else dataset.index.take(line_numbers[order] - 1),
    )
