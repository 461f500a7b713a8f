"""Time a method, with tracing, compiling and imports counted separately as setup."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter


@dataclass
class Timer:
    seconds: float = 0.0
    setup_seconds: float = 0.0


_active_timers: ContextVar[tuple[Timer, ...]] = ContextVar("active_timers", default=())


@contextmanager
def measure_time() -> Iterator[Timer]:
    """Yield a timer that holds the block's duration on exit. Timers nest."""
    timer, start_time = Timer(), perf_counter()
    try:
        with _active_timers.set((*_active_timers.get(), timer)):
            yield timer
    finally:
        timer.seconds += perf_counter() - start_time - timer.setup_seconds


@contextmanager
def measure_setup_time() -> Iterator[None]:
    """Count the block's duration as `setup_seconds` of every active timer."""
    timers, start_time = _active_timers.get(), perf_counter()
    try:
        with _active_timers.set(()):
            yield
    finally:
        for timer in timers:
            timer.setup_seconds += perf_counter() - start_time


def add_elapsed_time(seconds: float) -> None:
    """Add the duration of a cached computation to every active timer."""
    for timer in _active_timers.get():
        timer.seconds += seconds
