"""Every fit has the labels of the first one, however poorly the two match."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import workbench
from workbench.evaluation.method_estimates import summarize_method_fits
from workbench.inference.fit import Fit, Status
from workbench.inference.problem import prepare_problem
from workbench.inference.relabeling import align_draws
from workbench.modeling.isolation import isolate_global_state


def build_parameters(weights, means, variances):
    return {"weights": np.array(weights), "means": np.array(means, float), "variances": np.array(variances, float)}


def permute_parameters(parameters, permutation):
    return {name: values[list(permutation)] for name, values in parameters.items()}


def align_fits(x, first, second):
    """Return the reported parameters of two given fits."""
    problem = prepare_problem("heights", x, components=len(first["weights"]))
    fits = {"em": Fit(Status.NOT_CONVERGED, parameters=first), "em-map": Fit(Status.NOT_CONVERGED, parameters=second)}
    with isolate_global_state():
        return [estimate.parameters for estimate in summarize_method_fits(problem, fits).values()]


def compute_membership(x, parameters):
    log_densities = stats.norm.logpdf(x[:, None], parameters["means"], np.sqrt(parameters["variances"]))
    return softmax(np.log(parameters["weights"]) + log_densities, 1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(
            build_parameters([0.45, 0.1, 0.45], [-0.1, 0, 0.1], [0.3, 1, 9]),
            build_parameters([0.45, 0.1, 0.45], [0.1, 1.5, -0.1], [0.3, 0.2, 9]),
            id="equal-means-and-spare-component",
        ),
        pytest.param(
            build_parameters([0.08, 0.92], [0.1, 0.2], [0.05, 3]),
            build_parameters([0.08, 0.92], [0.3, 0], [9, 2]),
            id="different-small-components",
        ),
    ],
)
def test_reported_labels_minimize_membership_distance(first, second):
    x = np.random.default_rng(0).normal(0, np.repeat([1, 2], 100))
    aligned = align_fits(x, first, second)
    assert (np.diff(aligned[0]["means"]) > 0).all()
    reference, other = (compute_membership(x, parameters) for parameters in aligned)
    distances = [np.abs(reference - other[:, order]).sum() for order in permutations(range(other.shape[1]))]
    assert np.argmin(distances) == 0


SMALL_GROUPS = build_parameters([0.499, 0.001, 0.001, 0.499], [0, 20, 30, 50], [1, 0.01, 0.01, 1])


@pytest.mark.parametrize("permutation", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 3, 0, 1)])
def test_small_components_outside_alignment_rows_are_matched(permutation):
    x = np.random.default_rng(0).normal(*np.repeat([[0, 20, 30, 50], [1, 0.1, 0.1, 1]], [4500, 10, 10, 5480], 1))
    _, aligned = align_fits(x, SMALL_GROUPS, permute_parameters(SMALL_GROUPS, permutation))
    assert aligned["means"].tolist() == [0, 20, 30, 50]


def test_study_matches_components_without_held_out_rows():
    truth = build_parameters([0.498, 0.002, 0.002, 0.498], [0, 20, 30, 50], [1, 0.01, 0.01, 1])
    scenario = workbench.Scenario("small", 4000, {name: values.tolist() for name, values in truth.items()})
    competitors = {"truth": {"fit": lambda data: permute_parameters(truth, (0, 2, 1, 3))}}
    result = workbench.study(
        workbench.Study("heights", [scenario], [], 6, competitors=competitors, held_out=100), workers=1
    )
    assert result.summary.rmse.max() < 1e-9


def test_draws_with_every_labeling_equally_often_are_aligned():
    rng = np.random.default_rng(0)
    problem = prepare_problem("heights", np.random.default_rng(0).normal(np.repeat([0, 5, 10], 40)), components=3)
    draws = [
        permute_parameters(
            build_parameters([0.3, 0.3, 0.4], rng.normal([0, 5, 10], 0.5), rng.uniform(0.3, 3, 3)), permutation
        )
        for permutation in list(permutations(range(3))) * 10
    ]
    with isolate_global_state():
        vectors = np.array([problem.program.unconstrain_parameters(draw) for draw in draws])
        means = align_draws(problem, vectors, None, has_consistent_labels=False)["means"]
    assert np.abs(means - [0, 5, 10]).max() < 2.5
