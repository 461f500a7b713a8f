"""Simulate rows from a fit, with the user's column names and category labels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.data.dataset import is_positional_name
from workbench.data.rows import Rows
from workbench.data.schema import Schema
from workbench.inference.refitting import SIMULATION_BLOCK_ROW_COUNT, validate_simulation_size
from workbench.modeling.program import Program
from workbench.utils.csv_writer import CategoricalColumn, Column, format_csv
from workbench.utils.typing import Array, Arrays

if TYPE_CHECKING:
    import pandas as pd


def simulate_frame(
    program: Program, schema: Schema, draws: Sequence[Arrays], design: Rows, row_count: int | None, seed: int
) -> pd.DataFrame:
    """Simulate each row from a random element of `draws`.

    `design` supplies the trials and predictors. `row_count` rows are sampled from it; None takes each observation once.
    """
    rng = np.random.default_rng(seed)
    if row_count is None:
        validate_simulation_size(design)
        design_indices = design.get_observation_indices()
    else:
        design_indices = rng.choice(len(design), row_count, p=design.counts / design.total)
    row_count = len(design_indices)
    # The observed columns are placeholders, so no simulated item response is missing.
    columns = {**schema.create_placeholder_rows(row_count).columns, **design.take(design_indices).columns}
    component_indices, draw_indices = np.empty(row_count, np.int64), rng.integers(len(draws), size=row_count)
    for draw_index in np.unique(draw_indices).tolist():
        row_indices = np.flatnonzero(draw_indices == draw_index)
        for block in np.array_split(row_indices, -(-len(row_indices) // SIMULATION_BLOCK_ROW_COUNT)):
            block_columns = {key: column[block] for key, column in columns.items()}
            simulation = program.simulate(draws[draw_index], block_columns, int(rng.integers(2**63)))
            component_indices[block] = simulation.component_indices
            for key, column in columns.items():
                column[block] = simulation.columns[key]
    return _build_frame(schema, columns, component_indices)


def format_simulation_csv(frame: pd.DataFrame) -> bytes:
    """Escape the user's names and labels against spreadsheet formulas. A numeric label such as -1 is not escaped."""
    columns: list[Column] = []
    for _, series in frame.items():
        if series.dtype.kind in "if":
            columns.append(series.to_numpy())
        else:
            codes, labels = series.factorize()
            columns.append(CategoricalColumn(list(labels), codes))
    return format_csv(list(frame), columns, escape_numeric_text=False)


def _build_frame(schema: Schema, columns: Arrays, component_indices: Array) -> pd.DataFrame:
    import pandas as pd

    frame_columns: dict[str, Array] = {}

    def add_column(name: str, values: Array) -> None:
        while name in frame_columns:
            name += "_"
        frame_columns[name] = values

    for key, kind in schema.kinds.items():
        arrays, names = columns[key].reshape(len(component_indices), -1).T, schema.names[key]
        if len(arrays) == 1 and (len(names) != 1 or is_positional_name(names[0]) or names[0].isdecimal()):
            names = (key,)
        for index, (name, array) in enumerate(zip(names, arrays, strict=True)):
            values = array if kind.is_real else array.astype(np.int64)
            add_column(name, np.array(schema.levels[index], dtype=object)[values] if kind.is_categorical else values)
    add_column("component", component_indices)
    return pd.DataFrame(frame_columns)
