"""Standard errors and point types, for one problem and for a batch."""

import numpy as np
import pytest
from support.model_cases import assert_parameters_close, parametrize_families

from workbench.density.batched import ApproximationLevel, BatchedDensity
from workbench.density.kernels import Objective
from workbench.evaluation.standard_errors import MAX_OPTIMALITY_GAP, PointType, compute_standard_errors
from workbench.inference.problem import prepare_problem
from workbench.inference.runner import run_method
from workbench.modeling.isolation import isolate_global_state


def compute_curvatures(problems, parameters, objective=Objective.LIKELIHOOD, component_orders=None):
    packed = np.stack([problems[0].layout.packing.pack(values) for values in parameters])
    with isolate_global_state():
        return compute_standard_errors(problems, packed, objective, component_orders)


@parametrize_families
def test_batch_matches_single_problems(model_case):
    tables = [model_case.create_table(row_count, seed=row_count) for row_count in (60, 75)]
    problems = [model_case.create_problem(table, starts=4) for table in tables]
    modes = [run_method("em-map", problem).parameters for problem in problems]
    for problem, mode, actual in zip(problems, modes, compute_curvatures(problems, modes, Objective.MAP), strict=True):
        (expected,) = compute_curvatures([problem], [mode], Objective.MAP)
        assert actual.point_type is expected.point_type is PointType.REGULAR
        assert_parameters_close(actual.std_error, expected.std_error, 1e-6)
        assert_parameters_close(actual.interval, expected.interval, 1e-6)
        assert actual.objective_value == pytest.approx(expected.objective_value)


def test_batch_has_binomial_standard_error_at_probability_one_half():
    problems = [prepare_problem("coins", heads, trials=4, components=1) for heads in ([1, 3], [1, 1], [2, 2])]
    probabilities = np.array([0.5, 0.25, 0.5])
    curvatures = compute_curvatures(problems, [{"weights": [1.0], "probs": [p]} for p in probabilities])
    assert [curvature.point_type for curvature in curvatures] == [PointType.REGULAR] * 3
    errors = [curvature.std_error["probs"].item() for curvature in curvatures]
    assert errors == pytest.approx(np.sqrt(probabilities * (1 - probabilities) / 8), rel=1e-4)


def test_each_point_of_a_batch_has_its_own_type():
    separated, with_zeros = [1, 2, 8, 9], [0, 0, 8, 9]
    cases = [
        (separated, [0.150009, 0.849991], PointType.REGULAR),
        (separated, [0.5, 0.5], PointType.SADDLE),
        (separated, [0.0, 0.85], PointType.BOUNDARY),
        (with_zeros, [0.0, 0.85], PointType.SINGULAR),
        (separated, [0.17, 0.85], PointType.REGULAR),
    ]
    problems = [prepare_problem("coins", heads, trials=10) for heads, _, _ in cases]
    curvatures = compute_curvatures(problems, [{"weights": [0.5, 0.5], "probs": probs} for _, probs, _ in cases])
    for curvature, (_, _, expected_type) in zip(curvatures, cases, strict=True):
        assert curvature.point_type is expected_type
        assert (curvature.std_error is not None) == (expected_type is PointType.REGULAR)
    assert curvatures[0].optimality_gap < MAX_OPTIMALITY_GAP < curvatures[-1].optimality_gap


def test_component_orders_permute_errors_of_free_and_derived_sites():
    problem = prepare_problem("heights", np.random.default_rng(0).normal(np.repeat([0, 8], [60, 30])))
    parameters = run_method("em", problem).parameters
    orders = np.array([[0, 1], [1, 0]])
    original, permuted = compute_curvatures([problem] * 2, [parameters] * 2, component_orders=orders)
    assert "sds" in original.std_error
    assert_parameters_close(permuted.std_error, {name: e[::-1] for name, e in original.std_error.items()}, 1e-9)
    assert_parameters_close(permuted.interval, {name: i[::-1] for name, i in original.interval.items()}, 1e-9)


@pytest.mark.parametrize("problem_count", [1, 2])
def test_inaccurate_traced_density_is_replaced_by_eager_program(problem_count, monkeypatch):
    compute_information = BatchedDensity.compute_information

    def is_eager(density, *arguments, **keywords):
        return density.approximation_level is ApproximationLevel.EAGER

    def compute_biased_information(density, *arguments):
        return compute_information(density, *arguments) * (1 if is_eager(density) else 1.2)

    monkeypatch.setattr(BatchedDensity, "is_accurate_at", is_eager)
    monkeypatch.setattr(BatchedDensity, "compute_information", compute_biased_information)
    problems = [prepare_problem("poisson", [3, 4, 5, 4], components=1)] * problem_count
    for curvature in compute_curvatures(problems, [{"weights": [1.0], "rates": [4.0]}] * problem_count):
        assert curvature.std_error["rates"] == pytest.approx([1], rel=1e-4)
