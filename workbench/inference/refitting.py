"""Generate replicate data sets for a problem, and fit them in batches."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from workbench.catalog.methods import METHODS
from workbench.data.rows import Rows, merge_duplicate_rows
from workbench.errors import InputError
from workbench.inference.fit import Fit
from workbench.inference.options import FitOptions
from workbench.inference.problem import Problem
from workbench.inference.runner import fit_problems
from workbench.utils.limits import MAX_SIMULATED_ROWS
from workbench.utils.typing import Arrays

MAX_BATCH_ELEMENTS = 1 << 22  # in the rows and the initial responsibilities of one batch
MAX_BATCH_SIZE = 32
SIMULATION_BLOCK_ROW_COUNT = 1 << 17


def resample_rows(rows: Rows, rng: np.random.Generator) -> Rows:
    """Draw a nonparametric bootstrap sample of the observations."""
    return rows.reweight(rng.multinomial(round(rows.total), rows.counts / rows.total))


def validate_simulation_size(rows: Rows) -> None:
    if rows.total > MAX_SIMULATED_ROWS:
        raise InputError(f"Simulating {rows.total:,.0f} rows is above the limit of {MAX_SIMULATED_ROWS:,}.")


def simulate_rows(problem: Problem, parameters: Arrays, rng: np.random.Generator) -> Rows:
    """Simulate one row per observation of the problem's data, with the same trials, predictors and missing cells."""
    validate_simulation_size(rows := problem.unscaled_rows)
    row_indices, blocks = rows.get_observation_indices(), []
    for start in range(0, len(row_indices), SIMULATION_BLOCK_ROW_COUNT):
        design = rows.take(row_indices[start : start + SIMULATION_BLOCK_ROW_COUNT]).columns
        blocks.append(problem.program.simulate(parameters, design, int(rng.integers(2**63)), keeps_masked=True).columns)
    return merge_duplicate_rows({name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]})


def refit_samples(
    problem: Problem, samples: Iterable[Rows], method: str, options: FitOptions | None = None
) -> Iterator[tuple[Problem | None, Fit]]:
    """Yield each sample's problem and fit, in order. An invalid sample yields None and a failed fit.

    `options` defaults to those of `problem`.
    """
    options, samples = options or problem.options, iter(samples)
    for first_sample in samples:
        batch_size = _get_batch_size(problem, options, len(first_sample)) if METHODS[method].supports_batching else 1
        batch = [_build_problem(problem, rows, options) for rows in (first_sample, *islice(samples, batch_size - 1))]
        fits = iter(fit_problems([item for item in batch if isinstance(item, Problem)], method))
        yield from ((item, next(fits)) if isinstance(item, Problem) else (None, item) for item in batch)


def _get_batch_size(problem: Problem, options: FitOptions, row_count: int) -> int:
    """Size a batch by a sample's `row_count`. Simulated rows are not rounded, so it can far exceed that of the data."""
    responsibility_count = (options.starts or 64) * problem.component_count * min(row_count, 512)
    element_count = row_count * problem.program.column_count + responsibility_count
    return max(1, min(MAX_BATCH_ELEMENTS // element_count, MAX_BATCH_SIZE))


def _build_problem(template: Problem, rows: Rows, options: FitOptions) -> Problem | Fit:
    try:
        return Problem(template.model, template.dataset.with_rows(rows), options, template)
    except InputError as error:
        return Fit.from_error(error)
