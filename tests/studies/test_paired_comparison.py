"""Paired tests and rankings, on synthetic replicates."""

import numpy as np
import pytest

from workbench.results.study import CellKey, MeasureName
from workbench.studies.paired_comparison import rank_methods, run_paired_test
from workbench.studies.performance import compute_mean, compute_root_mean_square, compute_standard_deviation


def find_best_methods(criterion, **values):
    return rank_methods(CellKey("a", 10, None), MeasureName(criterion), values).best_methods


@pytest.mark.parametrize("estimator", [compute_mean, compute_standard_deviation, compute_root_mean_square])
def test_paired_mcse_matches_sd_over_repeated_studies_with_heavy_tails(estimator):
    rng = np.random.default_rng(1)
    first = rng.laplace(size=(600, 400))
    second = 1.2 * first + rng.normal(0.1, 0.5, first.shape)
    second[:, ::9] = np.nan
    tests = [run_paired_test(estimator, *pair, 1) for pair in zip(first, second, strict=True)]
    assert tests[0].pair_count == 355
    expected = np.std([test.difference for test in tests])
    assert np.mean([test.difference_mcse for test in tests]) == pytest.approx(expected, rel=0.1)


def test_equal_methods_usually_tie():
    rng = np.random.default_rng(2)
    rankings = [find_best_methods("accuracy", **{name: rng.normal(size=40) for name in "abcd"}) for _ in range(400)]
    assert 0.93 < np.mean([len(best_methods) == 4 for best_methods in rankings]) < 1


def test_pairing_detects_small_gain_but_not_tolerance_difference():
    baseline, noise = np.random.default_rng(3).normal(size=(2, 200))
    improved = baseline + 0.05
    assert set(find_best_methods("accuracy", a=baseline, b=improved + 0.01 * noise, c=improved)) == {"b", "c"}
    assert len(find_best_methods("held_out_loss", a=baseline, b=baseline + 1e-7)) == 2
    assert find_best_methods("held_out_loss", a=baseline, b=np.where(noise > 1, np.inf, baseline)) == ["a"]


def test_nominal_coverage_ranks_first():
    uniforms = np.random.default_rng(4).random(4000)
    coverages = {name: 1.0 * (uniforms < level) for name, level in {"wide": 1, "nominal": 0.95, "narrow": 0.8}.items()}
    assert find_best_methods("coverage", **coverages) == ["nominal"]


def test_durations_differ_only_by_large_ratio():
    seconds = np.array([1.0, 1.4, 0.8, 1.1]).repeat(50)
    assert len(find_best_methods("seconds", a=seconds, b=1.3 * seconds)) == 2
    assert find_best_methods("seconds", a=seconds, b=3 * seconds) == ["a"]


def rank_losses(**losses):
    return rank_methods(CellKey("a", 10, None), MeasureName.HELD_OUT_LOSS, losses)


def mask_first_values(values, failure_count):
    return np.where(np.arange(len(values)) < failure_count, np.nan, values)


@pytest.mark.parametrize(
    ("failure_count", "gain", "expected_leaders", "expected_failing"),
    [
        (130, 1, ["reliable"], ["failing"]),
        (200, 1, ["reliable"], ["failing"]),
        (12, 1, ["failing"], []),
        (12, 0, ["reliable"], ["failing"]),
        (1, 0, ["failing", "reliable"], []),
    ],
)
def test_failures_count_against_method(failure_count, gain, expected_leaders, expected_failing):
    losses = np.random.default_rng(5).normal(size=200)
    ranking = rank_losses(reliable=losses, failing=mask_first_values(losses - gain, failure_count))
    assert (sorted(ranking.best_methods), ranking.failing_methods) == (expected_leaders, expected_failing)


@pytest.mark.parametrize(("replicate_count", "failure_count"), [(8, 3), (4, 0)])
def test_too_few_shared_replicates_give_neither_winner_nor_tie(replicate_count, failure_count):
    losses = np.random.default_rng(6).normal(size=replicate_count)
    assert rank_losses(a=losses, b=mask_first_values(losses - 1, failure_count)).verdict == "undecided"


def test_cycle_of_significant_differences_has_no_leader():
    losses = {name: np.roll(np.tile([0, 1, np.nan], 30), shift) for shift, name in enumerate("abc")}
    ranking = rank_losses(**losses)
    assert (ranking.verdict, ranking.best_methods) == ("cycle", [])
