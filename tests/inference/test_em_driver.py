import numpy as np
import pytest

from workbench.inference.em.driver import Acceleration, Tolerance, find_objective_decrease, iterate_update, run_em

FIXED_POINTS = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
CONVERGENCE_RATES = np.array([[0.1, 0.2], [0.5, 0.99], [0.9, 0.3]])


def apply_contraction(vectors, run_indices):
    """Move each run toward its own fixed point at its own rate."""
    errors = vectors - FIXED_POINTS[run_indices]
    return -np.square(errors).sum(1), FIXED_POINTS[run_indices] + CONVERGENCE_RATES[run_indices] * errors


@pytest.mark.parametrize("acceleration", Acceleration)
def test_runs_that_end_at_different_iterations_keep_their_order(acceleration):
    with np.errstate(all="ignore"):
        results = run_em(apply_contraction, np.zeros((3, 2)), acceleration, record_trace=True)
    assert len({result.iteration_count for result in results}) > 1
    for result, fixed_point in zip(results, FIXED_POINTS, strict=True):
        assert result.is_converged
        assert result.vector == pytest.approx(fixed_point, abs=1e-4)
        assert result.objective_trace[-1] == (result.iteration_count, result.objective_value)


@pytest.mark.parametrize("max_iterations", [0, 3])
def test_plain_iteration_stops_at_max_iterations(max_iterations):
    results = run_em(apply_contraction, np.zeros((3, 2)), Acceleration.NONE, max_iterations=max_iterations)
    assert [(result.iteration_count, result.is_converged) for result in results] == [(max_iterations, False)] * 3
    expected_vectors = FIXED_POINTS * (1 - CONVERGENCE_RATES**max_iterations)
    np.testing.assert_allclose([result.vector for result in results], expected_vectors)


def test_iterate_update_ends_after_none():
    steps = iterate_update(lambda parameters: {"x": 1} if parameters["x"] == 0 else None, {"x": 0}, 5)
    assert list(steps) == [({"x": 0}, {"x": 1}), ({"x": 1}, None)]


@pytest.mark.parametrize(
    ("values", "expected_index"),
    [
        ([], None),
        ([-np.inf, 0, -0.1], None),
        ([0, 1, 0.5], 2),
        ([1000, 999], None),
        ([0, np.nan], 1),
        ([0, -np.inf], 1),
    ],
)
def test_find_objective_decrease_applies_both_tolerances(values, expected_index):
    assert find_objective_decrease(values, Tolerance(absolute=0.2, relative=1e-3)) == expected_index
