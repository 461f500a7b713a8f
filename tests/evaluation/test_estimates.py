"""Summaries of fits, and the scores that are computed from them."""

import numpy as np
import pytest
from scipy import stats
from support.model_cases import assert_parameters_close

from workbench.catalog.methods import Target
from workbench.data.rows import Rows
from workbench.evaluation.estimates import summarize_fits
from workbench.evaluation.label_accuracy import compute_matched_accuracy
from workbench.evaluation.predictive_density import compute_predictive_density
from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.problem import prepare_problem
from workbench.inference.runner import run_method
from workbench.modeling.isolation import isolate_global_state


@pytest.fixture(autouse=True)
def isolation():
    with isolate_global_state():
        yield


def create_point_fit(rates, status=Status.CONVERGED):
    return Fit(status, parameters={"weights": np.array([0.5, 0.5]), "rates": np.array(rates, dtype=float)})


def test_batch_summary_matches_single_summaries():
    problem = prepare_problem("poisson", [0, 1, 2, 1, 20, 22, 19, 25])
    fits = [
        Fit(Status.DEGENERATE),
        create_point_fit([1, 21.5]),
        create_point_fit([1.2, 21.5]),
        create_point_fit([1, 21.5], Status.NOT_CONVERGED),
        create_point_fit([0, 0], Status.NOT_CONVERGED),
    ]
    orders = np.tile([0, 1], (len(fits), 1))
    estimates = summarize_fits([problem] * len(fits), fits, Target.MLE, component_orders=orders)
    assert [(estimate.fit.status, estimate.fit.reason_code) for estimate in estimates] == [
        (Status.DEGENERATE, None),
        (Status.CONVERGED, None),
        (Status.NOT_CONVERGED, ReasonCode.NONSTATIONARY),
        (Status.NOT_CONVERGED, None),
        (Status.FAILED, ReasonCode.NONFINITE_LIKELIHOOD),
    ]
    assert [estimate.std_error is not None for estimate in estimates] == [False, True, False, False, False]
    for fit, actual in zip(fits, estimates, strict=True):
        (expected,) = summarize_fits([problem], [fit], Target.MLE)
        assert (actual.fit.status, actual.fit.reason) == (expected.fit.status, expected.fit.reason)
        assert [actual.log_likelihood, actual.log_prior] == pytest.approx([expected.log_likelihood, expected.log_prior])
        assert_parameters_close(actual.reported_values or {}, expected.reported_values or {}, 1e-9)
        assert_parameters_close(actual.std_error or {}, expected.std_error or {}, 1e-9)


def test_component_orders_do_not_change_objective_under_asymmetric_prior():
    problem = prepare_problem("poisson", [0, 1, 2, 1, 20, 22, 19, 25], prior={"concentration": [9, 2]})
    fit, orders = run_method("em-map", problem), np.array([[0, 1], [1, 0]])
    original, permuted = summarize_fits([problem] * 2, [fit] * 2, Target.MAP, component_orders=orders)
    assert permuted.fit.status is Status.CONVERGED
    assert permuted.log_prior == original.log_prior
    assert permuted.reported_values["rates"] == pytest.approx(original.reported_values["rates"][::-1])


def test_predictive_density_matches_scipy_average_over_draws():
    problem = prepare_problem("poisson", [0, 1, 8, 9])
    weights, rates = np.array([[0.3, 0.7], [0.6, 0.4]]), np.array([[1.0, 5.0], [2.0, 9.0]])
    packed = problem.layout.packing.pack({"weights": weights, "rates": rates}, (2,))
    rows = Rows({"x": np.array([0.0, 3.0, 12.0])}, np.ones(3))
    joint = weights[..., None] * stats.poisson.pmf(rows.columns["x"], rates[..., None])  # [draws, components, rows]

    new = compute_predictive_density(problem.tracer, rows, packed, packed=True)
    assert new.log_likelihoods == pytest.approx(np.log(joint.sum(1).mean(0)))
    assert new.responsibilities == pytest.approx(joint.sum(0) / joint.sum((0, 1)))
    fitted = compute_predictive_density(problem.tracer, rows, packed, packed=True, is_fitted_data=True)
    assert fitted.responsibilities == pytest.approx((joint / joint.sum(1, keepdims=True)).mean(0))


def test_predictive_density_of_impossible_row_is_negative_infinity():
    problem = prepare_problem("poisson", [0, 1, 8, 9])
    packed = problem.layout.packing.pack({"weights": [0.5, 0.5], "rates": [0.0, 0.0]})[None]
    rows = Rows({"x": np.array([0.0, 3.0])}, np.ones(2))
    log_likelihoods, _ = compute_predictive_density(problem.tracer, rows, packed, packed=True)
    assert log_likelihoods == pytest.approx([0, -np.inf])


@pytest.mark.parametrize(
    ("labels", "counts", "expected"),
    [
        pytest.param([1, 1, 0, 0], None, 1, id="permuted"),
        pytest.param([0, 0, 0, 0], None, 0.5, id="fewer-labels"),
        pytest.param([0, 1, 2, 2], None, 0.75, id="more-labels"),
        pytest.param([0, 1, 1, 1], np.array([1.0, 7, 1, 1]), 0.7, id="weighted"),
    ],
)
def test_matched_accuracy_uses_best_one_to_one_assignment(labels, counts, expected):
    responsibilities = np.array([[0.9, 0.6, 0.4, 0.0], [0.1, 0.4, 0.6, 1.0]])
    assert compute_matched_accuracy(responsibilities, np.array(labels), counts) == pytest.approx(expected)
