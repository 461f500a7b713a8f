"""The functions that a local worker process runs.

The library is imported only after `initialize_worker`, so that a worker whose parent dies exits without delay.
"""

import gc
import os
import signal
import threading
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.studies.outcomes import FitRecord, Task

_serialized_plan = b""


def initialize_worker(serialized_plan: bytes, parent_pipe: Connection, safe_path: str) -> None:
    """Set up the process. `safe_path` is the parent's PYTHONSAFEPATH, which the user's subprocesses must inherit."""
    global _serialized_plan
    _serialized_plan = serialized_plan
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    os.dup2(2, 1)  # standard output is reserved for the results
    os.environ["PYTHONSAFEPATH"] = safe_path
    threading.Thread(target=_exit_with_parent, args=(parent_pipe,), daemon=True).start()


def load_plan() -> None:
    from workbench.studies.execution.payload import deserialize_plan

    deserialize_plan(_serialized_plan)
    gc.freeze()  # loky runs full collections, which would traverse every object of torch


def run_task(task: Task) -> list[FitRecord]:
    from workbench.studies.execution.payload import run_serialized_task

    return run_serialized_task(_serialized_plan, task)


def _exit_with_parent(parent_pipe: Connection) -> None:
    """Exit, even during a fit, once the parent has exited. Nothing is ever sent, so the pipe is ready only at EOF."""
    wait([parent_pipe])
    os._exit(0)
