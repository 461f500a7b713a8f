"""Both forms of the sum over the latent, against a brute-force sum over all joint states."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax

from workbench.modeling.latent_structure import IndependentMixture

STATES = np.array(list(product(range(3), repeat=5)))


@pytest.mark.parametrize("scale", [1, 1000])
def test_posterior_matches_enumeration_of_all_states(scale):
    log_joint, counts = scale * np.random.default_rng(0).normal(size=(3, 5)), np.arange(1.0, 6)
    log_joint[1, 2] = -np.inf
    state_log_joints = log_joint[STATES, range(5)].sum(1)
    expected = np.array([softmax(state_log_joints) @ (component == STATES) for component in range(3)]) * counts
    mixture = IndependentMixture()
    for log_likelihoods, responsibilities in (
        mixture.compute_posterior(log_joint, counts),
        mixture.marginalize_latent(torch.tensor(log_joint), torch.tensor(counts)),
    ):
        assert float(log_likelihoods.sum()) == pytest.approx(logsumexp(state_log_joints), rel=1e-12)
        np.testing.assert_allclose(responsibilities, expected, atol=1e-10)

    hard_posterior = mixture.compute_posterior(log_joint, hard=True)
    assert hard_posterior.log_likelihoods.sum() == pytest.approx(state_log_joints.max())
    np.testing.assert_array_equal(hard_posterior.responsibilities, np.eye(3)[STATES[state_log_joints.argmax()]].T)
