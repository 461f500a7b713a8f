"""The saved plot data, compared with SciPy's densities."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import workbench
from workbench.evaluation.plot_data import builder
from workbench.evaluation.plot_data.binning import compute_bin_edges, count_in_bins, round_to_range


def fit_and_plot(model, data, **options):
    result = workbench.compare(model, data, **{"methods": "em", "starts": 8} | options)
    assert result["views"]["missing"] == {}
    assert len(json.dumps(result["views"])) < 200_000
    assert result.figures()["mixture"].axes
    fit = next(iter(result["fits"].values()))
    return result["views"], {name: np.array(value) for name, value in fit["estimate"].items()}


def sample_memberships(row_count):
    rng = np.random.default_rng(0)
    return rng, rng.random(row_count) < 0.4


def test_density_curve_is_mixture_density_scaled_to_histogram():
    rng, is_second = sample_memberships(30_000)
    plot_data, estimate = fit_and_plot("heights", 1e9 + rng.normal(6 * is_second))
    plot = plot_data["mixture"]
    density = stats.norm.pdf(np.array(plot["grid"])[:, None], estimate["means"], estimate["sds"]) @ estimate["weights"]
    assert plot["expected"]["em"] == pytest.approx(density * 30_000 * np.diff(plot["edges"]).mean(), rel=1e-3, abs=0.01)
    assert sum(plot["observed"]) == 30_000
    assert all(0 < statistic["above"] < 1 for statistic in plot_data["predictive"]["statistics"])


def test_expected_counts_are_exact():
    plot_data, estimate = fit_and_plot(
        "poisson", pd.DataFrame({"x": range(6), "n": [40, 20, 10, 15, 20, 12]}), column="x", count="n"
    )
    expected = 117 * stats.poisson.pmf(np.arange(6)[:, None], estimate["rates"]) @ estimate["weights"]
    assert plot_data["mixture"]["expected"]["em"] == pytest.approx(expected, abs=1e-3)
    assert plot_data["mixture"]["observed"] == [40, 20, 10, 15, 20, 12]


@pytest.mark.parametrize(("max_trials", "tolerance"), [(30, 1e-3), (100_000, 2)])
def test_unequal_trials_are_plotted_as_proportions(max_trials, tolerance):
    rng, is_second = sample_memberships(100)
    trials = rng.integers(max_trials // 3, max_trials, 100)
    heads = rng.binomial(trials, 0.3 + 0.4 * is_second)
    plot_data, estimate = fit_and_plot("coins", pd.DataFrame({"heads": heads, "trials": trials}))
    plot, cumulative_counts = plot_data["mixture"], np.zeros(2)
    edges = np.linspace((heads / trials).min(), (heads / trials).max(), len(plot["edges"]))
    for size in trials:
        thresholds = np.searchsorted(np.arange(size + 1) / size, edges[[0, 7]]) - 1
        cumulative_counts += stats.binom.cdf(thresholds[:, None], size, estimate["probs"]) @ estimate["weights"]
    assert sum(plot["expected"]["em"][:7]) == pytest.approx(cumulative_counts[1] - cumulative_counts[0], abs=tolerance)
    assert plot["simulated"] == (max_trials > 30)


def test_ellipses_match_component_moments():
    rng, is_second = sample_memberships(300)
    plot_data, estimate = fit_and_plot(
        "gaussian", rng.normal(size=(300, 2)) @ [[1, 0.8], [0, 1]] + 7 * is_second[:, None]
    )
    for moments, mean, covariance in zip(
        plot_data["mixture"]["moments"]["em"], estimate["means"], estimate["covariances"], strict=True
    ):
        assert moments["mean"] == pytest.approx(mean, abs=0.06)
        assert np.array(moments["covariance"]) == pytest.approx(covariance, rel=0.08)


def test_regression_lines_hold_other_predictors_at_their_means():
    rng, is_second = sample_memberships(200)
    a, b, noise = rng.normal(size=(3, 200))
    table = pd.DataFrame({"y": np.where(is_second, 2 * a + b, 5 - a) + noise / 4, "a": a, "b": b + 3})
    plot_data, estimate = fit_and_plot("regression", table, column="y", predictor=["a", "b"])
    panel = plot_data["mixture"]["panels"][0]
    design = np.array([np.ones(25), panel["grid"], np.full(25, table.b.mean())])
    assert np.array(panel["lines"]["em"]) == pytest.approx(estimate["coefficients"] @ design, abs=0.01)


def test_profiles_match_class_response_probabilities():
    rng, is_second = sample_memberships(300)
    responses = {
        name: rng.binomial(max_trials, 0.2 + 0.6 * is_second)
        for name, max_trials in zip("abcd", (2, 1, 1, 1), strict=True)
    }
    plot_data, estimate = fit_and_plot("latent-class", pd.DataFrame(responses), column=list("abcd"))
    assert plot_data["mixture"]["labels"] == ["a = 0", "a = 1", "a = 2", "b = 1", "c = 1", "d = 1"]
    expected = estimate["probs"][:, [0, 0, 0, 1, 2, 3], [0, 1, 2, 1, 1, 1]]
    assert np.array(plot_data["mixture"]["chances"]["em"]) == pytest.approx(expected, abs=1e-4)


def test_posterior_predictive_check_detects_misspecified_model():
    heights = np.random.default_rng(0).exponential(size=300)
    result = workbench.compare("heights", heights, components=1, methods="mcmc", draws=800)
    by_name = {statistic["name"]: statistic for statistic in result["views"]["predictive"]["statistics"]}
    assert by_name["x: skewness"]["observed"] == pytest.approx(stats.skew(heights))
    assert by_name["x: skewness"]["above"] == 0
    assert 0.2 < by_name["x: standard deviation"]["above"] < 0.8
    marginal = result["views"]["posterior"]["marginals"][-1]
    assert np.trapezoid(marginal["densities"]["mcmc"], np.linspace(*marginal["range"], 96)) == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize("step", [0.1, 0.25, 1, 2.54])
def test_rounded_values_fill_bins_evenly(step):
    values = 150 + step * np.arange(173)
    counts = count_in_bins(values, compute_bin_edges(values, np.ones(173), is_integer=False))
    assert np.ptp(counts[:-1]) == 0
    assert counts.sum() == 173


def test_failed_plot_is_reported_and_keeps_the_others(monkeypatch):
    monkeypatch.setattr(builder, "compute_predictive_check", lambda *arguments: 1 / 0)
    plot_data = workbench.compare("poisson", [0, 1, 2, 1, 20, 22, 19, 25], methods="em")["views"]
    assert plot_data["predictive"] is None
    assert "ZeroDivisionError" in plot_data["missing"]["predictive"]
    assert plot_data["mixture"]["kind"] == "frequencies"


def test_extreme_outlier_is_excluded_from_histogram_range():
    values = np.r_[np.linspace(150, 190, 200), 17_000]
    assert compute_bin_edges(values, np.ones(201), is_integer=False)[-1] < 200
    assert round_to_range(1e9 + np.array([0.123456789, 0.5])) - 1e9 == pytest.approx([0.12346, 0.5], abs=1e-6)
