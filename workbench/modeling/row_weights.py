"""The weights that poutine.scale and poutine.mask give to whole rows. They multiply the rows' counts."""

from collections.abc import Mapping

import numpy as np
import torch

from workbench.data.rows import Rows
from workbench.data.table import quote_items
from workbench.errors import InputError
from workbench.modeling.layout import Layout
from workbench.modeling.traces import Message
from workbench.utils.typing import Array


def get_row_weights(layout: Layout, sites: Mapping[str, Message]) -> Array:
    """Return each row's scale, or 0 if masks exclude all its observed sites in every component."""
    latent = sites[layout.latent_site_name]
    shape = latent["fn"].batch_shape
    is_observed = torch.zeros(shape[layout.row_dim], dtype=torch.bool)
    for name in layout.observed_site_names:
        mask = torch.ones(shape, dtype=torch.bool) & (True if sites[name]["mask"] is None else sites[name]["mask"])
        is_observed |= mask.movedim(layout.row_dim, 0).reshape(len(is_observed), -1).any(1)
    return (is_observed * torch.as_tensor(latent["infer"]["_row_scale"]).flatten()).numpy()


def apply_row_weights(layout: Layout, rows: Rows, weights: Array) -> tuple[Rows, Rows]:
    """Return the rows that are not masked, and the same rows with their `weights` multiplied into their counts."""
    names = quote_items(layout.observed_site_names)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"The poutine.scale of {names} must be finite and not negative in every row.")
    if not weights.any():
        raise InputError(f"The program masks {names} in every row, so there is no data to fit.")
    unmasked_rows = rows if weights.all() else rows.reweight(rows.counts * (weights > 0))
    is_scaled = (weights[weights > 0] != 1).any()
    return unmasked_rows, rows.reweight(rows.counts * weights) if is_scaled else unmasked_rows
