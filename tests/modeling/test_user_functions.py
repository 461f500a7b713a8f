"""The calling convention of a user's step, which `check` and studies share."""

import sys

import numpy as np
import pytest

from workbench.errors import InputError, ModelError
from workbench.inference.problem import prepare_problem
from workbench.modeling.user_functions import ReturnValueError, ReturnValueFault, bind_step, call_step

PARAMETERS = {"means": np.array([1.0, 5.0]), "variances": np.array([2.0])}


@pytest.fixture(scope="module")
def problem():
    return prepare_problem("heights", [1.0, 2.0, 5.0], equal_variance=True, fix={"weights": [0.4, 0.6]})


def run_step(problem, function, with_prior=False):
    step = bind_step(function, problem.model.settings)
    return call_step(step, problem.program, problem.dataset.columns, 0, PARAMETERS, with_prior=with_prior)


@pytest.mark.parametrize("with_prior", [False, True])
def test_step_receives_repeated_shared_parameter_and_prior_only_for_map(problem, with_prior):
    def step(theta, columns, prior, components, equal_variance):
        assert {name: value.tolist() for name, value in theta.items()} == {
            "weights": [0.4, 0.6],
            "means": [1, 5],
            "variances": [2, 2],
        }
        assert (prior is not None, components, equal_variance) == (with_prior, 2, True)
        return theta

    assert run_step(problem, step, with_prior)["variances"].tolist() == [2]


def test_step_keeps_its_own_numeric_prior_default(problem):
    result = run_step(problem, lambda params, data, prior=3.0: params | {"variances": prior}, with_prior=True)
    assert result["variances"].tolist() == [3]


def test_step_cannot_modify_caller_arrays(problem):
    def step(params, data, prior):
        for array in (params["means"], data["x"], prior["dof"]):
            array[...] = 0
        return params

    run_step(problem, step, with_prior=True)
    assert all(array.all() for array in (PARAMETERS["means"], problem.dataset.columns["x"], problem.prior["dof"]))


@pytest.mark.parametrize(
    ("returned", "expected_kind", "expected_names"),
    [
        (None, ReturnValueFault.KEYS, ()),
        ({"means": [1, 2]}, ReturnValueFault.KEYS, ("variances",)),
        ({"means": [[1], [2]], "variances": 1}, ReturnValueFault.SHAPE, ("means",)),
        ({"means": "text", "variances": 1}, ReturnValueFault.SHAPE, ("means",)),
        ({"means": [1, 2], "variances": [1, 2]}, ReturnValueFault.NOT_SHARED, ("variances",)),
    ],
)
def test_invalid_return_value_is_classified(problem, returned, expected_kind, expected_names):
    with pytest.raises(ReturnValueError) as raised:
        run_step(problem, lambda params, data: returned)
    assert (raised.value.kind, raised.value.parameter_names) == (expected_kind, expected_names)


def test_system_exit_becomes_model_error_with_line(problem):
    with pytest.raises(ModelError, match=r"test_user_functions.py, line \d+: <lambda>\(\) raised SystemExit: 3"):
        run_step(problem, lambda params, data: sys.exit(3))


@pytest.mark.parametrize("function", [lambda params: params, lambda params, data, unknown: params])
def test_bind_step_rejects_wrong_signature(function):
    with pytest.raises(InputError, match=r"must take \(params, data\)"):
        bind_step(function, ())


def test_step_may_name_parameters_columns_and_keywords_in_any_order(problem):
    def step(x, variances, components, means, weights, tolerance=0.5):
        assert (x.tolist(), weights.tolist(), components, tolerance) == ([1, 2, 5], [0.4, 0.6], 2, 0.5)
        return {"means": means + 1, "variances": variances * 2}

    result = run_step(problem, step)
    assert (result["means"].tolist(), result["variances"].tolist()) == ([2, 6], [4])


@pytest.mark.parametrize(
    "step",
    [
        lambda variances, means, x: (variances * 2, means + 1),
        lambda weights, variances, means, x: (weights, variances * 2, means + 1),
        lambda weights, variances, means, data: [variances * 2, means + data["x"][0]],
    ],
)
def test_returned_tuple_follows_signature_order(problem, step):
    result = run_step(problem, step)
    assert (result["means"].tolist(), result["variances"].tolist()) == ([2, 6], [4])


@pytest.mark.parametrize(
    "step",
    [
        lambda params, x: params | {"variances": (x**2).sum()},
        lambda params, x: params | {"variances": (x["x"] ** 2).sum()},
        lambda means, x: means | {"variances": (x["x"] ** 2).sum()},  # `means` is not the only free site
    ],
)
def test_second_parameter_named_after_column_serves_as_array_or_dict(problem, step):
    assert run_step(problem, step)["variances"].tolist() == [30]


def test_unknown_name_is_input_error_and_lists_known_names(problem):
    with pytest.raises(InputError, match=r"asks for 'mu'.*weights, means, variances, x\.$") as raised:
        run_step(problem, lambda mu, variances, x: None)
    assert not isinstance(raised.value, ModelError)  # `check` would report a ModelError as a wrong derivation
