import numpy as np
import pytest

from workbench.inference.fit import Fit, Status
from workbench.studies.outcomes import Outcome, Task
from workbench.studies.progress import ProgressEstimator


def test_remaining_time_weights_tasks_by_cost(monkeypatch):
    current_time = 0.0
    monkeypatch.setattr("workbench.studies.progress.monotonic", lambda: current_time)
    replicate_counts = {Task(cell_index, False, index): 1 for index in range(10) for cell_index in (0, 1)}
    estimator = ProgressEstimator(replicate_counts, list(replicate_counts))
    for task in [*(Task(0, False, index) for index in range(10)), Task(1, False, 0)]:
        seconds = 9.0 if task.cell_index else 1.0
        current_time += seconds
        record = Outcome(Fit(Status.CONVERGED, seconds=seconds)).to_record(0, task.first_replicate, np.zeros(1))
        estimator.record_task(task, [record])
    progress = estimator.estimate_progress()
    assert (progress.completed_fraction, progress.remaining_seconds) == pytest.approx((0.19, 81), rel=0.01)
