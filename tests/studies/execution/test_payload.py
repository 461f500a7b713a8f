import sys

from support.study_designs import assert_records_equal

import workbench
from workbench.modeling.isolation import isolate_global_state
from workbench.studies.execution.payload import run_serialized_task, serialize_plan
from workbench.studies.outcomes import Task
from workbench.studies.plan import Plan
from workbench.studies.tasks import TaskRunner


def test_serialized_plan_needs_no_user_files(study_directory):
    with isolate_global_state():
        plan = Plan(workbench.Study.from_file("s.toml"))
        plan.validate_cells()
    serialized_plan, task = serialize_plan(plan), Task(0, False, 3)
    del sys.modules["study_tail_settings"]
    for path in study_directory.glob("*.py"):
        path.unlink()
    records = run_serialized_task(serialized_plan, task)
    assert [record.status for record in records] == ["converged"]
    assert_records_equal(records, TaskRunner(plan).run_task(task), plan)
    assert "study_tail_settings" not in sys.modules
