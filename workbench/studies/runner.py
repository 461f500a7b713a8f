"""Run the tasks of a plan that its checkpoint lacks."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial

from workbench.studies.checkpoint import Checkpoint
from workbench.studies.outcomes import Task, TaskResult
from workbench.studies.plan import Plan
from workbench.studies.progress import Progress, ProgressEstimator
from workbench.studies.resumption import verify_saved_fits
from workbench.studies.tasks import iterate_tasks

# Runs tasks and yields their results in any order. Closing the generator cancels the remaining tasks.
TaskExecutor = Callable[[Plan, Sequence[Task]], Generator[TaskResult]]


def run_pending_tasks(
    plan: Plan, checkpoint: Checkpoint, execute_tasks: TaskExecutor, on_progress: Callable[[Progress], None] | None
) -> None:
    """Verify the saved tasks, and save each new one. Call `on_progress` once at the start and once after each task."""
    replicate_counts, finished_tasks = dict(iterate_tasks(plan)), checkpoint.load_finished_tasks()
    if finished_tasks:
        verify_saved_fits(plan, checkpoint, partial(execute_tasks, plan))
    pending_tasks = [task for task in replicate_counts if task not in finished_tasks]
    estimator = ProgressEstimator(replicate_counts, pending_tasks)
    if on_progress:
        on_progress(estimator.estimate_progress())
    with closing(execute_tasks(plan, pending_tasks)) as results:
        for task, records in results:
            checkpoint.save_task(task, records)
            if on_progress:
                estimator.record_task(task, records)
                on_progress(estimator.estimate_progress())
