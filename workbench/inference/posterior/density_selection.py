"""Run a posterior method on the fastest density that is accurate at the method's own draws."""

from collections.abc import Callable
from copy import replace

from workbench.density.batched import BatchedDensity
from workbench.density.quadrature import TEST_VECTOR_COUNT, build_quadrature_density
from workbench.density.verification import run_with_verified_density
from workbench.inference.context import OptimizationContext, get_context
from workbench.inference.fit import Fit
from workbench.inference.posterior.coverage import check_typical_set
from workbench.inference.posterior.modes import PosteriorModes
from workbench.inference.posterior.whitening import WhiteningTransform
from workbench.inference.problem import Problem
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array

TEST_VECTOR_SCALE = 2.5  # the quadrature rule is fitted to draws with this multiple of the posterior's spread


def fit_with_verified_density(
    problem: Problem,
    search_modes: Callable[[OptimizationContext], PosteriorModes],
    fit_posterior: Callable[[BatchedDensity, PosteriorModes], Fit],
) -> Fit:
    """Call `fit_posterior` with the quadrature density if one exists, then with each fallback until one is verified."""
    context = get_context(problem)
    posterior_modes, full_density = search_modes(context), context.get_density(problem.rows)

    def build_quadrature() -> BatchedDensity | None:
        transform, rng = WhiteningTransform(posterior_modes.modes), problem.create_rng(RandomStream.QUADRATURE)
        positions = transform.mixture.sample_positions(TEST_VECTOR_COUNT, rng, TEST_VECTOR_SCALE)
        return build_quadrature_density(full_density, transform.to_vectors(positions))

    def run(density: BatchedDensity) -> tuple[Fit, Array]:
        modes = posterior_modes
        if density.approximation_level < full_density.approximation_level:
            # The density on which the modes were found has failed verification.
            modes = search_modes(replace(context, approximation_level=density.approximation_level))
        fit = check_typical_set(fit_posterior(density, modes), density, modes)
        assert fit.draws is not None
        return fit, fit.draws.reshape(-1, problem.layout.size)

    quadrature_density = problem.get_or_compute(("quadrature", *posterior_modes.modes), build_quadrature)
    return run_with_verified_density(quadrature_density or full_density, run)
