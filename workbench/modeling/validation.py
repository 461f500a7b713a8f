"""Checks of the sites of one enumerated run, which reject a program or data that no method could fit correctly."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from pyro.util import check_site_shape
from torch import Tensor

from workbench.data.table import quote_items
from workbench.errors import InputError, ModelError
from workbench.modeling.guarded_density import check_support, iterate_discontinuities, iterate_leaves
from workbench.modeling.layout import Layout, describe_support
from workbench.modeling.row_dependence import BLOCKS_EXPLANATION, COLUMN_REMEDY, compute_site_terms
from workbench.modeling.row_weights import get_row_weights
from workbench.modeling.site_distributions import get_base_distribution
from workbench.modeling.traces import Message, compute_log_prob, is_factor
from workbench.utils.typing import Arrays


class SupportError(InputError):
    """The data lies outside the support of an observed site. `invalid_value` is None if it cannot be identified."""

    def __init__(self, message: str, invalid_value: Any = None) -> None:
        super().__init__(message)
        self.invalid_value = invalid_value


def validate_row_sites(
    sites: Mapping[str, Message], layout: Layout, parameters: Mapping[str, Tensor], input_row_count: int | None
) -> None:
    """Validate the latent and the observed sites of a run at `parameters`, which require gradients.

    `input_row_count` is that of the user's data, if it is known. It only explains an invalid shape.
    """
    for name in (layout.latent_site_name, *layout.observed_site_names):
        site = sites[name]
        if site["is_observed"] and not is_factor(site):
            _validate_observed_values(site, layout)
            _validate_constant_support(site, parameters)
        _validate_batch_shape(site, layout, input_row_count)
        _validate_scale(site, layout, parameters)


def validate_independence(
    layout: Layout,
    sites: Mapping[str, Message],
    trace: Callable[..., Mapping[str, Message]],
    columns: Arrays,
    parameters: Arrays,
) -> None:
    """Raise `ModelError` if a term depends on an imputed value, or a row's weight on a parameter.

    `trace` takes parameters, columns and `permutes_imputed_values`, and returns the sites of an enumerated run.
    `sites` are those at `parameters` and `columns`.
    """
    if layout.has_masks:
        permuted_terms = compute_site_terms(layout, trace(parameters, columns, permutes_imputed_values=True))
        if subject := compute_site_terms(layout, sites).find_difference(permuted_terms):
            raise ModelError(_describe_imputation(subject, layout, sites))
    if layout.has_row_weights:
        weights, rng = get_row_weights(layout, sites), np.random.default_rng(0)
        for _ in range(3):
            distant_parameters = {site.name: site.sample_perturbed_value(rng, 3) for site in layout.free_sites}
            other_weights = get_row_weights(layout, trace(distant_parameters, columns))
            if not np.allclose(weights, other_weights, rtol=1e-9, atol=0, equal_nan=True):
                raise ModelError(
                    f"The poutine.scale or mask of {quote_items(layout.observed_site_names)} depends on a parameter. "
                    "Use a constant, or a function of each row alone."
                )


def _describe_imputation(subject: str, layout: Layout, sites: Mapping[str, Message]) -> str:
    has_no_latent = "constant" in layout.form.implicit_latents.values()
    for name, site in sites.items():
        if has_no_latent and name.endswith("_observed") and get_base_distribution(site["fn"]).has_enumerate_support:
            return (
                f"Site {name.removesuffix('_observed')!r} is a partly observed latent, for which obs_mask is not "
                "supported. Sample it as z without obs=, code an unknown label as -1, and add "
                'pyro.factor("label", torch.where((label < 0) | (label == z), 0.0, -torch.inf)). '
                "Leave out --missing=-1, which drops those rows."
            )
    return (
        f"{subject} uses the value of a site with obs_mask, which is a latent in each masked row and cannot be summed "
        "out. Drop those rows, or mask both sites with poutine.mask."
    )


def _validate_batch_shape(site: Message, layout: Layout, input_row_count: int | None) -> None:
    try:
        site["log_prob"] = compute_log_prob(site)
        check_site_shape(site, layout.max_plate_nesting)
        is_valid = site["log_prob"].dim() <= layout.max_plate_nesting + 1
    except RuntimeError, ValueError, IndexError:
        is_valid = False
    other_sizes = {*site["value"].shape, *site["fn"].batch_shape} - {frame.size for frame in site["cond_indep_stack"]}
    if not is_valid and input_row_count in other_sizes - {1, layout.component_count}:
        raise ModelError(
            f"Site {site['name']!r} has an axis of the data's length, {input_row_count:,}, in a run on other rows, so "
            f"it uses a global tensor with a value for each row. {BLOCKS_EXPLANATION}. {COLUMN_REMEDY}"
        )
    if not is_valid:
        raise ModelError(
            f"Site {site['name']!r} has batch shape {tuple(site['fn'].batch_shape)}, which does not give one term for "
            f"each component and row. Index with `value[{layout.latent_site_name}]`, and declare columns with "
            ".to_event(1)."
        )


def _validate_observed_values(site: Message, layout: Layout) -> None:
    try:
        is_valid = check_support(site["fn"], site["value"], site["mask"])
    except RuntimeError, ValueError:
        return  # `_validate_batch_shape` reports the cause
    if is_valid.dim() > layout.max_plate_nesting:
        is_valid = is_valid.any(0)
    if not is_valid.all():
        invalid_value = site["value"][~is_valid][0].tolist() if site["value"].shape == is_valid.shape else None
        actual = "others" if invalid_value is None else invalid_value
        supports = " or ".join(dict.fromkeys(describe_support(leaf.support) for leaf in iterate_leaves(site["fn"])))
        raise SupportError(
            f"Site {site['name']!r} takes values in {supports}, but the data has {actual}.", invalid_value
        )


def _validate_constant_support(site: Message, parameters: Mapping[str, Tensor]) -> None:
    for bound in iterate_discontinuities(site["fn"]):
        if name := _find_dependency(bound, parameters):
            raise ModelError(
                f"The support of site {site['name']!r} depends on {name!r}. The likelihood then jumps at every row, so "
                f"gradients cannot locate its maximum and standard errors do not exist. Use a constant or --fix {name}."
            )


def _validate_scale(site: Message, layout: Layout, parameters: Mapping[str, Tensor]) -> None:
    row_scale, scale = torch.as_tensor(site["infer"]["_row_scale"]), torch.as_tensor(site["scale"])
    if name := _find_dependency(row_scale * scale.sum(), parameters):
        raise ModelError(
            f"The poutine.scale of site {site['name']!r} depends on {name!r}. Use pyro.factor for that term."
        )
    varies_by_component = layout.component_count > 1 and site["log_prob"].dim() > layout.max_plate_nesting
    is_per_row = all(size == 1 or dim == layout.row_dim for dim, size in enumerate(row_scale.shape, -row_scale.dim()))
    if not is_per_row or (varies_by_component and (scale != 1).any()):
        raise ModelError(
            f"Site {site['name']!r} has a poutine.scale that does not weight the likelihood of a whole row, which "
            "TraceEnum_ELBO rejects too. Put one poutine.scale around both the latent and the observed sites."
        )


def _find_dependency(value: Tensor, parameters: Mapping[str, Tensor]) -> str | None:
    """Return the name of the first of `parameters` on which `value` depends."""
    if not value.requires_grad:
        return None
    gradients = torch.autograd.grad(value.sum(), list(parameters.values()), retain_graph=True, allow_unused=True)
    return next((name for name, gradient in zip(parameters, gradients, strict=True) if gradient is not None), None)
