"""Run tasks on this machine: in this process immediately, and in loky workers once they have loaded the plan."""

import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, suppress
from multiprocessing import Pipe, resource_tracker
from queue import SimpleQueue

import loky
from loky.backend import resource_tracker as loky_resource_tracker

from workbench.errors import InputError
from workbench.studies.execution import worker
from workbench.studies.execution.payload import serialize_plan
from workbench.studies.outcomes import Task, TaskResult
from workbench.studies.plan import Plan
from workbench.studies.tasks import TaskRunner
from workbench.utils.notices import print_notice

# PYTHONSAFEPATH keeps a file in the working directory from shadowing a library.
WORKER_ENVIRONMENT = {
    "PYTHONSAFEPATH": "1",
    "PYTHONFAULTHANDLER": os.environ.get("PYTHONFAULTHANDLER", ""),  # loky enables it unless the variable is set
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky would restart a worker after a large task, and print a warning
}
# After `kill -9` of this process, loky's resource tracker removes the semaphores and would warn about them.
TRACKER_ENVIRONMENT = {"PYTHONSAFEPATH": "1", "PYTHONWARNINGS": f"ignore:::{loky_resource_tracker.__name__}"}


def run_locally(plan: Plan, tasks: Sequence[Task], process_count: int | None) -> Generator[TaskResult]:
    """Yield the results in order of completion. `process_count` includes this process; None means one per core."""
    pending_tasks, runner = deque(tasks), TaskRunner(plan)
    # None only wakes this thread, after tasks were returned to `pending_tasks`.
    results: SimpleQueue[TaskResult | BaseException | None] = SimpleQueue()
    with ExitStack() as stack:
        if (worker_count := min(process_count or loky.cpu_count(), len(tasks)) - 1) > 0:
            # Without an explicit `process_count`, a plan that cannot be pickled runs in this process.
            with suppress(*(() if process_count else (InputError,))):
                pool = _WorkerPool(serialize_plan(plan), worker_count, pending_tasks, results)
                stack.callback(pool.stop)
        remaining_count = len(tasks)
        while remaining_count:
            if results.empty() and (task := _pop_task(pending_tasks)):
                results.put((task, runner.run_task(task)))
            if isinstance(result := results.get(), BaseException):
                raise result
            if result is not None:
                remaining_count -= 1
                yield result


class _WorkerPool:
    """Worker processes, and a thread that moves tasks to them from `pending_tasks` and fills `results`."""

    def __init__(
        self, serialized_plan: bytes, worker_count: int, pending_tasks: deque[Task], results: SimpleQueue
    ) -> None:
        self._serialized_plan, self._pending_tasks, self._results = serialized_plan, pending_tasks, results
        self._stop_request: Future[None] = Future()
        _start_resource_trackers()
        self._thread = threading.Thread(target=self._supervise_workers, args=(worker_count,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Kill the workers, even during a fit."""
        self._stop_request.set_result(None)
        self._thread.join()

    def _supervise_workers(self, max_worker_count: int) -> None:
        if os.name == "posix":  # workers inherit the mask, so Ctrl-C cannot interrupt them even while they start
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            # One dead worker breaks the whole executor. The next has one worker fewer, in case memory ran out.
            for worker_count in range(max_worker_count, 0, -1):
                with suppress(BrokenExecutor):
                    return self._run_executor(worker_count)
        except Exception as error:
            print_notice(f"The workers failed to start ({error}). Continuing in one process.")

    def _run_executor(self, worker_count: int) -> None:
        """Run tasks until none is pending or `stop` is called. On an error, requeue the unfinished ones."""
        unfinished_tasks: list[Task] = []
        with ExitStack() as stack:
            parent_pipe, _ = map(stack.enter_context, Pipe(duplex=False))
            arguments = self._serialized_plan, parent_pipe, os.environ.get("PYTHONSAFEPATH", "")
            executor = loky.ProcessPoolExecutor(
                worker_count, initializer=worker.initialize_worker, initargs=arguments, env=WORKER_ENVIRONMENT
            )
            stack.callback(self._results.put, None)
            stack.callback(self._pending_tasks.extendleft, unfinished_tasks)
            stack.callback(executor.shutdown, kill_workers=True)
            # A task is submitted only when a call returns, so a short study never waits for a worker to start.
            calls: dict[Future, Task | None] = {executor.submit(worker.load_plan): None for _ in range(worker_count)}
            while calls:
                future = wait([self._stop_request, *calls], return_when=FIRST_COMPLETED).done.pop()
                if self._stop_request.done():
                    return
                task, error = calls.pop(future), future.exception()
                if error and (task is None or isinstance(error, BrokenExecutor)):
                    raise error
                if task:
                    unfinished_tasks.remove(task)
                    self._results.put(error or (task, future.result()))
                if task := _pop_task(self._pending_tasks):
                    unfinished_tasks.append(task)
                    calls[executor.submit(worker.run_task, task)] = task


def _pop_task(tasks: deque[Task]) -> Task | None:
    """Remove and return the first task. Two threads share `tasks`, so a prior test for emptiness would be a race."""
    try:
        return tasks.popleft()
    except IndexError:
        return None


def _start_resource_trackers() -> None:
    """Start the two tracker processes that loky needs. They take no environment argument, so this one is modified."""
    previous_values = {name: os.environ[name] for name in TRACKER_ENVIRONMENT if name in os.environ}
    os.environ.update(TRACKER_ENVIRONMENT)
    try:
        loky_resource_tracker.ensure_running()
        if os.name == "posix":
            resource_tracker.ensure_running()
    finally:
        for name in TRACKER_ENVIRONMENT:
            del os.environ[name]
        os.environ.update(previous_values)
