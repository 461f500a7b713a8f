"""The predictive criteria against closed forms, which exist for one Poisson component with its Gamma prior."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import workbench
from workbench.data.rows import Rows
from workbench.results.selection import Score
from workbench.selection.cross_validation import PredictiveDensity, compare_densities, split_into_folds
from workbench.selection.decision import apply_criteria

OBSERVATIONS = np.random.default_rng(1).poisson(np.repeat([2, 9], 20))
LEAVE_ONE_OUT_SUMS = OBSERVATIONS.sum() - OBSERVATIONS


def test_single_observation_folds_match_closed_form():
    row = workbench.select("poisson", OBSERVATIONS, components=1, criteria="held-out", folds=40)["table"][0]
    # The prior is also scaled to the training rows alone.
    terms = stats.poisson.logpmf(OBSERVATIONS, (LEAVE_ONE_OUT_SUMS + 1) / (39 + 39 / LEAVE_ONE_OUT_SUMS))
    assert row["held_out"] == pytest.approx(terms.sum())
    assert row["held_out_se"] == pytest.approx(terms.std() * np.sqrt(40))


def test_psis_loo_matches_exact_leave_one_out():
    prior = {"shape": 2, "rate": 0.5}
    selection = workbench.select("poisson", OBSERVATIONS, components="1-2", criteria="loo", prior=prior)
    one_component, two_components = selection["table"]
    terms = stats.nbinom.logpmf(OBSERVATIONS, 2 + LEAVE_ONE_OUT_SUMS, 39.5 / 40.5)
    assert one_component["loo"] == pytest.approx(terms.sum(), abs=0.4)
    assert one_component["loo_se"] == pytest.approx(terms.std() * np.sqrt(40), rel=0.03)
    assert one_component["loo_gap"] == pytest.approx(one_component["loo"] - two_components["loo"])
    assert selection.best["loo"] == 2
    assert selection["close"]["loo"] == [2]


def test_gap_standard_error_uses_paired_differences():
    counts = np.array([3.0, 1.0])
    densities = [PredictiveDensity(counts @ terms, terms, counts) for terms in np.array([[-1, -9], [-1.5, -9.25]])]
    _, lower_score, missing_score = compare_densities([*densities, PredictiveDensity(warning="no fit")])
    assert lower_score.gap == -1.75
    assert lower_score.gap_std_error == pytest.approx(np.std([0.5, 0.5, 0.5, 0.25]) * 2)
    assert missing_score == Score(warning="no fit")


@pytest.mark.parametrize("scale", [1, 10**9])
def test_every_observation_is_held_out_once(scale):
    counts = scale * np.array([1.0, 50, 7, 2])
    folds = split_into_folds(Rows({"x": np.arange(4.0)}, counts), 6, np.random.default_rng(0))
    assert (sum(np.bincount(fold.row_indices, fold.counts, 4) for fold in folds) == counts).all()
    assert [fold.counts.sum() for fold in folds] == pytest.approx([10 * scale] * 6, rel=1e-3)


def test_category_observed_once_has_finite_held_out_density():
    responses = {"a": ["y", "n"] * 10 + ["rare"], "b": ["y", "n", "n"] * 7, "c": ["y"] * 10 + ["n"] * 11}
    table = workbench.select("latent-class", responses, components="1-2", criteria="held-out", folds=3)["table"]
    assert all(-100 < row["held_out"] < row["log_likelihood"] for row in table)


def test_predictive_criterion_selects_fewest_components_within_one_standard_error():
    def create_candidate(component_count, gap, gap_std_error):
        score = Score(value=gap - 50, gap=gap, gap_std_error=gap_std_error)
        return SimpleNamespace(component_count=component_count, get_score={"loo": score}.get)

    candidates = [create_candidate(*row) for row in [(1, -9, 2), (2, -1.5, 1), (3, -0.1, 0.3), (4, 0, 0)]]
    decision = apply_criteria(candidates, [], ["loo"])
    assert decision.selected_counts == {"loo": 3}
    assert decision.plausible_counts == {"loo": [2, 3, 4]}
