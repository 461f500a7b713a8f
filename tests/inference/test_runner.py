import pytest
from support.model_cases import ModelCase, assert_parameters_close

from workbench.inference.fit import ReasonCode, Status
from workbench.inference.methods import em
from workbench.inference.runner import fit_problems, run_method


@pytest.fixture(scope="module")
def problems():
    """Problems with unequal row counts and data-dependent priors."""
    case = ModelCase("heights")
    return [case.create_problem(case.create_table(50 + 5 * seed, seed), starts=4) for seed in range(3)]


@pytest.mark.parametrize("method", ["em", "em-map"])
def test_batched_fits_equal_single_fits(problems, method):
    for problem, fit in zip(problems, fit_problems(problems, method), strict=True):
        assert fit.objective_trace == ()  # a fit that was retried singly has a trace
        expected_parameters = run_method(method, problem).parameters
        assert_parameters_close(*({k: sorted(v) for k, v in p.items()} for p in (fit.parameters, expected_parameters)))


def test_error_in_batch_fails_only_its_problem(problems, monkeypatch):
    fit_batch = em.fit_problems
    monkeypatch.setattr(em, "fit_problems", lambda batch, *args: 1 / 0 if problems[1] in batch else fit_batch(batch))
    assert [(fit.status, fit.reason_code) for fit in fit_problems(problems, "em")] == [
        (Status.CONVERGED, None),
        (Status.FAILED, ReasonCode.INTERNAL_ERROR),
        (Status.CONVERGED, None),
    ]
