"""The default priors: Fraley and Raftery's on ordinary data, and suited to the clusters where they are distant."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import workbench
from workbench.contract import adapt_to_clusters
from workbench.inference.problem import prepare_problem

FIXTURES, EXAMPLES = Path(__file__).parents[1] / "fixtures", Path(str(files("workbench"))) / "examples"
LABELS = np.repeat([0, 1], [120, 80])


def sample_noise(*shape):
    return np.random.default_rng(0).normal(size=(len(LABELS), *shape))


def compute_prior(values, counts=None, component_count=2):
    counts = np.ones(len(values)) if counts is None else counts
    scale = np.cov(values.T, fweights=counts.astype(int)) / component_count**2
    return adapt_to_clusters({"scale": scale, "shrinkage": 0.01}, values, counts, component_count)


def fit_map(model, data, **options):
    return workbench.compare(model, data, methods="em-map", **options)["fits"]["em-map"]["estimate"]


@pytest.mark.parametrize(
    ("model", "path", "options"),
    [
        ("heights", EXAMPLES / "galton.csv", {}),
        ("heights", EXAMPLES / "faithful.csv", {"column": "eruptions"}),
        ("heights", FIXTURES / "galaxies.csv", {}),
        ("heights", FIXTURES / "iris.csv", {"column": "petal_length"}),
        ("gaussian", EXAMPLES / "faithful.csv", {}),
        ("gaussian", FIXTURES / "iris.csv", {}),
    ],
)
def test_prior_is_unchanged_on_ordinary_data(model, path, options):
    for component_count in (2, 3, 4):
        problem = prepare_problem(model, path, components=component_count, **options)
        covariance = np.cov(problem.rows.columns["x"].T, fweights=problem.rows.counts.astype(int))
        expected_scale = covariance / component_count ** (2 / len(np.atleast_2d(covariance)))
        assert problem.prior["scale"] == pytest.approx(expected_scale, rel=1e-12)
        assert problem.prior["shrinkage"] == 0.01


@pytest.mark.parametrize(("distance", "sd"), [(30, 1), (1000, 1), (1e7, 1), (1000, 30)])
def test_map_variances_match_distant_clusters(distance, sd):
    values = sample_noise() * np.where(LABELS, sd, 1) + distance * LABELS
    expected = [values[label == LABELS].var() for label in (0, 1)]
    assert sorted(fit_map("heights", values)["variances"]) == pytest.approx(sorted(expected), rel=0.1)


def test_template_adapts_its_prior(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workbench.new("mine")
    assert prepare_problem("mine.py", sample_noise() + 1000 * LABELS).prior["scale"] < 10


def test_outlier_does_not_inflate_shared_variance():
    estimate = fit_map("heights", np.r_[sample_noise(), 1e5], equal_variance=True)
    assert estimate["sds"][0] == pytest.approx(sample_noise().std(), rel=0.02)


@pytest.mark.parametrize("covariance", ["full", "tied", "diagonal"])
@pytest.mark.parametrize("offset", [[300, 0, 0], [100, -200, 150]])
def test_map_covariances_match_distant_clusters(covariance, offset):
    estimate = fit_map("gaussian", sample_noise(3) + np.outer(LABELS, offset), covariance=covariance)
    direction = np.array(offset) / np.linalg.norm(offset)
    variances = [(sample_noise(3)[label == LABELS] @ direction).var() for label in (0, 1)]
    expected = [np.average(variances, weights=[120, 80])] * 2 if covariance == "tied" else sorted(variances)
    actual = direction @ np.array(estimate["covariances"]) @ direction
    assert np.sort(np.broadcast_to(actual, 2)) == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(("intercept", "slope"), [(1000, 5), (0, 100)])
def test_map_variances_match_distant_lines(intercept, slope):
    x, noise = sample_noise(2).T
    data = {"y": LABELS * (intercept + slope * x) + noise, "x": x}
    assert fit_map("regression", data, column="y", predictor="x")["variances"] == pytest.approx([1, 1], abs=0.3)


def test_map_rate_matches_rare_distant_cluster():
    counts = np.random.default_rng(0).poisson(np.repeat([0.5, 200], [10_000, 10]))
    assert max(fit_map("poisson", counts)["rates"]) == pytest.approx(counts[-10:].mean(), rel=0.01)


@pytest.mark.parametrize("repeat_count", [1, 20])  # the second is subsampled
def test_prior_is_equivariant_and_independent_of_row_order_and_merging(repeat_count):
    values = np.tile((3 * sample_noise(2)).round() + np.outer(LABELS, [500, 200]), (repeat_count, 1))
    expected, units = compute_prior(values), np.array([1e-3, 7])
    assert 30 < expected["scale"][0, 0] < 100  # about 8 times the variance within a cluster
    for actual, factor in (
        (compute_prior(np.random.default_rng(1).permutation(values)), 1),
        (compute_prior(*np.unique(values, axis=0, return_counts=True)), 1),
        (compute_prior(values * units + 1e3), np.outer(units, units)),
    ):
        assert actual["scale"] / factor == pytest.approx(expected["scale"], rel=1e-6)
        assert actual["shrinkage"] == pytest.approx(expected["shrinkage"], rel=1e-6)


@pytest.mark.parametrize("values", [[0, 1000], [0, 1, 1000, 1001], [0, 1, 2, 3, 4], [0, 999, 1000, 1001]])
def test_ties_do_not_give_a_vanishing_scale(values):
    assert compute_prior(np.array(values, float), np.full(len(values), 50.0))["scale"] > 0.25


def test_loaded_run_keeps_its_saved_prior(tmp_path, monkeypatch):
    """A run that was saved under the unadapted prior must be scored and bootstrapped under that prior."""
    values = sample_noise() + 1000 * LABELS
    np.savetxt(tmp_path / "x.csv", values, header="x", comments="")
    with monkeypatch.context() as patch:
        patch.setattr("workbench.contract.adapt_scale", lambda scale, shrinkage, *_: (scale, shrinkage))
        original = workbench.compare("heights", tmp_path / "x.csv", methods="em-map,svi", out=tmp_path / "run")
        expected_samples = original.fit("em-map").bootstrap(20).samples["variances"]
        expected_draws = original.to_arviz("svi")["posterior"]["variances"].values
    assert expected_samples.min() > 100
    loaded = workbench.load(tmp_path / "run")
    assert loaded.fit("em-map").bootstrap(20).samples["variances"] == pytest.approx(expected_samples, rel=1e-5)
    assert loaded.fit("em-map").score() == pytest.approx(original["fits"]["em-map"]["log_likelihood"])
    assert loaded.to_arviz("svi")["posterior"]["variances"].values == pytest.approx(expected_draws)
