"""The rank test on both sides of known boundaries."""

import numpy as np
import pytest

from workbench.evaluation.identifiability import count_identified_parameters
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state

# Only the product of a component's exposure and intensity is identifiable.
PRODUCT_RATE_SOURCE = """\
import pyro
import pyro.distributions as dist
import torch

COLUMNS = {"x": "count"}

def model(data, components):
    weights = pyro.sample("weights", dist.Dirichlet(torch.full((components,), 2.0)))
    with pyro.plate("components", components):
        rates = pyro.sample("exposures", dist.Gamma(2.0, 1.0)) * pyro.sample("intensities", dist.Gamma(2.0, 1.0))
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Poisson(rates[z]), obs=data["x"])
"""


def compute_rank(model, data, component_count, **options):
    problem = prepare_problem(model, data, components=component_count, **options)
    with isolate_global_state():
        return count_identified_parameters(problem)


@pytest.mark.parametrize(
    ("component_count", "trial_count"), [(8, 14), (8, 15), (12, 22), (12, 23), (20, 38), (20, 39), (20, 60)]
)
def test_binomial_rank_follows_teicher_bound(component_count, trial_count):
    heads = np.random.default_rng(0).integers(trial_count + 1, size=100)
    expected = min(trial_count, 2 * component_count - 1)
    assert compute_rank("coins", heads, component_count, trials=trial_count) == expected


@pytest.mark.parametrize("max_trial_count", [22, 23])
def test_longest_round_determines_binomial_rank(max_trial_count):
    rng = np.random.default_rng(0)
    trials = np.r_[max_trial_count, rng.integers(1, 12, 300)]
    assert compute_rank("coins", {"heads": rng.binomial(trials, 0.4), "trials": trials}, 12) == max_trial_count


@pytest.mark.parametrize(("mean", "component_count"), [(0.05, 3), (0.5, 10), (3, 20), (1e10, 20)])
def test_poisson_mixture_is_identifiable(mean, component_count):
    counts = np.random.default_rng(0).poisson(mean, 300)
    assert compute_rank("poisson", counts, component_count) == 2 * component_count - 1


@pytest.mark.parametrize("component_count", [2, 12])
def test_redundant_parameters_of_model_file_are_not_counted(component_count, tmp_path):
    (path := tmp_path / "product.py").write_text(PRODUCT_RATE_SOURCE)
    assert compute_rank(path, np.random.default_rng(0).poisson(3, 100), component_count) == 2 * component_count - 1


@pytest.mark.parametrize(
    ("level_counts", "component_count", "expected"),
    [
        ((2,) * 3, 2, 7),
        ((2,) * 4, 3, 13),  # Goodman (1974): 14 parameters and 15 degrees of freedom
        ((2,) * 5, 5, 29),
        ((2,) * 5, 6, 31),  # 35 parameters, but 2⁵ − 1 degrees of freedom
        ((2,) * 7, 16, 127),
        ((3,) * 3, 4, 25),  # Strassen's hypersurface in 26 dimensions
        ((10, 10), 5, 74),  # matrices of rank 5 that sum to 1: 5 (10 + 10 − 5) − 1
    ],
)
def test_latent_class_rank_matches_known_dimension(level_counts, component_count, expected):
    answers = np.random.default_rng(0).integers(0, level_counts, (300, len(level_counts)))
    assert compute_rank("latent-class", answers, component_count) == expected


def test_twenty_normals_with_equal_variance_are_identifiable():
    assert compute_rank("heights", np.random.default_rng(0).normal(size=200), 20, equal_variance=True) == 40
