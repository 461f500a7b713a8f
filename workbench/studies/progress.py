"""Estimate a study's progress and remaining time, when its tasks differ in cost by orders of magnitude."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from time import monotonic
from typing import NamedTuple

from workbench.studies.outcomes import FitRecord, Task

FIT_OVERHEAD_SECONDS = 0.002  # simulating and scoring, which a fit's own time excludes


class Progress(NamedTuple):
    completed_fraction: float  # of the expected total time
    remaining_seconds: float | None  # None until the first task has finished
    resumed_fraction: float  # of the replicates; an earlier run finished them


class _TaskGroup(NamedTuple):
    """The tasks of one group are assumed to have the same cost per replicate."""

    cell_index: int
    is_batched: bool

    @classmethod
    def from_task(cls, task: Task) -> _TaskGroup:
        return cls(task.cell_index, task.is_batched)


class ProgressEstimator:
    def __init__(self, replicate_counts: Mapping[Task, int], pending_tasks: Sequence[Task]) -> None:
        self._replicate_counts = replicate_counts
        self._total_counts: Counter[_TaskGroup] = Counter()
        self._pending_counts: Counter[_TaskGroup] = Counter()
        for counts, tasks in ((self._total_counts, replicate_counts), (self._pending_counts, pending_tasks)):
            for task in tasks:
                counts[_TaskGroup.from_task(task)] += replicate_counts[task]
        self._resumed_fraction = 1 - self._pending_counts.total() / self._total_counts.total()
        self._measured_seconds: defaultdict[_TaskGroup, float] = defaultdict(float)
        self._measured_counts: Counter[_TaskGroup] = Counter()
        self._history = [(monotonic(), 0.0)]  # the clock time and the cumulative cost in seconds, after each task

    def record_task(self, task: Task, records: Sequence[FitRecord]) -> None:
        group, seconds = _TaskGroup.from_task(task), sum(record.seconds + FIT_OVERHEAD_SECONDS for record in records)
        self._measured_seconds[group] += seconds
        self._measured_counts[group] += len({record.replicate_index for record in records})
        self._pending_counts[group] -= self._replicate_counts[task]
        self._history.append((monotonic(), self._history[-1][1] + seconds))

    def estimate_progress(self) -> Progress:
        if not self._measured_counts:
            return Progress(self._resumed_fraction, None, self._resumed_fraction)
        measured_costs = {group: self._measured_seconds[group] / n for group, n in self._measured_counts.items()}
        default_costs = {
            is_batched: fmean(
                [cost for group, cost in measured_costs.items() if group.is_batched == is_batched]
                or measured_costs.values()
            )
            for is_batched in (False, True)
        }
        pending_cost, total_cost = (
            sum(count * measured_costs.get(group, default_costs[group.is_batched]) for group, count in counts.items())
            for counts in (self._pending_counts, self._total_counts)
        )
        # Throughput is measured on the second half, since the start includes tracing and runs without the workers.
        (start_time, start_cost), (end_time, end_cost) = self._history[(len(self._history) - 1) // 2], self._history[-1]
        remaining_seconds = pending_cost * (end_time - start_time) / (end_cost - start_cost)
        return Progress(1 - pending_cost / total_cost, remaining_seconds, self._resumed_fraction)
