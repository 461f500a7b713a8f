"""Progress display on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Protocol

LOG_INTERVAL_SECONDS = 10.0


class ProgressDisplay(Protocol):
    def __call__(self, stage: str, completed_fraction: float, detail: str = "", /) -> None: ...


@contextmanager
def show_progress(initial_label: str = "starting") -> Iterator[ProgressDisplay]:
    """Yield a callback that shows a bar for each stage, with `initial_label` until its first call.

    If standard error is not a terminal, the callback prints at most one line every `LOG_INTERVAL_SECONDS`.
    """
    if not sys.stderr.isatty():
        yield _create_progress_logger()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

    stage_column, detail_column = (
        TextColumn(template, markup=False) for template in ("{task.description}", "{task.fields[detail]}")
    )
    columns = stage_column, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), detail_column
    task_ids: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(file=sys.stderr), transient=True, redirect_stdout=False) as bars:
        initial_task_id = bars.add_task(initial_label, total=None, detail="")

        def update_bar(stage: str, completed_fraction: float, detail: str = "") -> None:
            if stage not in task_ids:
                bars.update(initial_task_id, visible=False)
                task_ids[stage] = bars.add_task(stage, total=1, detail=detail)
            bars.update(task_ids[stage], completed=completed_fraction, detail=detail)

        yield update_bar


def _create_progress_logger() -> ProgressDisplay:
    last_log_time = monotonic()

    def log_progress(stage: str, completed_fraction: float, detail: str = "") -> None:
        nonlocal last_log_time
        if monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = monotonic()
            print(f"{stage}: {completed_fraction:.0%}{detail and f', {detail}'}", file=sys.stderr, flush=True)

    return log_progress
