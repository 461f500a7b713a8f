"""Report progress from deep inside a method without passing a callback down."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

# Receives the stage name and the completed fraction, from 0 to 1.
ProgressCallback = Callable[[str, float], None]

_stage_callback: ContextVar[Callable[[float], None] | None] = ContextVar("stage_callback", default=None)


@contextmanager
def track_stage(name: str, callback: ProgressCallback | None) -> Iterator[None]:
    """Send the block's `report_progress` calls to `callback` under the stage `name`."""
    with _stage_callback.set(callback and partial(callback, name)):
        report_progress(0)
        yield
        report_progress(1)


def report_progress(completed_fraction: float) -> None:
    if callback := _stage_callback.get():
        callback(completed_fraction)
