"""Repeat a timed call. peers/em.R follows the same rule."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from benchmarks.cases import Arrays

MAX_REPEATS = 25


@dataclass(frozen=True)
class TimedResult:
    seconds: float
    parameters: Arrays


def time_repeatedly[T](call: Callable[[], T], budget_seconds: float) -> list[tuple[float, T]]:
    """Return each call's seconds and result. The first is a discarded warm-up, unless it uses the whole budget."""
    runs: list[tuple[float, T]] = []
    while not runs or (sum(seconds for seconds, _ in runs) < budget_seconds and len(runs) <= MAX_REPEATS):
        start_time = perf_counter()
        result = call()
        runs.append((perf_counter() - start_time, result))
    return runs[1:] or runs
