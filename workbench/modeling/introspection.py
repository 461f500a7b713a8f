"""Infer a program's layout from one run, and validate its sites against the model contract."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch.distributions import biject_to, constraints

from workbench.data.table import quote_items
from workbench.errors import InputError, ModelError, OptionError
from workbench.modeling.layout import Layout, ProgramForm, Site, get_base_constraint
from workbench.modeling.row_dependence import describe_row_selection
from workbench.modeling.traces import (
    Message,
    is_deterministic,
    is_discrete,
    is_factor,
    is_in_plate,
    list_masks,
    trace_sample_sites,
)
from workbench.utils.limits import MAX_PARAMETERS
from workbench.utils.typing import Array

MAX_INITIAL_LOGIT = 10
# Given a site's name and shape, returns whether that shape depends on the number of rows.
type RowAxisTest = Callable[[str, tuple[int, ...]], bool]


def infer_layout(
    run: Callable[[], Any],
    form: ProgramForm,
    component_count: int,
    row_count: int,
    fix: Mapping[str, Any],
    has_row_axis: RowAxisTest,
) -> Layout:
    """Return the layout of the normalized program that `run` calls on `row_count` rows."""
    messenger = _LayoutMessenger(fix)
    try:
        sites = trace_sample_sites(messenger(run))
    except ModelError as error:
        if isinstance(error.__cause__, IndexError) and messenger.latent:
            _validate_latent_support(messenger.latent, component_count)  # too large a support causes an IndexError
        raise
    for name, parameter in messenger.sites.items():
        if is_in_plate(sites[name], form.row_plate_name) or has_row_axis(name, parameter.shape):
            raise ModelError(
                f"Site {name!r} is a continuous latent for each row, which enumeration cannot sum out. Give it obs= if "
                "it is data, integrate it out, or move it outside the plate over rows."
            )
    latent_name, plate = _find_latent(sites, form, component_count, row_count)
    observed_sites, prior_factor_names, derived_shapes = [], [], {}
    for name, site in sites.items():
        if is_deterministic(site):
            shape = tuple(site["value"].shape)
            if not is_in_plate(site, plate.name) and not has_row_axis(name, shape):
                derived_shapes[name] = shape
        elif site["is_observed"] and is_in_plate(site, plate.name):
            observed_sites.append(site)
        elif site["is_observed"] and has_row_axis(name, site["value"].shape):
            raise ModelError(f"Site {name!r} is observed outside plate {plate.name!r}. Move it inside that plate.")
        elif site["is_observed"]:
            prior_factor_names.append(name)
    frames = [frame for site in sites.values() for frame in site["cond_indep_stack"]]
    row_scale = sites[latent_name]["infer"]["_row_scale"]
    is_scaled = isinstance(row_scale, torch.Tensor) or row_scale != 1
    layout = Layout(
        sites=messenger.sites,
        fixed=messenger.fixed,
        derived_shapes=derived_shapes,
        observed_site_names=tuple(site["name"] for site in observed_sites),
        row_factor_names=tuple(site["name"] for site in observed_sites if is_factor(site)),
        prior_factor_names=tuple(prior_factor_names),
        latent_site_name=latent_name,
        row_plate_name=plate.name,
        row_dim=plate.dim,
        max_plate_nesting=max(-frame.dim for frame in frames),
        component_count=component_count,
        form=form,
        has_masks=any(map(list_masks, observed_sites)),
        has_row_weights=is_scaled or all(site["mask"] is not None for site in observed_sites),
    )
    layout.validate_values(fix, "fix")
    if (weights_name := layout.weights_site_name) and weights_name in fix and not layout.fixed[weights_name].all():
        raise OptionError("fix", f"{weights_name}: a weight of 0 leaves a component no rows. Use fewer components.")
    if not layout.size:
        raise InputError("No parameter is left to estimate. Fix fewer of them, or give the model a continuous site.")
    return layout


def _find_latent(
    sites: Mapping[str, Message], form: ProgramForm, component_count: int, row_count: int
) -> tuple[str, Any]:
    """Return the name of the one discrete latent site, and the frame of its plate."""
    names = [name for name, site in sites.items() if not site["is_observed"] and is_discrete(site)]
    if form.row_plate_name is None:
        for site in sites.values():
            is_observation = site["is_observed"] and not (is_factor(site) or is_deterministic(site))
            if is_observation and site["value"].dim() and row_count not in site["value"].shape:
                raise ModelError(describe_row_selection(site, row_count))
        raise ModelError(
            f"None of the sites {quote_items(list(sites))} has a term for each row. Pass the data to one with obs=, "
            'or give pyro.factor one value for each row, inside `with pyro.plate("rows", len(x))`.'
        )
    for name in names:
        frames = sites[name]["cond_indep_stack"]
        if [frame.name for frame in frames] != [form.row_plate_name]:
            raise ModelError(
                f"Site {name!r} is a discrete latent that does not have exactly one value for each row. Only a row's "
                "component is summed out, so sample it in the plate over all the rows and in no other plate."
            )
    if len(names) > 1:
        raise ModelError(
            f"Each row needs one discrete latent, its component, but has {len(names)}: {quote_items(names)}. "
            "Sample one Categorical over their combinations, and give every observed site its obs=."
        )
    _validate_latent_support(sites[names[0]], component_count)
    return names[0], sites[names[0]]["cond_indep_stack"][0]


def _validate_latent_support(latent: Message, component_count: int) -> None:
    name = latent["name"]
    if (value_count := len(latent["fn"].enumerate_support(expand=False))) != component_count:
        raise ModelError(
            f"Site {name!r} takes {value_count} values, but there are {component_count} components. "
            f"Size it with the `components` argument, or pass --components {value_count}."
        )


class _LayoutMessenger(Messenger):
    """Builds a `Site` for each parameter, and substitutes its fixed value or its prior median."""

    def __init__(self, fix: Mapping[str, Any]) -> None:
        super().__init__()
        self.fix = fix
        self.latent: Message | None = None
        self.sites: dict[str, Site] = {}
        self.fixed: dict[str, Array] = {}

    def _pyro_sample(self, msg: Message) -> None:
        name = msg["name"]
        if msg["is_observed"] or site_is_subsample(msg):
            return
        if is_discrete(msg):
            if not msg["fn"].has_enumerate_support:
                raise ModelError(
                    f"Site {name!r} is a discrete latent that cannot be enumerated. Give it obs= if it is data, or "
                    "draw it from a Categorical or a Bernoulli."
                )
            self.latent = msg
            return
        site = self.sites[name] = _build_site(msg, MAX_PARAMETERS - sum(site.size for site in self.sites.values()))
        if name in self.fix:
            self.fixed[name] = site.validate_value(self.fix[name], "fix")
        elif not site.size:  # the weight of a single component
            self.fixed[name] = site.prior_median
        msg["value"] = torch.tensor(self.fixed.get(name, site.prior_median))


def _build_site(msg: Message, max_size: int) -> Site:
    """Describe a parameter from the support of its prior, and from draws if the support is unbounded."""
    name, prior, has_prior = msg["name"], msg["fn"], not msg["infer"].get("_is_param")
    shape, constraint = tuple(prior.batch_shape + prior.event_shape), get_base_constraint(prior.support)
    try:
        transform = biject_to(prior.support)
    except NotImplementedError:
        raise ModelError(f"Site {name!r} has a support that Pyro cannot map to the real line: {constraint}.") from None
    unconstrained_shape = tuple(transform.inverse_shape(torch.Size(shape)))
    size = math.prod(unconstrained_shape)
    if size > max_size:
        raise InputError(f"The model has more than {MAX_PARAMETERS:,} parameters. Use fewer components or columns.")
    is_real = constraint is constraints.real
    is_simplex = constraint is constraints.simplex or getattr(constraint, "is_simplex", False)
    is_bounded = is_simplex or (hasattr(constraint, "lower_bound") and hasattr(constraint, "upper_bound"))
    center, scale, covariance_root = np.zeros(size), np.ones(shape), None
    if not has_prior:
        # An initial value that is computed from a few rows can be undefined, or lie on the boundary.
        vector = transform.inv(prior.sample()).reshape(size).numpy()
        center = vector if (np.abs(vector) < (MAX_INITIAL_LOGIT if is_bounded else np.inf)).all() else center
    elif not is_bounded and (draws := _sample_prior(prior, 33 + 4 * size * is_real)) is not None:
        vectors = transform.inv(draws).reshape(len(draws), size).numpy()
        lower, median, upper = _compute_quartiles(vectors)
        # A prior that is diffuse on the log scale has an extreme median, so the origin replaces it.
        center = np.where(np.isfinite(median) & (is_real | (upper - lower < 10)), median, 0)
        lower, _, upper = _compute_quartiles(draws.numpy())
        scale = upper - lower
        if is_real and np.isfinite(vectors).all():
            covariance_root = np.linalg.qr((vectors - center) / math.sqrt(len(vectors))).R.T
    return Site(
        name=name,
        shape=shape,
        support=prior.support,
        domain="real" if is_real else "bounded" if is_bounded else "other",
        is_simplex=is_simplex,
        unconstrained_shape=unconstrained_shape,
        prior_median=transform(torch.from_numpy(center).reshape(unconstrained_shape)).numpy(),
        prior_scale=np.where(np.isfinite(scale) & (scale > 0), scale, 1.0),
        prior_covariance_root=covariance_root,
        has_prior=has_prior,
        is_shared=shape[:1] == (1,)
        and any(frame.name.startswith("distinct_") and frame.size == 1 for frame in msg["cond_indep_stack"]),
    )


def _sample_prior(prior: Any, draw_count: int) -> torch.Tensor | None:
    """Return None for an improper prior."""
    try:
        return prior.sample((draw_count,))
    except NotImplementedError:
        return None


def _compute_quartiles(draws: Array) -> Array:
    return np.sort(draws, axis=0)[len(draws) * np.arange(1, 4) // 4]
