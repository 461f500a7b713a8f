"""Observations sampled from the data, and rows simulated on their design."""

import numpy as np

from workbench.data.rows import Rows
from workbench.inference.problem import Problem
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array, Arrays

MAX_BLOCK_ELEMENTS = 2_000_000  # rows × columns², since a row may have its own covariance matrix


def sample_observations(problem: Problem, max_count: int) -> Rows:
    """Return one row for each observation, or `max_count` of them sampled without replacement."""
    rows, positions = problem.unscaled_rows, None
    if (total := round(rows.total)) > max_count:
        positions = np.sort(problem.create_rng(RandomStream.PLOT_DATA).choice(total, max_count, replace=False))
    return rows.take(rows.get_observation_indices(positions), np.ones(min(total, max_count)))


def simulate_on_design(
    problem: Problem, parameters: Arrays, design: Rows, repeat_count: int, seed: int = 0
) -> tuple[Arrays, Array]:
    """Return `repeat_count` copies of `design` with simulated observed columns, and each row's component index."""
    program, rows = problem.program, design.take(np.tile(np.arange(len(design)), repeat_count))
    blocks = program.latent_structure.split_rows(rows, max(500, MAX_BLOCK_ELEMENTS // program.column_count**2))
    parts = [
        program.simulate(parameters, block.columns, seed + index, keeps_masked=True)
        for index, block in enumerate(blocks)
    ]
    columns = {key: np.concatenate([part.columns[key] for part in parts]) for key in design.columns}
    return columns, np.concatenate([part.component_indices for part in parts])
