"""Test whether a sampler's draws cover the posterior's modes. R-hat cannot detect a mode that every chain misses."""

from dataclasses import replace

import numpy as np

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.posterior.laplace import compute_mass_fractions
from workbench.inference.posterior.modes import PosteriorModes
from workbench.inference.posterior.whitening import WhiteningTransform
from workbench.utils.indexing import select_evenly_spaced

MAX_TESTED_DRAWS = 4096
MAX_LAPLACE_ERROR_FACTOR = 10  # a mode is missed if its fraction of the draws is this much below its Laplace mass
MAX_MISSED_MASS = 0.02
DENSITY_TEST_DRAW_COUNT = 16
MAX_DENSITY_GAP_PER_PARAMETER = 50  # nats between a mode and a typical draw; it is 0.5 for a normal posterior


def check_typical_set(fit: Fit, density: BatchedDensity, posterior_modes: PosteriorModes) -> Fit:
    """Return `fit`, as not converged if a funnel holds mass or if its draws have a density far below the modes'."""
    assert fit.draws is not None
    vectors = fit.draws.reshape(-1, fit.draws.shape[-1])
    vectors = vectors[select_evenly_spaced(len(vectors), DENSITY_TEST_DRAW_COUNT)]
    mode = posterior_modes.modes[0]
    mode_log_density = mode.log_mass - np.linalg.slogdet(mode.covariance_root)[1]
    gap = mode_log_density - np.median(density.compute_objective(vectors, Objective.POSTERIOR))
    reason = posterior_modes.funnel_reason
    if reason is None and not gap < MAX_DENSITY_GAP_PER_PARAMETER * vectors.shape[1]:
        reason = f"the median log density of the draws is {gap:.3g} nats below the mode's, so they miss the posterior"
    if reason is None:
        return fit
    return replace(fit, status=Status.NOT_CONVERGED, reason=reason, reason_code=ReasonCode.POOR_MIXING)


def check_mode_coverage(fit: Fit, posterior_modes: PosteriorModes) -> Fit:
    """Return `fit`, as not converged if the mode search was incomplete or if its draws miss modes that hold mass."""
    reason = _describe_missed_modes(fit, posterior_modes)
    if posterior_modes.incompleteness:
        reason = f"{posterior_modes.incompleteness}, so modes may be missing; try fewer components"
    if reason is None:
        return fit
    return replace(
        fit,
        status=Status.NOT_CONVERGED,
        reason=f"{reason}. Also, {fit.reason}" if fit.reason else reason,
        reason_code=ReasonCode.INCOMPLETE_MODE_COVERAGE,
    )


def _describe_missed_modes(fit: Fit, posterior_modes: PosteriorModes) -> str | None:
    modes = posterior_modes.modes
    if len(modes) == 1:
        return None
    assert fit.draws is not None
    transform, vectors = WhiteningTransform(modes), fit.draws.reshape(-1, fit.draws.shape[-1])
    positions = transform.to_positions(vectors[:: -(-len(vectors) // MAX_TESTED_DRAWS)])
    draw_fractions = transform.mixture.compute_responsibilities(positions).mean(1)
    masses = compute_mass_fractions(modes)
    is_missed = MAX_LAPLACE_ERROR_FACTOR * draw_fractions < masses
    if (missed_mass := masses[is_missed].sum()) <= MAX_MISSED_MASS:
        return None
    return (
        f"the chains rarely or never visited {np.count_nonzero(is_missed):,} of the {len(modes):,} modes, "
        f"which hold about {missed_mass:.0%} of the posterior mass"
    )
