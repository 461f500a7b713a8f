"""Advance a batch of independent optimization runs together, and drop each from the batch when it terminates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from workbench.utils.typing import Array

# Pairs of an iteration count and the objective value at that iteration.
type ObjectiveTrace = tuple[tuple[int, float], ...]


@dataclass(frozen=True, eq=False)
class OptimizationResult:
    """The final state of one run."""

    vector: Array  # in the optimizer's own coordinates
    objective_value: float
    is_converged: bool
    is_nonfinite: bool = False  # the run ended because the objective or the next step was not finite
    iteration_count: int = 0
    objective_trace: ObjectiveTrace = ()


@dataclass(eq=False)
class BatchState(ABC):
    """The state of the active runs. Every attribute, in subclasses too, is an array with a leading axis over them."""

    vectors: Array
    objective_values: Array

    def __post_init__(self) -> None:
        self.run_indices = np.arange(len(self.vectors))
        self.is_done = self.is_nonfinite = np.zeros(len(self.vectors), dtype=bool)

    @abstractmethod
    def get_converged_mask(self) -> Array:
        """Return which runs count as converged if they terminate now."""

    def select_runs(self, mask: Array) -> None:
        """Keep only the runs in `mask`, in place."""
        vars(self).update({name: array[mask] for name, array in vars(self).items()})


def run_active_set[State: BatchState](
    advance: Callable[[State], None],
    state: State,
    max_iterations: int,
    *,
    iterations_per_call: int = 1,
    record_trace: bool = False,
) -> list[OptimizationResult]:
    """Call `advance`, which updates `state` in place, until each run sets `is_done` or reaches `max_iterations`."""
    run_count, iteration_count = len(state.vectors), 0
    results: dict[int, OptimizationResult] = {}
    traces: list[list[tuple[int, float]]] = [[] for _ in range(run_count)]
    while True:
        if record_trace:
            for run_index, value in zip(state.run_indices.tolist(), state.objective_values.tolist(), strict=True):
                traces[run_index].append((iteration_count, value))
        if iteration_count >= max_iterations or state.is_done.any():
            is_done = state.is_done | (iteration_count >= max_iterations)
            is_converged = state.get_converged_mask() & ~state.is_nonfinite
            for index, run_index in zip(np.flatnonzero(is_done), state.run_indices[is_done].tolist(), strict=True):
                results[run_index] = OptimizationResult(
                    state.vectors[index].copy(),
                    float(state.objective_values[index]),
                    bool(is_converged[index]),
                    bool(state.is_nonfinite[index]),
                    iteration_count,
                    tuple(traces[run_index]),
                )
            if len(results) == run_count:
                return [results[run_index] for run_index in range(run_count)]
            state.select_runs(~is_done)
        advance(state)
        iteration_count += iterations_per_call


def concatenate_results(first: OptimizationResult, second: OptimizationResult) -> OptimizationResult:
    """Return `second`, a continuation of `first`, with the iteration count and the trace of both."""
    offset = first.iteration_count
    trace = first.objective_trace + tuple((offset + iteration, value) for iteration, value in second.objective_trace)
    return replace(second, iteration_count=offset + second.iteration_count, objective_trace=trace)


def stack_vectors(results: Iterable[OptimizationResult]) -> Array:
    return np.array([result.vector for result in results])
