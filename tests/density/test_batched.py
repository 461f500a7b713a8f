"""The batched density against the eager program: on one data set, on several, and after a fallback."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.model_cases import parametrize_families

from workbench.density.batched import MAX_SIZE_FOR_DIRECT_HESSIAN, ApproximationLevel, BatchedDensity
from workbench.density.kernels import Objective
from workbench.density.verification import run_with_verified_density, select_verified_density
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.program import to_tensors


@pytest.fixture(autouse=True)
def _isolate_global_state():
    with isolate_global_state():
        yield


def build_eager_objective(problem, objective):
    def compute_objective(vector):
        terms = problem.program.compute_terms(vector, to_tensors(problem.rows.columns))
        log_likelihood = terms.log_joint.logsumexp(0) @ torch.tensor(problem.rows.counts)
        return log_likelihood + terms.log_prior * (objective is Objective.MAP)

    return compute_objective


def stack_problems(problems):
    programs, datasets = [problem.program for problem in problems], [problem.rows for problem in problems]
    return BatchedDensity.from_datasets(problems[0].tracer, programs, datasets)


@parametrize_families
def test_each_dataset_of_a_batch_matches_its_own_eager_program(model_case):
    """The data sets differ in length and, where the prior is scaled to the data, in their priors."""
    tables = [model_case.create_table(row_count, seed) for seed, row_count in enumerate((60, 45, 90))]
    problems, rng = [model_case.create_problem(table) for table in tables], np.random.default_rng(0)
    density, layout = stack_problems(problems), problems[0].layout
    parameters = [
        [{site.name: site.sample_perturbed_value(rng, 0.3) for site in problem.layout.free_sites} for _ in range(2)]
        for problem in problems
    ]
    packed = np.array([[layout.packing.pack(draw) for draw in draws] for draws in parameters])
    vectors = density.unconstrain_parameters(packed)
    values, gradients = density.compute_gradient(vectors, Objective.MAP)
    log_likelihoods = density.compute_log_likelihoods(packed, packed=True)
    log_priors = density.compute_log_prior(packed[::-1, 1], np.array([2, 1, 0]))[::-1]
    for index, problem in enumerate(problems):
        program, draw = problem.program, parameters[index][1]
        vector = torch.tensor(program.unconstrain_parameters(draw), requires_grad=True)
        expected = build_eager_objective(problem, Objective.MAP)(vector)
        assert values[index, 1] == pytest.approx(expected.item(), rel=1e-10)
        np.testing.assert_allclose(gradients[index, 1], torch.autograd.grad(expected, vector)[0], 1e-7, 1e-8)
        assert log_priors[index] == pytest.approx(program.compute_log_prior(draw), rel=1e-10)
        expected_rows = program.compute_log_likelihoods(draw, problem.rows)
        np.testing.assert_allclose(log_likelihoods[index, 1, : len(problem.rows)], expected_rows, 1e-10)
    assert density.tracer.failure_reason is None


def test_batch_of_long_datasets_is_summed_over_blocks_of_rows():
    rng = np.random.default_rng(0)
    problems = [prepare_problem("heights", rng.normal(size=row_count)) for row_count in (40_001, 300, 20_000)]
    vectors = rng.normal(0, 0.3, (3, 7, 5))
    values = stack_problems(problems).compute_objective(vectors, Objective.MAP)
    expected = [
        build_eager_objective(p, Objective.MAP)(torch.tensor(v[-1])) for p, v in zip(problems, vectors, strict=True)
    ]
    np.testing.assert_allclose(values[:, -1], expected, 1e-11)


@pytest.mark.parametrize("dataset_count", [1, 3])
def test_information_at_a_probability_of_exactly_one_half(dataset_count):
    """The information of n Bernoulli trials in the logit is n p (1 − p)."""
    problems = [prepare_problem("coins", [1, 3], trials=4, components=1) for _ in range(dataset_count)]
    vectors, bases = np.zeros((dataset_count, 1)), np.ones((dataset_count, 1, 1))
    np.testing.assert_allclose(stack_problems(problems).compute_information(vectors, Objective.LIKELIHOOD, bases), 2)


@pytest.fixture
def gaussian_problem():
    return prepare_problem("gaussian", np.random.default_rng(0).normal(size=(700, 2)).round(1), components=3)


@pytest.mark.parametrize("objective", [Objective.LIKELIHOOD, Objective.MAP])
def test_louis_identity_matches_the_autograd_hessian(gaussian_problem, objective):
    rng, size = np.random.default_rng(1), gaussian_problem.layout.size
    vectors, basis = rng.normal(0, 0.4, (33, size)), rng.normal(size=(size, size))
    density = gaussian_problem.create_density().to_low_rank(vectors[1:])
    assert density.decomposition is not None
    assert size > MAX_SIZE_FOR_DIRECT_HESSIAN
    hessian = torch.autograd.functional.hessian(
        build_eager_objective(gaussian_problem, objective), torch.tensor(vectors[0])
    )
    expected = -basis.T @ hessian.numpy() @ basis
    actual = density.compute_information(vectors[0], objective, basis)
    np.testing.assert_allclose(actual, expected, atol=1e-6 * np.abs(expected).max())


def test_inaccurate_decomposition_falls_back_to_the_traced_density(gaussian_problem):
    vectors = np.random.default_rng(1).normal(0, 0.4, (33, gaussian_problem.layout.size))
    density = gaussian_problem.create_density().to_low_rank(vectors)
    assert select_verified_density(density, vectors) is density

    decomposition = density.decomposition._replace(coefficients=density.decomposition.coefficients * (1 + 1e-6))
    levels = []

    def run(candidate):
        levels.append(candidate.approximation_level)
        return candidate.compute_objective(vectors[0], Objective.MAP), vectors[0]

    value = run_with_verified_density(replace(density, decomposition=decomposition), run)
    assert levels == [ApproximationLevel.LOW_RANK, ApproximationLevel.TRACED]
    expected = build_eager_objective(gaussian_problem, Objective.MAP)(torch.tensor(vectors[0]))
    assert value == pytest.approx(expected.item(), rel=1e-11)


def test_stale_trace_falls_back_to_the_eager_program(tmp_path):
    """A tape freezes Python state, such as this module-level scale."""
    path = tmp_path / "scaled.py"
    path.write_text(
        "import pyro, torch, pyro.distributions as dist\n"
        "SCALE = 1.0\n"
        "def model(data, components):\n"
        "    means = pyro.sample('means', dist.Normal(0.0, 5.0).expand([components]).to_event(1))\n"
        "    with pyro.plate('rows', len(data['x'])):\n"
        "        z = pyro.sample('z', dist.Categorical(torch.ones(components)))\n"
        "        pyro.sample('x', dist.Normal(means[z], SCALE), obs=data['x'])\n"
    )
    problems = [prepare_problem(path, np.arange(9.0))] * 2
    density, vectors = stack_problems(problems), np.array([[1.0, 6.0], [2.0, 7.0]])
    assert select_verified_density(density, vectors) is density
    problems[0].model.module.SCALE = 2.0
    verified = select_verified_density(density, vectors)
    assert verified.approximation_level is ApproximationLevel.EAGER
    expected = problems[1].program.compute_log_likelihood({"means": vectors[1]}, problems[1].rows)
    assert verified.compute_objective(vectors, Objective.LIKELIHOOD)[1] == pytest.approx(expected, rel=1e-12)
