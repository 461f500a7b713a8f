"""`compare --update`: the user's step as the method `update`."""

import json

import numpy as np
import pytest
from support import em_updates

import workbench
from workbench.cli import main

RNG = np.random.default_rng(0)
TRIALS = RNG.integers(8, 20, 40)
DATA = {
    "heights": {"x": RNG.normal(np.repeat([0, 3.5], [50, 30]), np.repeat([1, 1.6], [50, 30]))},
    "coins": {"heads": RNG.binomial(TRIALS, np.repeat([0.3, 0.6], [25, 15])), "trials": TRIALS},
}
POISSON_PROGRAM = """\
import pyro, torch
import pyro.distributions as dist

def mixture(y):
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2)))
    with pyro.plate("components", 2):
        rates = pyro.sample("rates", dist.Gamma(1.0, 0.1))
    with pyro.plate("rows", len(y)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("obs", dist.Poisson(rates[z]), obs=y)

def step(weights, rates, y):
    joint = weights * rates ** y[:, None] * 2.718281828459045**-rates
    r = joint / joint.sum(1, keepdims=True)
    return {"weights": r.mean(0), "rates": y @ r / r.sum(0)}
"""


def compare_step(model, step, objective="mle", data=None, **options):
    options = {"methods": [objective, "update"], "starts": 4, **options}
    return workbench.compare(model, data or DATA[model], update=step, objective=objective, **options)


def assert_step_is_rejected(result):
    assert not any(pair["agree"] for pair in result["agreement"])
    assert "The update does not give the estimate of" in repr(result)
    assert any(text.startswith("update") and "workbench check" in text for text in result["findings"])


@pytest.mark.parametrize("name", ["heights as written", "heights' mode", "coins' mode", "old means", "damped"])
def test_valid_step_agrees_with_the_pyro_method_of_its_objective(name):
    model, objective, old, new, *_ = (em_updates.EXACT_UPDATES | em_updates.ASCENDING_UPDATES)[name]
    result = compare_step(model, em_updates.compile_step(em_updates.apply_edit(model, old, new)), objective)
    assert [(pair["methods"], pair["verdict"]) for pair in result["agreement"]] == [(["update", objective], "agree")]
    assert result["fits"]["update"]["target"] == objective
    assert (np.diff(np.array(result["fits"]["update"]["climb"])[:, 1]) > -1e-8).all()


@pytest.mark.parametrize(
    "name",
    [
        *("n - 1 for n", "weights never updated", "weights are counts", "density without 1/sd", "heads over tails"),
        *("heads and tails swapped", "mean of proportions", "mean's prior not counted", "prior ignored"),
    ],
)
def test_wrong_step_never_agrees(name):
    model, objective, *_ = em_updates.MISTAKES[name]
    assert_step_is_rejected(
        compare_step(model, em_updates.compile_step(em_updates.get_mistake_source(name)), objective)
    )


def test_step_that_overshoots_the_correct_fixed_point_fails():
    exact_step = em_updates.compile_step(em_updates.HEIGHTS)

    def step(params, data):
        updated = exact_step(params, data)
        return updated | {"means": params["means"] + 4 * (updated["means"] - params["means"])}

    result = compare_step("heights", step)
    assert "one step lowered the log likelihood" in result["fits"]["update"]["reason"]
    assert_step_is_rejected(result)


def test_step_gets_no_credit_for_a_start_at_the_maximum():
    """With one component, the start is the maximum likelihood."""
    assert_step_is_rejected(compare_step("heights", lambda params, data: params, components=1))


@pytest.mark.parametrize(
    "step",
    [lambda params, data: 1 / 0, lambda params, data: None, lambda params, data: params | {"means": [np.nan] * 2}],
    ids=["raises", "returns-none", "returns-nan"],
)
def test_broken_step_leaves_the_other_fits(step):
    result = compare_step("heights", step)
    assert result["fits"]["mle"]["status"] == "converged"
    assert_step_is_rejected(result)


def test_counts_reach_the_step_as_repeated_rows():
    table = {"heads": [0, 1, 2, 4, 5, 6], "trials": [6] * 6, "n": [9, 14, 0, 3, 11, 7]}
    result = compare_step("coins", em_updates.compile_step(em_updates.COINS), data=table, count="n")
    assert result["agreement"][0]["verdict"] == "agree"


@pytest.mark.parametrize(
    ("methods", "expected"), [("em", ["em", "mle", "update"]), ("update", ["update"]), ("update,em", ["update", "em"])]
)
def test_unlisted_update_is_added_with_its_partner(methods, expected):
    assert list(compare_step("coins", em_updates.compile_step(em_updates.COINS), methods=methods)["fits"]) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "update"}, "update is required"),
        ({"objective": "map"}, "Give the step too"),
        ({"update": lambda params, data: params, "objective": "posterior"}, "is mle or map"),
        ({"update": "absent.py:step"}, "there is no file"),
        ({"update": lambda alpha, beta, gamma: {}}, "alpha"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(workbench.InputError, match=message):
        workbench.compare("coins", DATA["coins"], **options)


def test_saved_run_of_a_program_without_em_hooks_reloads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(POISSON_PROGRAM)
    np.savetxt("y.csv", np.random.default_rng(0).poisson(np.repeat([2, 9], 40)), "%d", header="y", comments="")
    command = "compare mine.py:mixture y.csv --methods mle --update mine.py:step --starts 4 --out out --json"
    assert main(command.split()) == 0
    assert json.loads(capsys.readouterr().out)["agreement"][0]["verdict"] == "agree"
    assert main(["report", "out", "--format", "md"]) == 0
    text = (tmp_path / "out" / "report.md").read_text()
    assert "--update mine.py:step --objective mle" in text
    assert "the maximum likelihood by our own EM step" in text
    loaded = workbench.load("out")
    memberships = (loaded.fit(method, model="mine.py:mixture").membership() for method in ("update", "mle"))
    np.testing.assert_allclose(*memberships, atol=1e-4)
