"""Iterate an EM step, whether it is a model's closed form, a user's function or the numerical reference."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from workbench.numerics.active_set import OptimizationResult, concatenate_results, stack_vectors
from workbench.numerics.fixed_point import MAX_ITERATIONS, FixedPointMap, estimate_rounding_error, iterate_fixed_point
from workbench.numerics.fixed_point_newton import run_damped_newton
from workbench.numerics.squarem import run_squarem
from workbench.utils.typing import Array, Arrays

# The batched form of a step. Its vectors are packed parameters.
type EMStep = FixedPointMap
# The step of a single run, on the parameters of the free sites. None means that it has no valid result.
type ParameterUpdate = Callable[[Arrays], Arrays | None]

MAX_NEWTON_PARAMETER_COUNT = 200
CHECK_HINT = "`workbench check` will say which formula is at fault"


class Acceleration(Enum):
    NONE = auto()
    SQUAREM = auto()
    NEWTON = auto()  # SQUAREM for the cost of two Newton steps, then damped Newton steps, then SQUAREM again


class Tolerance(NamedTuple):
    absolute: float
    relative: float


DEFAULT_TOLERANCE = Tolerance(1e-6, 1e-9)


def run_em(
    step: EMStep,
    starts: Array,
    acceleration: Acceleration,
    *,
    scales: Array | float = 1.0,
    max_iterations: int | None = None,
    record_trace: bool = False,
) -> list[OptimizationResult]:
    """Iterate `step` to convergence from each of `starts`, [runs, size].

    `scales` holds the parameters' typical variation and broadcasts against `starts`. `max_iterations` defaults to
    `MAX_ITERATIONS`, and does not apply to `Acceleration.NEWTON`, whose stages have their own limits.
    """
    max_iterations = MAX_ITERATIONS if max_iterations is None else max_iterations
    if acceleration is Acceleration.NONE:
        return iterate_fixed_point(step, starts, max_iterations, record_trace=record_trace)
    size, scales = starts.shape[1], np.full(starts.shape, scales)
    if acceleration is Acceleration.SQUAREM or size > MAX_NEWTON_PARAMETER_COUNT:
        return run_squarem(step, starts, scales, max_iterations, record_trace=record_trace)
    results = run_squarem(step, starts, scales, 2 * (size + 10), record_trace=record_trace)
    for run_stage in (run_damped_newton, run_squarem):
        indices = np.flatnonzero([not (result.is_converged or result.is_nonfinite) for result in results])
        if not len(indices):
            break
        vectors = stack_vectors(results[index] for index in indices)
        stage_results = run_stage(_select_runs(step, indices), vectors, scales[indices], record_trace=record_trace)
        for index, result in zip(indices, stage_results, strict=True):
            results[index] = concatenate_results(results[index], result)
    return results


def iterate_update(
    update: ParameterUpdate, start: Arrays, max_iterations: int
) -> Iterator[tuple[Arrays, Arrays | None]]:
    """Lazily yield the parameters before and after each plain step. The iteration ends after a None."""
    parameters = start
    for _ in range(max_iterations):
        next_parameters = update(parameters)
        yield parameters, next_parameters
        if next_parameters is None:
            return
        parameters = next_parameters


def find_objective_decrease(objective_values: Sequence[float], tolerance: Tolerance = DEFAULT_TOLERANCE) -> int | None:
    """Return the index of the first value that is NaN or below its predecessor by more than `tolerance`."""
    for index in range(1, len(objective_values)):
        previous_value = objective_values[index - 1]
        if not objective_values[index] >= previous_value - tolerance.absolute - tolerance.relative * abs(
            previous_value
        ):
            return index
    return None


def measure_objective_decrease(step: EMStep, values: Sequence[float], vector: Array, scales: Array) -> float | None:
    """Return the first decrease in `values` that exceeds the rounding error of `step`'s objective at `vector`."""
    if find_objective_decrease(values) is None:
        return None
    (rounding_error,) = estimate_rounding_error(step, vector[None], np.zeros(1, dtype=int), scales)
    tolerance = DEFAULT_TOLERANCE._replace(absolute=DEFAULT_TOLERANCE.absolute + 10 * rounding_error)
    index = find_objective_decrease(values, tolerance)
    return None if index is None else values[index - 1] - values[index]


def _select_runs(step: EMStep, indices: Array) -> EMStep:
    return lambda vectors, run_indices: step(vectors, indices[run_indices])
