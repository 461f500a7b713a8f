"""The samplers visit every mode in proportion to its mass, or do not report convergence."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import workbench
from benchmarks.accuracy.posterior import MAX_ERROR, build_cases, run_case
from workbench.inference.context import get_context
from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.posterior import mode_table, modes
from workbench.inference.posterior.coverage import check_mode_coverage
from workbench.inference.posterior.laplace import compute_mass_fractions
from workbench.inference.posterior.whitening import WhiteningTransform
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state

PRIOR = {"dof": 3, "scale": 1, "shrinkage": 1e-4}
FOUR_WEIGHTS = {"components": 4, "fix": {"weights": [0.22, 0.24, 0.26, 0.28]}, "prior": PRIOR}
# No permutation of the sites reproduces one of the components, and the prior distinguishes only the first component.
OFFSET_MODEL = """
import pyro, pyro.distributions as dist, torch
COLUMNS = {"x": "number"}
def model(data, components):
    first = pyro.sample("first", dist.Normal(0.0, 60.0))
    offsets = pyro.sample("offsets", dist.Normal(torch.zeros(components - 1), 60.0).to_event(1))
    means = torch.cat([first[None], first + offsets])
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(torch.ones(components)), infer={"enumerate": "parallel"})
        pyro.sample("x", dist.Normal(means[z], 1.0), obs=data["x"])
"""


def build_clusters(cluster_count, size=20):
    """Return identical clusters that are 30 standard deviations apart."""
    return (30 * np.arange(cluster_count)[:, None] + stats.norm.ppf((np.arange(size) + 0.5) / size)).ravel()


def build_ring(cluster_count):
    """Return bivariate rows with exact rotational symmetry."""
    cluster = 25 + np.random.default_rng(0).normal(size=(30, 2)) @ [1, 1j]
    points = np.outer(np.exp(2j * np.pi * np.arange(cluster_count) / cluster_count), cluster).ravel()
    return np.column_stack([points.real, points.imag])


def search_modes(model, data, **options):
    problem = prepare_problem(model, data, **options)
    with isolate_global_state(), np.errstate(all="ignore"):
        return problem, modes.get_modes(get_context(problem))


@pytest.fixture(scope="module")
def ring_search():
    return search_modes("gaussian", build_ring(7), components=5, starts=8)


@pytest.mark.parametrize("name", ["normal-fixed", "poisson-fixed", "coins-free"])
def test_mcmc_matches_exact_sum_over_assignments(name):
    result = run_case(build_cases()[name])
    assert result.status == "converged"
    assert max(result.invariant_error, result.labeled_error or 0) < MAX_ERROR


def test_mode_masses_of_partly_exchangeable_user_model_match_closed_form(tmp_path):
    (path := tmp_path / "offsets.py").write_text(OFFSET_MODEL)
    centers = 30 * np.arange(4)
    expected = softmax(-(centers**2 + np.square(centers[:, None] - centers).sum(1)) / (2 * 60**2))
    result = workbench.compare(path, build_clusters(4), components=4, methods="mcmc")
    assert result["fits"]["mcmc"]["status"] == "converged"
    actual = (np.abs(result.draws("mcmc")["first"].reshape(-1, 1) - centers) < 5).mean(0)
    np.testing.assert_allclose(actual, expected, atol=0.03)


def test_labelings_with_nearly_equal_likelihoods_are_distinct_modes():
    options = {"components": 3, "fix": {"weights": [0.332, 0.333, 0.335]}, "prior": PRIOR}
    found = search_modes("heights", build_clusters(3), **options)[1]
    np.testing.assert_allclose(compute_mass_fractions(found.modes)[:6], np.full(6, 1 / 6), atol=0.01)


def test_search_from_few_starts_finds_every_rotation_of_a_mode(ring_search):
    found = ring_search[1]
    masses = compute_mass_fractions(found.modes)
    assert found.incompleteness is None
    # Two disjoint pairs of adjacent clusters can be merged in 14 ways, which form two orbits.
    np.testing.assert_allclose(masses[:14].reshape(2, 7), masses[[[0], [7]]].repeat(7, 1), rtol=0.02)
    assert masses[:14].sum() > 0.999


def test_domain_contains_every_mode_and_one_labeling_of_any_vector(ring_search):
    problem, (found_modes, domain, *_) = ring_search
    transform = WhiteningTransform(found_modes[:14])
    orders = np.array(list(permutations(range(5))))
    with isolate_global_state():
        vectors = transform.to_vectors(transform.mixture.sample_positions(500, np.random.default_rng(0)))
        assert domain.contains_vectors(vectors).all()
        density = problem.alignment_density
        values = density.compute_site_values(vectors[:4].repeat(len(orders), 0))
        permuted = problem.symmetry.select_components_batch(values, np.tile(orders, (4, 1)))
        relabeled = density.unconstrain_parameters(problem.layout.packing.pack(permuted, (4 * len(orders),)))
        assert domain.contains_vectors(relabeled).reshape(4, -1).sum(1).tolist() == [1] * 4


def test_draws_that_miss_modes_are_not_converged(ring_search):
    found = ring_search[1]
    draws = np.array([[mode.vector for mode in found.modes[:14]]])
    assert check_mode_coverage(Fit(Status.CONVERGED, draws=draws), found).status is Status.CONVERGED
    fit = check_mode_coverage(Fit(Status.CONVERGED, draws=draws[:, :12]), found)
    assert (fit.status, fit.reason_code) == (Status.NOT_CONVERGED, ReasonCode.INCOMPLETE_MODE_COVERAGE)
    assert "2 of the" in fit.reason


@pytest.mark.parametrize(
    ("constant", "value", "expected_reason"),
    [("MAX_MODES", 8, "more than 8 modes"), ("MAX_START_COUNT", 0, "had not saturated")],
)
def test_binding_limit_is_not_converged(monkeypatch, constant, value, expected_reason):
    monkeypatch.setattr(modes, constant, value)
    fit = workbench.compare("heights", build_clusters(4), methods="mcmc", draws=500, **FOUR_WEIGHTS)["fits"]["mcmc"]
    assert fit["status"] == "not-converged"
    assert expected_reason in fit["reason"]


def test_modes_of_row_subsample_are_refined_or_reported(monkeypatch):
    x = build_clusters(4, size=600)
    found = search_modes("heights", x, **FOUR_WEIGHTS)[1]
    assert (len(found.modes), found.incompleteness) == (24, None)
    monkeypatch.setattr(mode_table, "REFINEMENT_COST_BUDGET", 0)
    assert "unchecked on the full data" in search_modes("heights", x, **FOUR_WEIGHTS)[1].incompleteness


def test_pyro_nuts_reports_modes_that_it_cannot_visit():
    options = {"components": 3, "fix": {"weights": [0.3, 0.33, 0.37], "variances": [1, 1, 1]}, "prior": PRIOR}
    fit = workbench.compare("heights", build_clusters(3), methods="pyro-nuts", chains=2, draws=100, **options)
    assert "visited 4 of the 6 modes" in fit["fits"]["pyro-nuts"]["reason"]
