"""On ridges and on large data, accelerated EM ends where a general-purpose optimizer cannot improve the objective."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from workbench.inference.em.closed_form import ClosedFormEM
from workbench.inference.em.user_update import fit_with_update
from workbench.inference.problem import prepare_problem
from workbench.inference.runner import run_method
from workbench.modeling.isolation import isolate_global_state


def compute_optimality_gap(x, parameters):
    """Return the gain of SciPy's BFGS from `parameters`, on an independently written likelihood and gradient."""

    def compute_loss(vector):
        logits, means, log_sds = vector.reshape(3, -1, 1)
        weights, z = special.softmax(logits), (x - means) / np.exp(log_sds)
        joint = weights * stats.norm.pdf(z) / np.exp(log_sds)
        r = joint / joint.sum(0)
        gradients = [r - weights, r * z / np.exp(log_sds), r * (z**2 - 1)]
        return -np.log(joint.sum(0)).sum(), -np.sum(gradients, axis=-1).ravel()

    start = np.concatenate([np.log(parameters["weights"]), parameters["means"], np.log(parameters["variances"]) / 2])
    result = optimize.minimize(compute_loss, start, jac=True, options={"gtol": 1e-7, "maxiter": 60})
    return compute_loss(start)[0] - result.fun


def sample_heights(row_count, means, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(rng.choice(means, row_count), 6.5)


@pytest.mark.parametrize(
    ("row_count", "means", "component_count"),
    [(800, [162, 177], 3), (20_000, [162, 177], 2), (20_000, [162, 177], 4), (30_000, [170], 2), (9000, [168, 172], 2)],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_em_closes_optimality_gap(row_count, means, component_count, seed):
    x = sample_heights(row_count, means, seed)
    fit = run_method("em", prepare_problem("heights", x, components=component_count, starts=8))
    assert fit.status == "converged"
    assert fit.iteration_count < 1000
    assert compute_optimality_gap(x, fit.parameters) < 1e-6


def test_user_update_gets_same_acceleration_as_em():
    """On this ridge, SQUAREM without the Newton stage needs several times as many iterations."""
    x = sample_heights(800, [162, 177], seed=0)
    problem = prepare_problem("heights", x, components=3, starts=1)
    expected = run_method("em", problem)
    with isolate_global_state():
        fit = fit_with_update(problem, ClosedFormEM([problem]).create_update(problem.rows), with_prior=False)
    assert fit.status == "converged"
    assert fit.iteration_count == pytest.approx(expected.iteration_count, rel=0.25)
    assert fit.optima[0].objective_value == pytest.approx(expected.optima[0].objective_value, abs=1e-6)
