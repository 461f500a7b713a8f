"""The bootstrap likelihood-ratio test against a known component count and an enumerated null distribution."""

import numpy as np
import pytest
from scipy import stats

import workbench


def test_sequential_tests_stop_at_true_component_count():
    observations = np.random.default_rng(1).poisson(np.repeat([2, 9], 20))
    selection = workbench.select("poisson", observations, components="1-4", criteria="lrt", replicates=19, starts=4)
    assert [(test["null"], test["rejected"]) for test in selection["tests"]] == [(1, True), (2, False)]
    assert selection["tests"][0]["p_value"] == 1 / 20
    assert selection.best["lrt"] == 2
    assert selection.figures().keys() == {"criteria", "tests"}


def compute_exact_statistic(frequencies):
    """With two trials per row, two coins fit an overdispersed table exactly and do not improve on any other table."""
    expected = 30 * stats.binom.pmf([0, 1, 2], 2, frequencies @ [0, 0.5, 1] / 30)
    return 2 * 30 * stats.entropy(frequencies, expected) if frequencies[1] < expected[1] else 0


def test_p_value_matches_enumeration():
    frequencies = np.array([10, 12, 8])
    tables = np.array([(zeros, ones, 30 - zeros - ones) for zeros in range(31) for ones in range(31 - zeros)])
    probabilities = stats.multinomial.pmf(tables, 30, stats.binom.pmf([0, 1, 2], 2, 28 / 60))
    statistics = np.array([compute_exact_statistic(table) for table in tables])
    p_value = probabilities @ (statistics >= compute_exact_statistic(frequencies) - 1e-9)

    data = {"heads": np.repeat([0, 1, 2], frequencies)}
    selection = workbench.select("coins", data, trials=2, components="1-2", criteria="lrt", replicates=299, starts=2)
    [test] = selection["tests"]
    assert test["statistic"] == pytest.approx(compute_exact_statistic(frequencies), abs=1e-5)
    assert test["failed"] == 0
    assert test["p_value"] == pytest.approx(p_value, abs=3 * np.sqrt(p_value * (1 - p_value) / 299))
    assert np.abs(np.subtract.outer(test["statistics"], statistics)).min(1).max() < 1e-4
