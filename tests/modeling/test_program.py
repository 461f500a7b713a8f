"""The eager program's exception types, and its results across blocks of rows."""

import numpy as np
import pytest
from scipy import stats

from workbench.data.rows import Rows
from workbench.errors import ModelError
from workbench.modeling.loader import load_model
from workbench.modeling.program import InvalidPriorError, Program
from workbench.modeling.validation import SupportError

POISSON_PRIOR = {"concentration": 2, "shape": 2, "rate": 1}
GAUSSIAN_PRIOR = {"concentration": 2, "dof": 4, "scale": np.eye(2), "centre": np.zeros(2), "shrinkage": 1}


def create_program(model_name, prior, column):
    model, rows = load_model(model_name), Rows({"x": np.array(column, float)}, np.ones(len(column)))
    return Program(model, 2, prior, model.settings, {}, rows), rows


@pytest.mark.parametrize(
    ("model_name", "prior", "column"),
    [("poisson", POISSON_PRIOR | {"rate": -1}, [0, 1]), ("gaussian", GAUSSIAN_PRIOR | {"dof": 1}, np.eye(2))],
)
def test_out_of_range_constant_raises_invalid_prior_error(model_name, prior, column):
    with pytest.raises(InvalidPriorError):
        create_program(model_name, prior, column)


def test_other_value_error_is_not_invalid_prior_error():
    with pytest.raises(ModelError, match="ValueError") as raised:
        create_program("poisson", POISSON_PRIOR | {"shape": np.ones(3), "rate": np.ones(3)}, [0, 1])
    assert not isinstance(raised.value, InvalidPriorError)


def test_data_outside_support_raises_support_error():
    program, _ = create_program("poisson", POISSON_PRIOR, [1, 2.5])
    with pytest.raises(SupportError) as raised:
        program.validate_structure()
    assert raised.value.invalid_value == 2.5


def test_blocks_are_joined_in_row_order():
    counts, weights, rates = np.arange(10), np.array([0.3, 0.7]), np.array([1.0, 6.0])
    program, rows = create_program("poisson", POISSON_PRIOR, counts)
    program.block_row_count = 4
    parameters, joint = {"weights": weights, "rates": rates}, (weights * stats.poisson.pmf(counts[:, None], rates)).T
    posterior = program.compute_posterior(parameters, rows)
    np.testing.assert_allclose(program.compute_log_joint(parameters, rows), np.log(joint))
    np.testing.assert_allclose(program.compute_log_weights(parameters, rows), np.log(np.tile(weights, (10, 1)).T))
    np.testing.assert_allclose(posterior.responsibilities, joint / joint.sum(0))
    np.testing.assert_allclose(posterior.log_likelihoods, np.log(joint.sum(0)))
