"""An objective that is rounding error is never an estimate, and never changes the status of one."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
from scipy import stats

import workbench


def student_t(x):
    dof = pyro.sample("dof", dist.Gamma(2.0, 0.1))
    location, scale = pyro.sample("location", dist.Normal(0.0, 10.0)), pyro.sample("scale", dist.LogNormal(0.0, 2.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("x", dist.StudentT(dof, location, scale), obs=x)


@pytest.mark.parametrize(("dof", "status"), [(5e13, "degenerate"), (5, "converged")])
def test_huge_degrees_of_freedom_are_not_an_estimate(dof, status):
    x = np.random.default_rng(0).standard_t(4, 200)
    init = {"dof": dof, "location": 0, "scale": 1.3}
    fit = workbench.compare(student_t, x, methods="mle", init=init)["fits"]["mle"]
    assert fit["status"] == status
    if status == "converged":
        assert fit["log_likelihood"] == pytest.approx(stats.t.logpdf(x, *stats.t.fit(x)).sum(), abs=1e-4)
    else:
        assert "rounding error" in fit["reason"]
