"""`check` and `steps` on programs that use Pyro's constructs. The expected steps are derived in NumPy and SciPy."""

from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy import stats
from support import pyro_programs
from support.pyro_programs import CASES, normal_step, normalize

import workbench
from workbench.density.kernels import Objective
from workbench.derivation.verification.reference import CheckReference
from workbench.derivation.verification.step_comparison import compare_step
from workbench.derivation.verification.updates import FunctionUpdate
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_reference_step_equals_derived_step_and_differs_from_mistake(case):
    problem = prepare_problem(case.program, case.data)
    with isolate_global_state():
        reference = CheckReference(problem, Objective.LIKELIHOOD)
        updates = [FunctionUpdate(partial(case.step, mistake=mistake), problem.model) for mistake in (False, True)]
        comparisons = [compare_step(update, reference, reference.central_parameters) for update in updates]
    assert [comparison.has_failed for comparison in comparisons] == [False, True]


@pytest.mark.parametrize("name", ["pareto", "no_latent"])
def test_verdicts_on_synthetic_data(name):
    program, step, _ = CASES[name]
    verdicts = [workbench.check(program, update=partial(step, mistake=mistake)).verdict for mistake in (False, True)]
    assert verdicts == ["exact", "wrong"]


def observe_mean(x, handler):
    mean = pyro.sample("mean", dist.Normal(0.0, 10.0))
    with pyro.plate("rows", len(x)), handler:
        pyro.sample("obs", dist.Normal(mean, 3.0), obs=x)


@pytest.mark.parametrize(
    ("program", "step"),
    [
        (lambda x: observe_mean(x, poutine.mask(mask=x != -999)), lambda x: {"mean": x[x != -999].mean()}),
        (lambda x, m: observe_mean(x, poutine.mask(mask=m.bool())), lambda x, m: {"mean": x[m != 0].mean()}),
        (lambda x, w: observe_mean(x, poutine.scale(scale=w)), lambda x, w: {"mean": np.average(x, weights=w)}),
    ],
    ids=["missing code", "mask column", "scale column"],
)
def test_synthetic_data_exposes_ignored_row_weights(program, step):
    assert workbench.check(program, update=step).verdict == "exact"
    assert workbench.check(program, update=lambda x: {"mean": x.mean()}).verdict == "wrong"


def test_formula_factor_is_checked_on_the_values_that_the_step_accepts():
    def program(x):
        rate = pyro.sample("rate", dist.Gamma(1.0, 0.1))
        with pyro.plate("rows", len(x)):
            pyro.factor("obs", x * rate.log() - rate - torch.lgamma(x + 1))

    def step(rate, x, offset=0.0):
        return normalize(stats.poisson.pmf(x[:, None], x.mean()))[:, 0] @ x / len(x) + offset

    result = workbench.check(program, update=step)
    assert result.verdict == "exact"
    assert "tried on counts only" in result["notes"][-1]
    assert workbench.check(program, update=partial(step, offset=0.1)).verdict == "wrong"


def test_steps_of_masked_program_are_those_of_the_unmasked_rows():
    x = CASES["masked"].data["x"]
    start = {"weights": np.array([0.5, 0.5]), "means": np.array([0.0, 2.0]), "sds": np.ones(2)}
    estimate = workbench.steps(pyro_programs.masked, x, init=start, max_iter=1)["steps"][1]["estimate"]
    expected = normal_step(x=x[x > pyro_programs.CUTOFF], **start)
    np.testing.assert_allclose([estimate[name] for name in start], expected, rtol=1e-6)
