"""An invalid design is rejected before any work starts, in the study file's own terms."""

import re
from pathlib import Path

import pytest
from support.study_designs import COINS_TRUTH, SEPARATED_TRUTH, build_design

import workbench
from workbench.cli import main
from workbench.modeling.isolation import isolate_global_state
from workbench.studies.plan import Plan

VALID_SCENARIO = {"name": "good", "rows": 50, "truth": SEPARATED_TRUTH}
EXAMPLE_PATHS = sorted(Path(workbench.__file__).with_name("examples").glob("*.toml"))


@pytest.mark.parametrize(
    ("design", "expected_message"),
    [
        (build_design(replicate=5), "unknown key, 'replicate'. Did you mean 'replicates'?"),
        (build_design(methods=["emm"]), "unknown method, 'emm'"),
        (build_design(replicates=0), "replicates must be a whole number"),
        (build_design(replicates=10**9), "replicates must be a whole number"),
        (build_design(held_out=1), "held_out must be a whole number"),
        (build_design(rows=[50, 50]), "none twice"),
        (build_design(rows=2.5), "Scenario 'a': rows must be a whole number"),
        (build_design(model="hieghts"), "no model 'hieghts'"),
        (build_design(model="absent.py"), "absent.py cannot be read"),
        (build_design({**SEPARATED_TRUTH, "weights": [0.5, 0.6]}), "sum to 1"),
        (build_design({**SEPARATED_TRUTH, "variances": [4, -4]}), "truth variances"),
        (build_design({**SEPARATED_TRUTH, "means": [1, 2, 3]}), "truth means needs 2 values"),
        (build_design({**SEPARATED_TRUTH, "means": "tall"}), "truth means must be finite numbers"),
        (build_design({"weights": [0.5, 0.5], "means": [1, 2]}), "needs a value for variances"),
        (build_design({**SEPARATED_TRUTH, "sigma": [1, 1]}), "truth sigma"),
        (build_design("prior"), "Set scale and centre"),
        (build_design(COINS_TRUTH, "coins"), "trials = 10"),
        (build_design(trials=5), "no use for trials"),
        (build_design(prior={"alpha": 1}), "prior alpha"),
        (build_design(prior=1), "Scenario 'a': prior must be a table"),
        (build_design(starts=0), "'a': starts must be"),
        (build_design(settings={"equal": True}), "equal is not an option"),
        (build_design(plot=["mean[0]"]), "Did you mean 'means[0]'?"),
        (build_design(simulate={"model": "poisson"}), "makes the columns {'x': 'count'}"),
        (build_design(scenario=[VALID_SCENARIO, VALID_SCENARIO]), "Two scenarios are named 'good'"),
        (
            build_design(scenario=[VALID_SCENARIO, {**VALID_SCENARIO, "name": "last", "fix": {"mean": 1}}]),
            "Scenario 'last': fix mean",
        ),
        (build_design(scenario=[{**VALID_SCENARIO, "replicates": 5}]), "belongs at the top"),
        (build_design(scenario=[]), "needs a list of scenarios"),
        (build_design(competitor={"mine": {}}), "exactly one of method, update and fit"),
        (build_design(competitor={"mine": {"fit": "mine.py"}}), "FILE.py:FUNCTION"),
        (build_design(competitor={"mine": {"update": lambda data: data}}), "must take (params, data)"),
        (build_design(competitor={"mine": {"method": "em", "max_iter": -1}}), "mine: max_iter must be"),
    ],
)
def test_invalid_design_is_rejected_without_flags_or_output(design, expected_message, tmp_path):
    with pytest.raises(workbench.InputError, match=re.escape(expected_message)) as error:
        workbench.study(design, out=tmp_path / "out", progress=lambda _: pytest.fail("the study started"))
    assert "--" not in str(error.value).replace(str(Path.cwd()), "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("text", "expected_message"), [("model = ", "not valid TOML"), ("seed = 1", "names no model")])
def test_command_rejects_invalid_file(text, expected_message, tmp_path, capsys):
    (tmp_path / "s.toml").write_text(text)
    assert main(["study", str(tmp_path / "s.toml")]) == 2
    assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: path.name)
def test_example_study_is_valid(path):
    with isolate_global_state():
        plan = Plan(workbench.Study.from_file(path))
        plan.validate_cells()
    assert all(method.has_true_parameters for cell in plan.cells for method in cell.methods)
