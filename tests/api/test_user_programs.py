"""Results of a function, or of FILE.py:FUNCTION, can be saved, loaded and used again, whatever its sites are called."""

import importlib
import sys

import arviz
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import workbench

SOURCE = """
import pyro, pyro.distributions as dist, torch

SCALE = 1.0

def narrow(data, K=2):
    weights = pyro.sample("weights", dist.Dirichlet(torch.full((K,), 2.0)))
    locs = pyro.sample("locs", dist.Normal(torch.zeros(K), 5.0).to_event(1))
    with pyro.plate("rows", len(data)):
        pyro.sample("obs", dist.Normal(locs[pyro.sample("z", dist.Categorical(weights))], SCALE), obs=data)

def wide(data):
    narrow(data / 2)
"""
VALUES = np.random.default_rng(0).normal(np.repeat([-2, 2], 30))


@pytest.fixture
def programs(tmp_path, monkeypatch):
    (tmp_path / "user_programs.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("user_programs")
    del sys.modules["user_programs"]


@pytest.mark.parametrize("is_callable", [False, True])
def test_saved_run_accepts_only_its_own_function_in_either_form(programs, is_callable):
    result = workbench.compare(programs.narrow if is_callable else "user_programs.py:narrow", VALUES, methods="mle")
    run, estimate = workbench.load(result.save("run")), result["fits"]["mle"]["estimate"]
    assert "workbench compare user_programs.py:narrow DATA" in (run.folder / "report.md").read_text()
    expected = np.log(stats.norm.pdf(0.5, estimate["locs"]) @ estimate["weights"])
    for model in (programs.narrow, "user_programs.py:narrow"):
        assert run.fit(model=model).score([0.5]) == pytest.approx(expected)
    with pytest.raises(workbench.InputError, match="never run automatically"):
        run.fit()
    programs.SCALE = 2.0
    for model in (programs.wide, "user_programs.py:wide", programs.narrow, "heights"):
        with pytest.raises(workbench.InputError, match="is not the model that this run was fitted with"):
            run.fit(model=model)


def test_function_without_file_is_restored_from_its_code(tmp_path):
    def define_program(**unrelated_globals):
        namespace = {"__name__": "__main__", **unrelated_globals}
        exec(SOURCE.replace("narrow", "poisson"), namespace)
        return namespace["poisson"]

    run = workbench.load(workbench.compare(define_program(), VALUES, methods="mle").save(tmp_path / "run"))
    assert "workbench compare FILE.py:FUNCTION DATA" in (run.folder / "report.md").read_text()
    with pytest.raises(workbench.InputError, match="never run automatically"):  # though a built-in has its name
        run.fit()
    assert run.fit(model=define_program(sample=[1], plate=2)).membership([-3.0, 3.0]).argmax(1).tolist() == [0, 1]


def test_select_varies_the_setting_that_counts_components(programs):
    assert workbench.select(programs.narrow, VALUES, components="1-3").best["bic"] == 2


SITE_NAMES = ["component", "chain", "chain_", "draw", "row", "rows", "x", "lp", "a/b", "a∕b", ".", "a.b c", "x_dim_0"]
MARKUP_NAME = "<b>$\\mu_|{%"


def test_sites_may_have_any_name(tmp_path):
    def program(x):
        sites = [pyro.sample(name, dist.Normal(0.0, 0.1)) for name in SITE_NAMES if name != "x"]
        locs = pyro.sample(MARKUP_NAME, dist.Normal(torch.zeros(2), 5.0).to_event(1))
        offsets = pyro.sample("x", dist.Normal(torch.zeros(3), 0.1).to_event(1))
        with pyro.plate("points", len(x)):
            z = pyro.sample("z", dist.Categorical(torch.ones(2)))
            pyro.sample("obs", dist.Normal(locs[z] + sum(sites) + offsets.sum(), 1.0), obs=x)

    result = workbench.compare(program, pd.DataFrame({"x": VALUES}), methods="svi", draws=100, out=tmp_path / "run")
    loaded = workbench.load(tmp_path / "run")
    assert loaded.draws().keys() == {*SITE_NAMES, MARKUP_NAME}
    for name, draws in result.draws().items():
        np.testing.assert_array_equal(loaded.draws()[name], draws)
    for tree in (result.to_arviz(), loaded.to_arviz(), arviz.from_netcdf(tmp_path / "run" / "draws.nc")):
        assert len(tree["posterior"].data_vars) == len(SITE_NAMES) + 1
        assert tree["posterior"][MARKUP_NAME].dims == ("chain", "draw", "component_")
        np.testing.assert_array_equal(tree["posterior"]["chain__"], result.draws()["chain"])
        np.testing.assert_array_equal(tree["observed_data"]["x"], VALUES)
    assert "<b>$" not in (tmp_path / "run" / "report.html").read_text()
    assert loaded.fit(model=program).score(VALUES) == pytest.approx(result.fit().score())


def test_site_of_size_one_is_reported_once():
    def program(x):
        sd = pyro.sample("sd", dist.LogNormal(torch.zeros(1), 1.0).to_event(1))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Normal(4 * pyro.sample("z", dist.Bernoulli(0.5)) - 2, sd), obs=x)

    assert workbench.compare(program, VALUES, methods="mle").to_frame().parameter.tolist() == ["sd[0]"]


@pytest.mark.parametrize("is_scaled", [False, True])
def test_pointwise_log_likelihood_exists_only_for_unscaled_rows(tmp_path, is_scaled):
    def program(y, row_counts):  # the predictor has the name under which frequencies are saved
        slope = pyro.sample("slope", dist.Normal(0.0, 5.0))
        with pyro.plate("rows", len(y)), pyro.poutine.scale(scale=0.5 if is_scaled else 1.0):
            pyro.sample("obs", dist.Normal(slope * row_counts, 1.0), obs=y)

    predictor = np.linspace(1, 3, len(VALUES))
    result = workbench.compare(program, {"y": VALUES, "row_counts": predictor}, methods="svi", draws=100)
    for tree in (result.to_arviz(), workbench.load(result.save(tmp_path / "run")).to_arviz()):
        assert ("log_likelihood" in tree) != is_scaled
        if not is_scaled:
            expected = stats.norm.logpdf(VALUES, result.draws()["slope"][..., None] * predictor)
            np.testing.assert_allclose(tree["log_likelihood"]["rows"], expected, rtol=1e-5)
