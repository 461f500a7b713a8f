"""Sample the observed columns from a program, and find which site generates which column."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from workbench.data.column_kinds import ColumnKinds
from workbench.errors import ModelError
from workbench.modeling.layout import Layout
from workbench.modeling.traces import Message, is_factor, list_masks
from workbench.utils.typing import Array, Arrays

MATCH_TOLERANCE = 1e-4  # allows a program to clamp its data into an open support


class Simulation(NamedTuple):
    columns: Arrays
    component_indices: Array  # [rows]
    parameters: Arrays  # the values of the free sites that generated the columns


class CellSource(NamedTuple):
    """Element `site_index` of a site's value in each row is element `column_index` of a column."""

    site_name: str
    site_index: int
    column_key: str
    column_index: int


class SimulationMessenger(Messenger):
    """Substitutes `parameters`, and samples the observed sites of the rows."""

    def __init__(self, layout: Layout, parameters: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.layout, self.parameters = layout, parameters

    def _pyro_sample(self, msg: Message) -> None:
        if msg["name"] in self.parameters:
            msg["value"] = self.parameters[msg["name"]]
        elif msg["name"] in self.layout.observed_site_names:
            try:
                msg["value"] = msg["fn"].sample()
            except NotImplementedError:
                raise ModelError(f"The program cannot simulate, because site {msg['name']!r} has no sampler.") from None


def validate_prior_sampling(layout: Layout, parameters: Arrays) -> None:
    """Raise `ModelError` unless the free sites that are not in `parameters` can be drawn from the prior."""
    sites = [site for site in layout.free_sites if site.name not in parameters]
    if name := next((site.name for site in sites if not site.has_prior), None):
        raise ModelError(f"Site {name!r} is a pyro.param, so it has no prior from which to simulate. Give its value.")
    if sites and layout.prior_factor_names:
        raise ModelError(
            f"Site {layout.prior_factor_names[0]!r} changes the prior's density, so the program cannot draw from its "
            "prior. Give the parameters' values."
        )


def find_cell_sources(
    layout: Layout, trace: Callable[[Arrays], Mapping[str, Message]], columns: Arrays, keys: Sequence[str]
) -> list[CellSource]:
    """Match the observed sites to the columns `keys` by value. Raise `ModelError` if the program cannot simulate.

    `trace` runs the program on columns such as `columns`. If those do not tell the cells apart, random codes do.
    """
    rng = np.random.default_rng(0)
    coded_columns = {**columns, **{key: rng.integers(4, size=columns[key].shape).astype(np.float64) for key in keys}}
    cells = np.column_stack([columns[key] for key in keys])
    if not (np.ptp(cells, axis=0) > 1000 * MATCH_TOLERANCE).all() or np.unique(cells, axis=1).shape != cells.shape:
        columns = coded_columns
    sources = _match_cells(layout, trace(columns), columns, keys)
    if sources is None and columns is not coded_columns:  # the program may replace a code for missing values
        sources = _match_cells(layout, trace(coded_columns), coded_columns, keys)
    if sources is None:
        raise ModelError(
            f"The program cannot simulate, because the values at {', '.join(map(repr, layout.observed_site_names))} "
            f"are not the cells of {', '.join(map(repr, keys))}. Pass each observed column to obs= unchanged."
        )
    return sources


def _match_cells(
    layout: Layout, sites: Mapping[str, Message], columns: Arrays, keys: Sequence[str]
) -> list[CellSource] | None:
    cells = [(key, index) for key in keys for index in range(columns[key][0].size)]
    matrix, sources = np.column_stack([columns[key] for key in keys]), []
    for name in layout.observed_site_names:
        if is_factor(site := sites[name]):
            raise ModelError(
                f"The program cannot simulate, because site {name!r} is a pyro.factor, which has no sampler."
            )
        values = _flatten_rows(layout, site, site["value"])
        is_masked = _get_masked_cells(layout, site)
        for site_index in range(values.shape[1]):
            # The second pass excuses masked cells, which often hold a substitute.
            is_equal = np.abs(matrix - values[:, [site_index]]) < MATCH_TOLERANCE
            is_match = is_equal.all(0) if is_equal.all(0).any() else (is_equal | is_masked[:, [site_index]]).all(0)
            if is_match.sum() != 1:
                return None
            sources.append(CellSource(name, site_index, *cells[is_match.argmax()]))
    return sources if {source[2:] for source in sources} == set(cells) else None


def simulate_columns(
    layout: Layout,
    sample_sites: Callable[[Arrays], Mapping[str, Message]],
    sources: Sequence[CellSource],
    design: Arrays,
    kinds: ColumnKinds,
    keeps_masked: bool,
) -> Simulation:
    """Sample the observed columns of `design`. `sample_sites` runs the program on columns, always with one seed."""
    columns = design
    # A site may read an earlier site's column from the data, so each pass repeats the draws with the new columns.
    for _ in layout.observed_site_names:
        sites = sample_sites(columns)
        sampled_columns = _fill_columns(layout, sites, sources, design, keeps_masked)
        is_unchanged = columns is not design
        for key, column in sampled_columns.items():
            sampled_columns[key] = kinds[key].copy_missing_cells(design[key], column)
            is_unchanged = is_unchanged and np.array_equal(sampled_columns[key], columns[key])
        columns = sampled_columns
        if is_unchanged:
            break
    parameters = {name: sites[name]["value"].numpy() for name in layout.slices}
    return Simulation(columns, _get_component_indices(sites[layout.latent_site_name]), parameters)


def _fill_columns(
    layout: Layout, sites: Mapping[str, Message], sources: Sequence[CellSource], design: Arrays, keeps_masked: bool
) -> dict[str, Array]:
    """Return `design` with the sampled values of `sites`. With `keeps_masked`, masked cells keep their values."""
    columns, filled_cells = (
        dict(design) | {source.column_key: design[source.column_key].copy() for source in sources},
        set(),
    )
    values = {name: _flatten_rows(layout, sites[name], sites[name]["value"]) for name in layout.observed_site_names}
    masks = {name: _get_masked_cells(layout, sites[name]) for name in layout.observed_site_names}
    for site_name, site_index, key, column_index in sources:
        cells = columns[key].reshape(len(columns[key]), -1)[:, column_index]
        # Several sites may observe one cell, each under a mask that selects its component.
        is_overwritten = not keeps_masked and (key, column_index) not in filled_cells
        np.copyto(cells, values[site_name][:, site_index], where=is_overwritten or ~masks[site_name][:, site_index])
        filled_cells.add((key, column_index))
    return columns


def _get_component_indices(latent: Message) -> Array:
    """Return the position of each row's sampled latent in its support."""
    support = latent["fn"].enumerate_support(expand=False)
    support = support.reshape(len(support), -1)
    return (latent["value"].reshape(-1, 1, support.shape[1]) == support).all(-1).long().argmax(-1).numpy()


def _flatten_rows(layout: Layout, site: Message, value: Tensor) -> Array:
    """Return a tensor of the shape of the site's value as [rows, elements]."""
    array = np.moveaxis(value.double().numpy(), value.dim() - site["fn"].event_dim + layout.row_dim, 0)
    return array.reshape(len(array), -1)


def _get_masked_cells(layout: Layout, site: Message) -> Array:
    """Return [rows, elements]: whether a mask, on the site or inside its distribution, excludes each element."""
    is_observed = torch.ones(site["value"].shape, dtype=torch.bool)
    for mask, event_dim in list_masks(site):
        is_observed = is_observed & mask.reshape(mask.shape + (1,) * event_dim)
    return _flatten_rows(layout, site, is_observed) == 0
