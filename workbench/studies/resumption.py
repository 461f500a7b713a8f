"""Verify that a checkpoint's fits are still those that the study would make, by refitting a few of them.

The fingerprint covers code and versions. A refit also detects a changed data file, environment variable or program.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from workbench.errors import InputError
from workbench.studies.checkpoint import Checkpoint
from workbench.studies.configured_method import ConfiguredMethod
from workbench.studies.outcomes import FitRecord, Task, TaskResult
from workbench.studies.paired_comparison import MIN_PAIR_COUNT
from workbench.studies.plan import Cell, Plan
from workbench.studies.progress import FIT_OVERHEAD_SECONDS
from workbench.studies.refit_comparison import RefitPair, describe_difference, describe_shift, have_same_data
from workbench.utils.notices import print_notice
from workbench.utils.text import format_count, format_list

# Further replicates than the first are refitted if each task takes less than either limit.
MAX_OPTIONAL_SECONDS, MAX_OPTIONAL_FRACTION = 1.0, 0.01  # the fraction is of the cell's saved work
# A test that needs many refits gets as many as fit in this time, within its own minimum and MAX_REFIT_COUNT.
REFIT_BUDGET_SECONDS, MAX_REFIT_COUNT = 2.0, 100
MIN_REPEAT_COUNT = 8  # equal results in a row, before a user's function counts as deterministic
MIN_SAMPLE_SIZE = 20  # replicates in the test for a shift
MIN_NOTICE_SECONDS = 10

TaskFunction = Callable[[Sequence[Task]], Generator[TaskResult]]


class StaleFitError(InputError):
    """A saved fit is not reproduced. The message is the evidence, without a remedy."""


@dataclass(eq=False)
class _SavedFits:
    """The saved fits of one method in one cell."""

    checkpoint: Checkpoint
    cell: Cell
    cell_index: int
    method_index: int

    @property
    def method(self) -> ConfiguredMethod:
        return self.cell.methods[self.method_index]

    @property
    def label(self) -> str:
        name = f"{self.method.name} from the truth" if self.method.is_reference else self.method.name
        return f"{name} in scenario {self.cell.scenario.name!r} with {self.cell.row_count:,} rows"

    def load_records(self) -> list[FitRecord]:
        return self.checkpoint.load_records(self.cell_index, self.method_index)

    def get_task(self, record: FitRecord) -> Task:
        """Return the task that made `record`. A batch is repeated whole, so that it rounds in the same way."""
        index, is_batched = record.replicate_index, self.method.is_batched
        return Task(self.cell_index, is_batched, self.cell.get_block(index).start if is_batched else index)

    def list_method_tasks(self, records: Iterable[FitRecord]) -> list[Task]:
        """Return the tasks that refit `records` without the other methods."""
        tasks = dict.fromkeys(map(self.get_task, records))
        return [task._replace(method_index=self.method_index) for task in tasks]

    @cached_property
    def affordable_refit_count(self) -> int:
        seconds = fmean(record.seconds for record in self.load_records()) + FIT_OVERHEAD_SECONDS
        return min(MAX_REFIT_COUNT, int(REFIT_BUDGET_SECONDS / seconds))


def verify_saved_fits(plan: Plan, checkpoint: Checkpoint, run_tasks: TaskFunction) -> None:
    """Raise `StaleFitError`, and change nothing, unless the saved fits may be pooled with new ones.

    Saved fits are replaced in two cases: exceptions that no longer occur, and random fits that are too few to test.
    """
    _Verifier(plan, checkpoint, run_tasks).verify_fits()


class _Verifier:
    def __init__(self, plan: Plan, checkpoint: Checkpoint, run_tasks: TaskFunction) -> None:
        self._checkpoint, self._run_tasks = checkpoint, run_tasks
        self._cell_fits = [
            [_SavedFits(checkpoint, cell, cell_index, index) for index in range(len(cell.methods))]
            for cell_index, cell in enumerate(plan.cells)
        ]
        self._random_names: set[str] = set()  # of the methods whose repeated fits differed

    def verify_fits(self) -> None:
        random_fits: list[_SavedFits] = []
        outdated_records: dict[_SavedFits, list[FitRecord]] = {}
        for fits, pairs in self._find_mismatches().items():
            if self._is_random(fits, pairs):
                if len(records := fits.load_records()) < MIN_PAIR_COUNT:
                    outdated_records[fits] = records
                else:
                    random_fits.append(fits)
            elif pair := next((pair for pair in pairs if not pair.saved.is_exception), None):
                difference = describe_difference(pair, fits.method.parameter_names)
                raise StaleFitError(f"in replicate {pair.saved.replicate_index + 1} of {fits.label}, {difference}")
            else:  # as when a shutdown killed a competitor's subprocess, or a missing file has been supplied
                outdated_records[fits] = [record for record in fits.load_records() if record.is_exception]
        if random_fits:
            self._test_for_shifts(random_fits)
        if outdated_records:
            self._replace_records(outdated_records)

    def _find_mismatches(self) -> dict[_SavedFits, list[RefitPair]]:
        task_seconds: dict[Task, float] = {}
        for cell_fits in self._cell_fits:
            task_seconds |= _select_tasks(cell_fits)
        if sum(task_seconds.values()) > MIN_NOTICE_SECONDS:
            print_notice("Refitting a few saved replicates, to verify that they are still reproduced.")
        mismatches = {}
        for fits, pairs in self._refit_tasks(list(task_seconds)).items():
            if different_pairs := [pair for pair in pairs if describe_difference(pair, fits.method.parameter_names)]:
                mismatches[fits] = different_pairs
        return mismatches

    def _refit_tasks(self, tasks: Sequence[Task]) -> dict[_SavedFits, list[RefitPair]]:
        """Return the saved and the new records of each method, in the order of the plan."""
        pairs: dict[_SavedFits, list[RefitPair]] = {fits: [] for cell_fits in self._cell_fits for fits in cell_fits}
        with closing(self._iterate_pairs(tasks)) as results:
            for fits, pair in results:
                pairs[fits].append(pair)
        return {
            fits: sorted(items, key=lambda pair: pair.saved.replicate_index) for fits, items in pairs.items() if items
        }

    def _iterate_pairs(self, tasks: Sequence[Task]) -> Generator[tuple[_SavedFits, RefitPair]]:
        with closing(self._run_tasks(tasks)) as results:
            for task, records in results:
                for record in records:
                    fits, index = self._cell_fits[task.cell_index][record.method_index], record.replicate_index
                    [saved] = self._checkpoint.load_records(
                        task.cell_index, record.method_index, range(index, index + 1)
                    )
                    if not have_same_data(pair := RefitPair(saved, record)):
                        raise StaleFitError(f"in replicate {index + 1} of {fits.label}, the simulated data differs")
                    yield fits, pair

    def _is_random(self, fits: _SavedFits, mismatches: Sequence[RefitPair]) -> bool:
        """Return whether the mismatches can arise without any change to the study."""
        if all(pair.saved.platform_id != pair.refit.platform_id for pair in mismatches):
            return True  # a sampler or a stopping rule amplifies the difference in rounding
        if fits.method.function is None:  # a built-in method draws only from its seed
            return False
        if fits.method.name in self._random_names:
            return True
        first_refit = mismatches[0].refit
        tasks = fits.list_method_tasks([first_refit]) * max(MIN_REPEAT_COUNT, fits.affordable_refit_count)
        with closing(self._iterate_pairs(tasks)) as results:
            pairs = (RefitPair(first_refit, pair.refit) for _, pair in results)
            # Random starts often reach one optimum to within a tolerance, so any difference at all counts.
            if any(describe_difference(pair, fits.method.parameter_names, tolerance=0) for pair in pairs):
                self._random_names.add(fits.method.name)
        return fits.method.name in self._random_names

    def _test_for_shifts(self, random_fits: Sequence[_SavedFits]) -> None:
        names = format_list(dict.fromkeys(fits.method.name for fits in random_fits))
        print_notice(f"The saved fits of {names} are not repeatable exactly. Testing a sample of refits for a shift.")
        tasks = []
        for fits in random_fits:
            records = fits.load_records()
            sample_size = min(len(records), max(MIN_SAMPLE_SIZE, fits.affordable_refit_count))
            indices = range(sample_size) if fits.method.is_batched else np.linspace(0, len(records) - 1, sample_size)
            tasks += fits.list_method_tasks(records[round(index)] for index in indices)
        for fits, pairs in self._refit_tasks(tasks).items():
            if shift := describe_shift(pairs, fits.method.parameter_names, len(random_fits)):
                raise StaleFitError(f"in {len(pairs)} replicates of {fits.label}, {shift}")

    def _replace_records(self, outdated_records: dict[_SavedFits, list[FitRecord]]) -> None:
        tasks, keys = [], set()
        for fits, records in outdated_records.items():
            tasks += fits.list_method_tasks(records)
            keys |= {(fits, record.replicate_index) for record in records}
        names = format_list(dict.fromkeys(fits.method.name for fits in outdated_records))
        print_notice(f"Repeating {format_count(len(keys), 'saved fit')} of {names}, as a refit gave another result.")
        with closing(self._iterate_pairs(tasks)) as results:
            for fits, pair in results:
                if (fits, pair.refit.replicate_index) in keys:
                    self._checkpoint.replace_record(fits.cell_index, pair.refit)


def _select_tasks(cell_fits: Sequence[_SavedFits]) -> dict[Task, float]:
    """Return the saved tasks of one cell to refit, with the seconds that each took."""
    task_seconds: defaultdict[Task, float] = defaultdict(float)
    required_tasks: list[Task] = []
    optional_tasks: list[Task] = []
    for fits in cell_fits:
        if not (records := fits.load_records()):
            continue
        for record in records:
            task_seconds[fits.get_task(record)] += record.seconds
        # A fit without an estimate has few numbers to compare.
        first_record = next((record for record in records if record.has_estimate), records[0])
        exceptions = [record for record in records if record.is_exception]
        required_tasks += map(fits.get_task, [first_record, *exceptions[-1:]])
        # A file can also have changed during an earlier run, or affect only some data sets.
        optional_tasks += map(fits.get_task, [records[len(records) // 2], records[-1]])
    max_seconds = max(MAX_OPTIONAL_SECONDS, MAX_OPTIONAL_FRACTION * sum(task_seconds.values()))
    tasks = required_tasks + [task for task in optional_tasks if task_seconds[task] <= max_seconds]
    return {task: task_seconds[task] for task in tasks}
