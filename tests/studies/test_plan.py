"""Blocks of replicates, and the data simulated for them."""

import pytest
from scipy import stats
from support.study_designs import (
    COINS_TRUTH,
    OVERLAPPING_TRUTH,
    STUDENT_T_MODEL_SOURCE,
    assert_records_equal,
    build_design,
    find_row,
)

import workbench
from workbench.modeling.isolation import isolate_global_state
from workbench.studies.outcomes import Task
from workbench.studies.plan import Plan
from workbench.studies.tasks import TaskRunner


@pytest.mark.parametrize("row_count", [50, 5000, 10**6])
def test_blocks_partition_replicates_regardless_of_fit_options(row_count):
    with isolate_global_state():
        designs = build_design(rows=row_count), build_design(rows=row_count, components=5)
        first_cell, second_cell = (Plan(workbench.Study.from_table(design)).cells[0] for design in designs)
        blocks = [first_cell.get_block(index) for index in range(800)]
        assert blocks == [second_cell.get_block(index) for index in range(800)]
    assert [index for block in dict.fromkeys(blocks) for index in block][:800] == list(range(800))


def test_scenarios_that_differ_only_in_prior_share_data():
    scenarios = [
        workbench.Scenario(name, 40, COINS_TRUTH, trials=[4, 8], prior={"alpha": alpha}, starts=4)
        for name, alpha in (("weak", 2), ("strong", 30))
    ]
    result = workbench.study(workbench.Study("coins", scenarios, ["em", "em-map"], 10), workers=1)
    bias = result.summary.query("parameter == 'probs[0]' and trials == 8").set_index(["method", "scenario"]).bias
    assert bias["em", "weak"] == pytest.approx(bias["em", "strong"], abs=1e-5)
    assert bias["em-map", "strong"] > bias["em-map", "weak"] + 0.1
    assert find_row(result["standings"], scenario="strong", trials=8, criterion="error")["leaders"] == ["em"]


def test_another_model_can_simulate_the_data(tmp_path, monkeypatch):
    (tmp_path / "tails.py").write_text(STUDENT_T_MODEL_SOURCE)
    (tmp_path / "study_tail_settings.py").write_text("DOF = 5.0")
    monkeypatch.syspath_prepend(tmp_path)
    truth, simulate = {"weights": [0.5, 0.5], "means": [140, 200]}, {"model": tmp_path / "tails.py"}
    result = workbench.study(build_design(truth, replicates=50, rows=200, starts=2, simulate=simulate), workers=1)
    variance_row = find_row(result["summary"], parameter="variances[0]")
    assert variance_row["bias"] is None
    assert abs(variance_row["mean"] - stats.t.var(5, scale=2)) < 3.5 * variance_row["mean_mcse"]
    assert find_row(result["summary"], parameter="means[1]")["rmse"] < 0.4


def test_task_does_not_depend_on_earlier_tasks():
    design = build_design(OVERLAPPING_TRUTH, methods=["map", "svi", "mcmc"], draws=400)
    with isolate_global_state():
        plan = Plan(workbench.Study.from_table(design))
    expected_records = TaskRunner(plan).run_task(Task(0, False, 1))
    runner = TaskRunner(plan)
    runner.run_task(Task(0, False, 0))
    assert_records_equal(runner.run_task(Task(0, False, 1)), expected_records, plan)
