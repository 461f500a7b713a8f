"""Input above a limit is rejected before fitting, and large input is fitted accurately in bounded memory."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from support import scipy_reference

import workbench
from workbench.inference.problem import prepare_problem
from workbench.utils import limits

WIDE_MATRIX = np.random.default_rng(0).normal(size=(120, limits.MAX_COLUMNS + 1))


@pytest.mark.parametrize(
    ("column_count", "options", "message"),
    [
        (2, {"components": limits.MAX_COMPONENTS + 1}, "--components"),
        (2, {"draws": limits.MAX_DRAWS + 1}, "--draws"),
        (2, {"chains": limits.MAX_CHAINS + 1}, "--chains"),
        (2, {"starts": limits.MAX_STARTS + 1}, "--starts"),
        (10, {"draws": limits.MAX_DRAWS}, "131 parameters"),
        (40, {}, "1,000 parameters"),
        (limits.MAX_COLUMNS + 1, {"covariance": "diagonal"}, str(limits.MAX_COLUMNS)),
    ],
)
def test_input_above_limit_is_rejected_before_fitting(column_count, options, message):
    with pytest.raises(workbench.InputError, match=message):
        prepare_problem("gaussian", WIDE_MATRIX[:, :column_count], **options)


def test_large_input_is_fitted_exactly_in_bounded_memory():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(162, 6, 150_000), rng.normal(177, 7, 150_000)]
    workbench.compare("heights", x, methods="em")  # excludes imports and tracing from the measurement
    tracemalloc.start()
    try:
        fit = workbench.compare("heights", x, methods="em")["fits"]["em"]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 12 * x.nbytes

    def compute_log_likelihood(vector):
        values = {"weights": [vector[0], 1 - vector[0]], "means": vector[1:3], "variances": vector[3:]}
        return scipy_reference.compute_log_likelihood("heights", values, {"x": x})

    estimate, errors = (
        np.r_[fit[key]["weights"][0], fit[key]["means"], fit[key]["variances"]] for key in ("estimate", "std_error")
    )
    assert fit["log_likelihood"] == approx(compute_log_likelihood(estimate), abs=1e-6)
    # The fit computes the information from a subsample. The reference uses all rows.
    hessian = scipy_reference.compute_hessian(compute_log_likelihood, estimate, errors / 20)
    assert errors == approx(np.sqrt(np.diag(np.linalg.inv(-hessian))), rel=2e-3)


def test_search_subsample_keeps_small_outlying_group():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 2))
    x[:8000, 0] += 5
    x[-20:, 1] += 9
    fit = workbench.compare("gaussian", x, components=3, methods="em")["fits"]["em"]
    assert sorted(fit["estimate"]["weights"]) == approx([0.001, 0.4, 0.6], rel=0.02)


def test_rare_response_outside_subsample_gets_its_probability():
    rng = np.random.default_rng(0)
    responses = rng.binomial(2, rng.choice([0.3, 0.7], (6000, 1)), (6000, 10))
    responses[:3, 4] = 3
    results = workbench.compare("latent-class", responses, methods="em,mle", starts=4)
    assert results["data"]["distinct_rows"] > 2048
    assert results["agreement"][0]["verdict"] == "agree"
    for fit in results["fits"].values():
        assert np.array(fit["estimate"]["probs"])[:, 4, 3] @ fit["estimate"]["weights"] == approx(3 / 6000, rel=1e-3)
