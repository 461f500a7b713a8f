"""Rank the truth among posterior draws, on quantities that are invariant to relabeling the components."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from workbench.density.kernels import Objective
from workbench.density.verification import select_verified_density
from workbench.inference.problem import Problem
from workbench.modeling.layout import Site
from workbench.studies.calibration import THINNED_DRAW_COUNT
from workbench.utils.packing import list_element_names
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array, Arrays

MAX_SITE_ELEMENTS = 2  # ranked elements of a shared site, or of each component's part of a site
ROW_QUANTILES = {"lowest": 0.0, "middle": 0.5, "highest": 1.0}


def compute_ranks(problem: Problem, truth: Arrays, draws: Arrays) -> Array:
    """Return the number of thinned draws below the truth, for each quantity. Ties are broken at random."""
    draw_count, rng = len(next(iter(draws.values()))), problem.create_rng(RandomStream.RANKS)
    indices = (np.arange(THINNED_DRAW_COUNT) * draw_count) // THINNED_DRAW_COUNT
    parameters = {name: np.concatenate([value[None], draws[name][indices]]) for name, value in truth.items()}
    parameters = problem.layout.wrap_angles(parameters, has_prior=True)  # the draws are centered on their own mean
    true_values, drawn_values = np.hsplit(np.array(list(_compute_quantities(problem, parameters).values())), [1])
    return (drawn_values < true_values).sum(1) + rng.integers((drawn_values == true_values).sum(1) + 1)


def list_quantity_names(problem: Problem) -> list[str]:
    parameters = {name: value[None] for name, value in problem.program.prior_medians.items()}
    return list(_compute_quantities(problem, parameters))


def _compute_quantities(problem: Problem, parameters: Arrays) -> dict[str, Array]:
    """Return each quantity, [draws], from free sites of shape [draws, ...]. The names are saved in results.

    The data-dependent quantities detect a sampler that ignores the data, which the parameters cannot (Modrák et al.).
    """
    layout, rows = problem.layout, problem.rows
    packed = layout.packing.pack(parameters, next(iter(parameters.values())).shape[:1])
    quantile_rows = rows.take(np.rint(np.array(list(ROW_QUANTILES.values())) * (len(rows) - 1)).astype(int))
    density, quantile_density = (
        select_verified_density(problem.create_density(subset), packed[:1], packed=True)
        for subset in (rows, quantile_rows)
    )
    quantities = {"log likelihood": density.compute_objective(packed, Objective.LIKELIHOOD, packed=True)}
    log_likelihoods = quantile_density.compute_log_likelihoods(packed, packed=True)
    quantities.update(zip((f"density at the {name} row" for name in ROW_QUANTILES), log_likelihoods.T, strict=True))
    rules = problem.symmetry.rules if problem.symmetry else {}
    for site in (site for site in layout.free_sites if site.name in rules):
        values, rule = parameters[site.name], rules[site.name]
        if rule is None:
            names = list_element_names(site.name, site.shape)[:MAX_SITE_ELEMENTS]
            quantities.update(zip(names, values.reshape(len(values), -1).T, strict=False))
        elif isinstance(rule, int):
            quantities.update(_iterate_extremes(site, np.moveaxis(values, rule + 1, 1)))
    return quantities


def _iterate_extremes(site: Site, values: Array) -> Iterator[tuple[str, Array]]:
    """Yield the minimum and the maximum over the components of the first elements of [draws, components, ...]."""
    for index in islice(np.ndindex(values.shape[2:]), MAX_SITE_ELEMENTS):
        label, element_values = f"{site.name}[{','.join(['k', *map(str, index)])}]", values[:, :, *index]
        yield f"least {label}", element_values.min(1)
        if not (site.is_simplex and site.shape == (2,)):  # there the minimum determines the maximum
            yield f"greatest {label}", element_values.max(1)
