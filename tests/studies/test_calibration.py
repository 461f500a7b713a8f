"""Simulation-based calibration accepts exact samplers and rejects deliberately broken ones."""

import numpy as np
import pytest
from support.study_designs import build_design, find_row

import workbench
from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.results.study import CellKey
from workbench.studies.calibration import assess_calibration


def assess_ranks(ranks, replicate_count):
    return assess_calibration(CellKey("a", 10, None), "sampler", ranks[:, None], ["x"], replicate_count)


def test_uniform_ranks_are_rejected_at_nominal_rate_and_band_agrees():
    rng, rejection_count = np.random.default_rng(5), 0
    for _ in range(600):
        calibration = assess_ranks(rng.integers(100, size=60), 60)
        ecdf, (lower, upper) = calibration.quantities[0].ecdf, calibration.band
        assert ((lower <= ecdf) & (ecdf <= upper)).all() == (calibration.verdict == "calibrated")
        rejection_count += calibration.verdict == "miscalibrated"
    assert 1 <= rejection_count <= 13


@pytest.mark.parametrize(("shift", "scale"), [(0.5, 1), (0, 0.6), (0, 1.8)])
def test_shifted_narrow_or_wide_posterior_is_miscalibrated(shift, scale):
    rng = np.random.default_rng(6)
    ranks = (rng.normal(shift, scale, (300, 99)) < rng.normal(size=(300, 1))).sum(1)
    assert assess_ranks(ranks, 300).verdict == "miscalibrated"


@pytest.mark.parametrize(("fit_count", "replicate_count"), [(20, 20), (60, 80)])
def test_few_or_missing_fits_are_inconclusive(fit_count, replicate_count):
    assert assess_ranks(np.linspace(0, 99, fit_count).astype(int), replicate_count).verdict == "inconclusive"


def sample_by_resampling(data, seed, uses_data=True):
    """Sample two coins by importance resampling of the prior. The labels switch freely between draws."""
    rng = np.random.default_rng(seed)
    first_weights, probs = rng.beta(2, 2, 8000), rng.beta(2, 2, (8000, 2))
    weights = np.column_stack([first_weights, 1 - first_weights])
    heads, counts = np.unique(data["heads"], return_counts=True)
    component_likelihoods = probs[..., None] ** heads * (1 - probs[..., None]) ** (data["trials"][0] - heads)
    likelihoods = ((weights[..., None] * component_likelihoods).sum(1) ** (counts * uses_data)).prod(1)
    indices = rng.choice(8000, 100, p=likelihoods / likelihoods.sum())
    return {"draws": {"weights": weights[indices], "probs": probs[indices]}}


def run_calibration_study(methods, replicate_count, **overrides):
    design = build_design("prior", "coins", methods, replicate_count, 12, trials=6, **overrides)
    return workbench.study(design, workers=1)


def test_exact_sampler_passes_and_prior_sampler_fails_on_log_likelihood():
    competitors = {
        "exact": {"fit": sample_by_resampling},
        "prior-only": {"fit": lambda data, seed: sample_by_resampling(data, seed, uses_data=False)},
    }
    result = run_calibration_study([], 100, competitor=competitors)
    assert find_row(result["calibration"], method="exact")["verdict"] == "calibrated"
    coverage = find_row(result["summary"], method="exact", parameter="probs[0]")["coverage"]
    assert coverage == pytest.approx(0.93, abs=0.06)
    calibration = find_row(result["calibration"], method="prior-only")
    rejected_names = [quantity["name"] for quantity in calibration["quantities"] if not quantity["inside"]]
    assert calibration["verdict"] == "miscalibrated"
    assert "log likelihood" in rejected_names
    assert not any("[k]" in name for name in rejected_names)
    assert "prior-only is miscalibrated" in repr(result)


def test_mcmc_fails_only_when_its_density_is_tempered(monkeypatch):
    options = {"draws": 400, "starts": 4}
    assert run_calibration_study(["mcmc"], 20, **options)["calibration"][0]["p_value"] > 0.01
    compute_objective, compute_gradient = BatchedDensity.compute_objective, BatchedDensity.compute_gradient

    def get_exponent(objective):
        return 10 if objective is Objective.POSTERIOR else 1

    def compute_tempered_objective(self, vectors, objective, **keywords):
        return get_exponent(objective) * compute_objective(self, vectors, objective, **keywords)

    def compute_tempered_gradient(self, vectors, objective):
        return [get_exponent(objective) * array for array in compute_gradient(self, vectors, objective)]

    monkeypatch.setattr(BatchedDensity, "compute_objective", compute_tempered_objective)
    monkeypatch.setattr(BatchedDensity, "compute_gradient", compute_tempered_gradient)
    assert run_calibration_study(["mcmc"], 20, **options)["calibration"][0]["verdict"] == "miscalibrated"
