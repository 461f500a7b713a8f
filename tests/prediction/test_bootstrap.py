"""Bootstrap standard errors and intervals against closed forms."""

import numpy as np
import pytest
from scipy import stats

import workbench


def fit_model(model, data, method="em", **options):
    return workbench.compare(model, data, methods=method, **options).fit()


def compute_normal_quantiles(mean, sd, row_count):
    return stats.norm.ppf((np.arange(row_count) + 0.5) / row_count, mean, sd)


@pytest.mark.parametrize("parametric", [False, True])
def test_std_error_of_mean_matches_closed_form(parametric):
    counts = np.repeat([0, 10], 50)
    bootstrap = fit_model("poisson", counts, components=1).bootstrap(300, parametric=parametric)
    error = np.sqrt((counts.mean() if parametric else counts.var()) / 100)
    assert bootstrap.std_error["rates"][0] == pytest.approx(error, rel=0.13)
    assert bootstrap.interval["rates"][0] == pytest.approx([5 - 1.96 * error, 5 + 1.96 * error], abs=0.5 * error)


def test_components_with_equal_means_are_matched():
    fit = fit_model(
        "heights", np.r_[compute_normal_quantiles(0, 1, 200), compute_normal_quantiles(0, 8, 200)], starts=4
    )
    bootstrap, narrow_index = fit.bootstrap(40), fit.estimate["sds"].argmin()
    assert 5 < (np.diff(bootstrap.samples["means"]) > 0).sum() < 35
    assert (bootstrap.samples["sds"].argmin(1) == narrow_index).all()
    assert (bootstrap.failed, bootstrap.unmatched, bootstrap.warnings) == (0, 0, ())


def test_std_errors_match_observed_information_with_fixed_weights():
    data = np.r_[compute_normal_quantiles(0, 1, 150), compute_normal_quantiles(6, 1, 150)]
    result = workbench.compare("heights", data, methods="em", starts=4, fix={"weights": [0.5, 0.5]})
    bootstrap = result.fit().bootstrap(150, seed=1)
    assert bootstrap.std_error["means"] == pytest.approx(result["fits"]["em"]["std_error"]["means"], rel=0.2)
    assert bootstrap.interval["weights"].tolist() == [[0.5, 0.5]] * 2
    assert bootstrap.to_frame().set_index("parameter").loc["means[1]", "estimate"] == pytest.approx(6, abs=0.01)
    assert "means[1]" in repr(bootstrap)


def test_failed_replicates_are_counted():
    bootstrap = fit_model("heights", [1.0, 2.0, 2.0], components=1).bootstrap(90)
    assert bootstrap.failed == pytest.approx(30, abs=14)  # a third of the resamples hold one value only
    assert len(bootstrap.samples["means"]) == 90 - bootstrap.failed
    assert "gave no estimate" in bootstrap.warnings[0]


def test_posterior_fit_is_refitted_by_map_with_warning():
    bootstrap = fit_model("poisson", [1, 2, 3, 4, 7], "svi", components=1).bootstrap(40)
    assert bootstrap.method == "em-map"
    assert "posterior mode" in bootstrap.warnings[0]


def test_bootstrap_rejects_nonidentifiable_model():
    with pytest.raises(workbench.InputError, match="not identifiable"):
        fit_model("three-coins", [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]).bootstrap(20)


def test_prior_does_not_restrict_matching_of_maximum_likelihood_replicates():
    x = np.random.default_rng(0).normal(0, np.repeat([1, 8], 100))
    fit = fit_model("heights", x, prior={"concentration": [2, 3]}, starts=4)
    assert (fit.bootstrap(30).samples["sds"].argmin(1) == fit.estimate["sds"].argmin()).all()
