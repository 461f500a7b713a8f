"""The convergence diagnostics agree with ArviZ's defaults."""

import numpy as np
import pytest

from workbench.numerics.arviz_adapter import import_arviz
from workbench.numerics.convergence import compute_ess_and_r_hat, compute_tail_ess


@pytest.mark.parametrize("draw_count", [200, 201])
def test_ess_and_r_hat_match_arviz_with_ties_and_unequal_variances(draw_count):
    arviz = import_arviz()
    draws = np.random.default_rng(0).normal(size=(4, draw_count, 4))
    draws[..., 0] = draws[..., 0].cumsum(1)
    draws[..., 1] = draws[..., 1].round()
    draws[0, :, 2] *= 3
    draws[..., 3] = 7
    ess, r_hat = compute_ess_and_r_hat(draws)
    np.testing.assert_allclose(ess[:3], [arviz.ess(draws[..., index], method="bulk") for index in range(3)], rtol=1e-9)
    np.testing.assert_allclose(r_hat[:3], [arviz.rhat(draws[..., index]) for index in range(3)], rtol=1e-9)
    tail_ess = compute_tail_ess(draws)
    expected_tail_ess = [arviz.ess(draws[..., index], method="tail", prob=(0.05, 0.95)) for index in range(3)]
    np.testing.assert_allclose(tail_ess[:3], expected_tail_ess, rtol=1e-9)
    assert np.isnan([ess[3], r_hat[3], tail_ess[3]]).all()
