"""The project's own priors, compared with SciPy and with autograd's Jacobians."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import biject_to

from workbench.distributions import InverseWishart, ItemDirichlet
from workbench.modeling.isolation import isolate_global_state

SCALE = np.array([[4, 1, -0.5], [1, 2, 0.3], [-0.5, 0.3, 1]])
LEVELS = (2, 4, 3)


@pytest.fixture(autouse=True)
def use_float64():
    with isolate_global_state():
        yield


def test_inverse_wishart_matches_scipy():
    actual, expected = InverseWishart(torch.tensor(9.0), torch.tensor(SCALE)), stats.invwishart(9, SCALE)
    draws = actual.sample((20_000,))
    np.testing.assert_allclose(actual.log_prob(draws[:20]), expected.logpdf(draws[:20].permute(1, 2, 0)), rtol=1e-10)
    np.testing.assert_allclose(draws.mean(0), expected.mean(), atol=0.02)
    assert stats.kstest(draws[:, 2, 2], stats.invgamma(3.5, scale=0.5).cdf).pvalue > 0.001


def test_item_dirichlet_matches_product_of_scipy_dirichlets():
    prior = ItemDirichlet(torch.tensor(2.5), LEVELS)
    draws = prior.sample((5000,))
    expected = sum(
        stats.dirichlet([2.5] * count).logpdf(draws[:9, item, :count].T) for item, count in enumerate(LEVELS)
    )
    np.testing.assert_allclose(prior.log_prob(draws[:9]), expected, rtol=1e-10)
    assert stats.kstest(draws[:, 2, 0], stats.beta(2.5, 5).cdf).pvalue > 0.001
    assert prior.support.check(draws).all()


@pytest.mark.parametrize(
    ("create_prior", "free_indices"),
    [
        (lambda: InverseWishart(torch.tensor(9.0), torch.tensor(SCALE)), np.tril_indices(3)),
        (lambda: ItemDirichlet(torch.tensor(2.5), LEVELS), ([0, 1, 1, 1, 2, 2], [1, 1, 2, 3, 1, 2])),
    ],
)
def test_bijection_round_trips_and_matches_autograd_jacobian(create_prior, free_indices):
    transform, vector = biject_to(create_prior().support), torch.randn(6)
    jacobian = torch.autograd.functional.jacobian(lambda x: transform(x)[free_indices], vector)
    torch.testing.assert_close(transform.inv(transform(vector)), vector)
    torch.testing.assert_close(transform.log_abs_det_jacobian(vector, transform(vector)), jacobian.slogdet().logabsdet)
