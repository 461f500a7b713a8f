"""Run tasks on a Dask distributed cluster."""

import logging
import operator
import pkgutil
import threading
import traceback
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from workbench.errors import InputError, OptionError
from workbench.evaluation.provenance import LIBRARIES, get_library_versions
from workbench.studies.execution.payload import describe_version_mismatch, run_serialized_task, serialize_plan
from workbench.studies.outcomes import FitRecord, Task, TaskResult
from workbench.studies.plan import Plan
from workbench.utils.notices import print_notice
from workbench.utils.text import format_count

CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 2.0
MAX_SUBMITTED_TASKS = 2000  # known to the scheduler at one time
RESUME_HINT = "Finished work is saved if the study has an output directory, and the same command resumes it."


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[Any]:
    """Yield a `distributed.Client`, and report whenever the cluster has no workers."""
    try:
        import distributed
    except ImportError:
        raise OptionError("scheduler", "needs Dask. Install it with: pip install 'em-workbench[cluster]'") from None
    if not (isinstance(address, str) and address.strip()):  # Dask would start a local cluster
        raise OptionError("scheduler", f"takes an address such as tcp://HOST:8786, not {address!r}.")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from None
    stop_event = threading.Event()
    try:
        _validate_worker_versions(client)
        threading.Thread(target=_monitor_workers, args=(client, address, stop_event), daemon=True).start()
        yield client
    finally:
        stop_event.set()
        # Closing during an attempt to reconnect logs a traceback.
        with distributed.utils.silence_logging_cmgr(logging.CRITICAL):
            client.close()


def run_on_cluster(plan: Plan, tasks: Sequence[Task], client: Any) -> Generator[TaskResult]:
    """Yield the results in order of completion. The scheduler reassigns the tasks of a lost worker."""
    from dask.task_spec import Task as DaskTask
    from distributed import as_completed
    from distributed.client import ClosedClientError

    # The graph holds only standard-library functions and plain values. Pickled bytecode would crash another Python
    # version, and a reference to this module would make the scheduler import torch.
    entry_point = DaskTask(None, pkgutil.resolve_name, f"{__name__}:{run_worker_task.__name__}")
    pending_tasks, completed_futures = enumerate(tasks), as_completed(loop=client.loop)
    submitted_tasks: dict[Any, Task] = {}

    def submit_tasks(count: int) -> None:
        for index, task in islice(pending_tasks, count):
            future = client.submit(operator.call, entry_point, plan_future, *task, pure=False, priority=-index)
            submitted_tasks[future.key] = task
            completed_futures.add(future)

    try:
        # The plan is a task's result and is not scattered, so that the scheduler can recompute it if its worker dies.
        plan_future = client.submit(bytes, serialize_plan(plan), pure=False)
        submit_tasks(MAX_SUBMITTED_TASKS)
        for future in completed_futures:
            task = submitted_tasks.pop(future.key)
            yield task, _fetch_records(future, client, plan, task)
            submit_tasks(1)
    except CancelledError, ClosedClientError, OSError:
        raise InputError(f"The connection to the Dask scheduler was lost. {RESUME_HINT}") from None
    finally:
        with suppress(ClosedClientError, OSError):  # a caller can stop early and submit other tasks
            client.cancel(list(completed_futures.futures))


def run_worker_task(serialized_plan: bytes, *task_fields: Any) -> list[FitRecord]:
    """Run a task on a worker. Any error becomes an `InputError`, since the client may be unable to unpickle it."""
    from distributed import get_worker

    try:
        return run_serialized_task(serialized_plan, Task(*task_fields))
    except InputError as error:
        cause = str(error)
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        hint = " Install it there." if isinstance(error, ImportError) else ""
        if isinstance(error, FileNotFoundError):
            hint = " Code is sent to the workers, but data files are not."
        cause = f"{Path(frame.filename).name}, line {frame.lineno}, raised {type(error).__name__}: {error}.{hint}"
    raise InputError(f"On the Dask worker {get_worker().address}: {cause}")


def _fetch_records(future: Any, client: Any, plan: Plan, task: Task) -> list[FitRecord]:
    """Return the result of a finished `future`, or raise `InputError` with the cause if its task failed."""
    from distributed import KilledWorker

    try:
        return future.result()
    except Exception as error:
        if future.status != "error":  # the connection failed, and not the task
            raise
        if isinstance(error, InputError):
            raise error from None
        _validate_worker_versions(client)  # a worker that joined later may be unable to import this package
        if isinstance(error, KilledWorker):
            raise InputError(
                f"{format_count(error.allowed_failures + 1, 'Dask worker')} died while assigned replicate "
                f"{task.first_replicate + 1} of scenario {plan.cells[task.cell_index].scenario.name!r}, the last at "
                f"{error.last_worker.address}. Its log shows whether it ran out of memory, crashed or was stopped. "
                f"{RESUME_HINT}"
            ) from None
        raise InputError(f"A Dask worker cannot run the study: {type(error).__name__}: {error}.") from error


def _validate_worker_versions(client: Any) -> None:
    """Raise `InputError` if a worker has other versions. Dask reports them without running any code of this package."""
    with suppress(OSError):  # includes the timeout, after which each worker still verifies its own versions
        versions = client.sync(client.get_versions, packages=LIBRARIES, callback_timeout=CONNECT_TIMEOUT_SECONDS)
        for address, worker in versions["workers"].items():
            if mismatch := describe_version_mismatch(get_library_versions(), worker["packages"]):
                raise InputError(f"On the Dask worker {address}: {mismatch}")


def _monitor_workers(client: Any, address: str, stop_event: threading.Event) -> None:
    """Print a notice when the cluster has no workers. There is no timeout, since a batch queue can take hours."""
    was_empty = False
    while not stop_event.wait(POLL_INTERVAL_SECONDS):
        with suppress(Exception):  # the thread that waits for the results reports a lost connection
            is_empty = not client.nthreads()
            if is_empty and not was_empty:
                print_notice(
                    f"The Dask scheduler at {address} has no workers. Waiting for one to join. "
                    f"Start one with `dask worker {address}`, or stop with Ctrl-C."
                )
            elif was_empty and not is_empty:
                print_notice("A worker has joined.")
            was_empty = is_empty
