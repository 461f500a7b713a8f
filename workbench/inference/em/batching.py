"""Batch a model file's formulas over runs, over data sets and over cache-sized blocks of rows."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.data.rows import Rows
from workbench.density.padding import stack_rows
from workbench.errors import ModelError
from workbench.utils.indexing import select_evenly_spaced
from workbench.utils.typing import Array, Arrays

MAX_BLOCK_ELEMENTS = 1 << 16  # runs × components × rows × groups of four columns
MAX_THREAD_COUNT = 4  # more threads only wait for the interpreter lock

# Maps the parameters, the prior constants, the columns and the counts to the log likelihood and the expected sums.
type EStep = Callable[[Arrays, Arrays, Arrays, Array], tuple[Array, Arrays]]
# Evaluates the runs that an index selects. An integer selects one run, whose arrays then have no leading axis.
type RunFunction = Callable[[Any], Sequence[Array]]


class PaddedRowBatch(NamedTuple):
    """The rows of one data set, or of several stacked as [data sets, 1, rows] and padded with zero counts."""

    columns: Arrays
    counts: Array
    compiled_e_step: EStep | None = None  # processes all the rows in one call

    @classmethod
    def from_datasets(cls, datasets: Sequence[Rows]) -> PaddedRowBatch:
        if len(datasets) == 1:
            # Column-major order makes a formula's pass over the rows of one column contiguous.
            (rows,) = datasets
            return cls({name: np.asfortranarray(column) for name, column in rows.columns.items()}, rows.counts)
        rows = stack_rows(datasets)
        return cls({name: column[:, None] for name, column in rows.columns.items()}, rows.counts[:, None])

    def get_block(self, dataset_indices: Any, row_slice: slice) -> tuple[Arrays, Array]:
        """Return the columns and the counts for each run. A scalar `dataset_indices` gives no leading axis."""
        if self.counts.ndim == 1:
            index: Any = row_slice
        else:
            index = (dataset_indices, slice(None) if dataset_indices.ndim else 0, row_slice)
        return {name: column[index] for name, column in self.columns.items()}, self.counts[index]


@dataclass
class RunDispatcher:
    """Evaluates a function on chunks of runs if the formulas broadcast over a leading axis, and else run by run."""

    component_count: int
    supports_broadcasting: bool | None = None  # None until it has been tested

    def map_runs(self, function: RunFunction, run_count: int, elements_per_run: int) -> Sequence[Array]:
        """Return the outputs of `function`, each with a leading axis over all the runs."""
        if run_count == 1:
            return [output[None] for output in function(0)]
        chunk_size = MAX_BLOCK_ELEMENTS // elements_per_run
        if chunk_size > 1 and self.supports_broadcasting is None:
            self.supports_broadcasting = self._test_broadcasting(function, run_count)
        if chunk_size <= 1 or not self.supports_broadcasting:
            return _evaluate_singly(function, range(run_count))
        if run_count <= chunk_size:
            return _evaluate_chunk(function, slice(None), run_count)
        starts = range(0, run_count, chunk_size)
        chunks = [_evaluate_chunk(function, slice(start, start + chunk_size), run_count) for start in starts]
        return [np.concatenate(outputs) for outputs in zip(*chunks, strict=True)]

    def _test_broadcasting(self, function: RunFunction, run_count: int) -> bool:
        # With more runs than components, a formula that confuses the two axes cannot broadcast by coincidence.
        indices = select_evenly_spaced(run_count, self.component_count + 1)
        expected_outputs = function(indices[-1])
        try:
            pairs = zip(expected_outputs, _evaluate_chunk(function, indices, run_count), strict=True)
            return all(np.allclose(expected, actual[-1], 1e-7, 0, equal_nan=True) for expected, actual in pairs)
        except ValueError, IndexError, TypeError:
            return False


def is_singular_matrix_error(error: ModelError) -> bool:
    """Return whether NumPy rejected a singular matrix. That run has collapsed and gives NaN; the others continue."""
    return isinstance(error.__cause__, np.linalg.LinAlgError)


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
    """Return the results in order, so that their sum does not depend on the number of cores."""
    context = copy_context()  # holds NumPy's error state
    # Each formula redirects standard output too, and threads undo that in any order, so it is restored once here.
    with redirect_stdout(sys.stderr), ThreadPoolExecutor(min(MAX_THREAD_COUNT, os.cpu_count() or 1)) as pool:
        return list(pool.map(lambda item: context.copy().run(function, item), items))


def _evaluate_chunk(function: RunFunction, index: Array | slice, run_count: int) -> Sequence[Array]:
    try:
        return function(index)
    except ModelError as error:
        if not is_singular_matrix_error(error):
            raise
    return _evaluate_singly(function, np.arange(run_count)[index])


def _evaluate_singly(function: RunFunction, run_indices: Iterable[int]) -> list[Array]:
    return [np.stack(outputs) for outputs in zip(*map(function, run_indices), strict=True)]
