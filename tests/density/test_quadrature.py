"""A quadrature rule gives the full log likelihood, or it is not used."""

import numpy as np
import pytest
from scipy import stats

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.density.quadrature import TEST_VECTOR_COUNT, QuadratureDensity, build_quadrature_density
from workbench.inference.posterior import density_selection
from workbench.inference.problem import prepare_problem
from workbench.inference.runner import run_method
from workbench.modeling.isolation import isolate_global_state

TRUTH = {"weights": np.array([0.4, 0.6]), "means": np.array([160.0, 175.0]), "variances": np.array([36.0, 49.0])}


def simulate_heights(rows):
    rng = np.random.default_rng(0)
    component_indices = rng.choice(2, rows, p=TRUTH["weights"])
    return rng.normal(TRUTH["means"][component_indices], np.sqrt(TRUTH["variances"][component_indices]))


def test_rule_matches_scipy_nearby_and_fails_verification_far_away():
    x, rng = simulate_heights(30_000), np.random.default_rng(1)
    problem = prepare_problem("heights", x)
    with isolate_global_state():
        full_density, center = (
            BatchedDensity(problem.tracer, problem.rows),
            problem.program.unconstrain_parameters(TRUTH),
        )
        rule = build_quadrature_density(full_density, center + rng.normal(0, 0.1, (TEST_VECTOR_COUNT, 5)))
        assert len(rule.rows) <= 128
        for vector in center + rng.normal(0, 0.05, (5, 5)):
            parameters = problem.program.constrain_vector(vector)
            densities = stats.norm.pdf(x[:, None], parameters["means"], np.sqrt(parameters["variances"]))
            expected = np.log(densities @ parameters["weights"]).sum()
            assert rule.compute_objective(vector[None], Objective.LIKELIHOOD)[0] == pytest.approx(expected, abs=1e-6)
        draws = center + rng.normal(0, 0.05, (1000, 5))
        assert rule.is_accurate_at(draws)
        draws[517, 1] -= 4
        assert not rule.is_accurate_at(draws)


def test_multivariate_data_has_no_rule():
    rng = np.random.default_rng(2)
    problem = prepare_problem("gaussian", rng.normal(size=(2000, 3)))
    with isolate_global_state():
        vectors = problem.program.unconstrain_parameters(problem.program.prior_medians) + rng.normal(
            0, 0.3, (TEST_VECTOR_COUNT, problem.layout.size)
        )
        assert build_quadrature_density(BatchedDensity(problem.tracer, problem.rows), vectors) is None


@pytest.mark.parametrize("method", ["svi", "mcmc"])
def test_draws_from_an_inaccurate_rule_are_discarded(method, monkeypatch):
    def sample_with_rule(build_rule):
        monkeypatch.setattr(density_selection, "build_quadrature_density", build_rule)
        return run_method(method, prepare_problem("heights", simulate_heights(600))).draws

    def build_inaccurate_rule(density, _):
        rows = density.program.latent_structure.subsample_rows(density.rows, 64)
        return QuadratureDensity(density.tracer, rows, full_density=density)

    actual = sample_with_rule(build_inaccurate_rule)
    np.testing.assert_array_equal(actual, sample_with_rule(lambda *_: None))
