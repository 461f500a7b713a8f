"""The object that `compare` returns, and saving, loading and rendering it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import workbench
from workbench.evaluation import pointwise
from workbench.numerics.arviz_adapter import import_arviz
from workbench.reporting import output

SAVED_RUN = Path(__file__).parents[1] / "fixtures" / "run-format-1"
TABLE = pd.DataFrame({"x": [9.0, 1, 2, None, 8, 2, 11, 0.5, 7], "n": [3, 2, 4, 1, 5, 1, 2, 2, 0]})
OBSERVATIONS = TABLE.dropna().x.repeat(TABLE.dropna().n).to_numpy()


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("runs") / "run"
    options = {"methods": "em,svi,mcmc", "draws": 400, "chains": 4, "equal_variance": True}
    return workbench.compare("heights", TABLE, column="x", count="n", out=output_directory, **options)


def compute_expected_log_likelihoods(inference_data):
    """Return the log likelihood of each observation by SciPy, shape [chains, draws, observations]."""
    weights, means, sds = (inference_data["posterior"][name].values[:, :, None] for name in ("weights", "means", "sds"))
    return np.log((weights * stats.norm.pdf(OBSERVATIONS[:, None], means, sds)).sum(-1))


@pytest.mark.parametrize("method", ["mcmc", "svi"])
def test_to_arviz_has_pointwise_log_likelihoods_before_and_after_loading(comparison, method):
    for result in (comparison, workbench.load(comparison.folder)):
        data = result.to_arviz(method)
        assert data["log_likelihood"]["rows"].values == pytest.approx(compute_expected_log_likelihoods(data), rel=1e-6)
        expected_means = comparison["fits"][method]["estimate"]["means"]
        assert data["posterior"]["means"].values.mean((0, 1)) == pytest.approx(expected_means)


@pytest.mark.filterwarnings("ignore")
def test_arviz_reads_the_draws_file_and_reproduces_loo(comparison):
    arviz = import_arviz()
    data = arviz.from_netcdf(str(comparison.folder / "draws.nc"))
    assert data["posterior"]["means"].dims == ("chain", "draw", "component")
    assert data["sample_stats"]["diverging"].dtype == bool
    assert arviz.loo(data).elpd == pytest.approx(comparison["fits"]["mcmc"]["loo"]["elpd"], abs=0.1)


def test_large_log_likelihood_is_computed_lazily(comparison, monkeypatch):
    monkeypatch.setattr(pointwise, "MAX_LOADED_ELEMENTS", 2000)
    data = comparison.to_arviz()
    actual, expected = data["log_likelihood"]["rows"], compute_expected_log_likelihoods(data)
    assert actual.shape == (4, 100, len(OBSERVATIONS))
    assert actual.isel(observation=slice(2, 6)).values == pytest.approx(expected[..., 2:6])
    assert actual.isel(chain=1, observation=[0, 18]).values == pytest.approx(expected[1][:, [0, 18]])
    with pytest.raises(workbench.InputError, match="too much to hold"):
        actual.load()


def test_load_and_save_reproduce_every_file(comparison, tmp_path):
    copy = workbench.load(workbench.load(comparison.folder).save(tmp_path / "copy"))
    assert copy.results == comparison.results
    for file in (path for path in comparison.folder.rglob("*") if path.is_file()):
        assert (copy.folder / file.relative_to(comparison.folder)).read_bytes() == file.read_bytes()
    for method in ("em", "mcmc"):
        assert copy.fit(method).membership([1.0, 5.0]) == pytest.approx(comparison.fit(method).membership([1.0, 5.0]))


def test_frames_figures_and_summaries_match_the_results(comparison):
    row = comparison.to_frame().set_index(["method", "parameter"]).loc["mcmc", "means[1]"]
    fit = comparison["fits"]["mcmc"]
    assert [row.estimate, row.lower, row.upper] == [fit["estimate"]["means"][1], *fit["interval"]["means"][1]]
    assert comparison.tables()["fits"]["log likelihood"][0] == comparison["fits"]["em"]["log_likelihood"]
    assert comparison.figures()["mixture"].axes[0].get_xlabel() == "x"
    for text in (repr(comparison), comparison._repr_html_(), (comparison.folder / "report.md").read_text()):
        assert "1 dropped" in text
        assert "means" in text


def test_missing_draws_raise_input_error(comparison, tmp_path):
    with pytest.raises(workbench.InputError, match="Choose from: mcmc, svi"):
        comparison.to_arviz("em")
    shutil.copy(comparison.folder / "results.json", tmp_path)
    with pytest.raises(workbench.InputError, match="missing or damaged"):
        workbench.load(tmp_path).draws()


def test_format_1_run_loads():
    result = workbench.load(SAVED_RUN)
    assert result["fits"]["em"]["log_likelihood"] == pytest.approx(-9.795419, abs=1e-6)
    assert result.fit("em").score(pd.DataFrame({"heads": [5, 9, 8, 4, 7], "trials": 10})) == pytest.approx(-9.795419)
    assert result.to_arviz()["log_likelihood"]["rows"].shape == (4, 100, 5)
    assert set(result.figures()) == {"mixture", "estimates", "climb", "posterior", "pairs", "chains-mcmc", "predictive"}


@pytest.mark.parametrize("key", ["fits", "data", "agreement", "kind"])
def test_corrupt_results_raise_input_error_and_keep_the_existing_page(key, tmp_path):
    results = json.loads((SAVED_RUN / "results.json").read_text()) | {key: 3}
    (tmp_path / "results.json").write_text(json.dumps(results))
    (tmp_path / "report.html").write_text("old")
    for function in (workbench.load, workbench.report):
        with pytest.raises(workbench.InputError):
            function(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "results.json"]
    assert (tmp_path / "report.html").read_text() == "old"


def test_results_are_saved_if_drawing_fails(monkeypatch, tmp_path):
    monkeypatch.setattr(output, "draw_figures", lambda document: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        workbench.load(SAVED_RUN).save(tmp_path / "run")
    assert workbench.load(tmp_path / "run").results == workbench.load(SAVED_RUN).results


def test_output_directory_is_validated_before_the_data_is_read(comparison):
    with pytest.raises(workbench.InputError, match="never written over"):
        workbench.compare("heights", "no such file", out=comparison.folder)
