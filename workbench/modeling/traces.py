"""Record a Pyro trace and inspect its sites."""

from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import MaskedDistribution
from pyro.poutine.util import site_is_subsample

Message = dict[str, Any]


def trace_sample_sites(run: Callable[[], Any]) -> dict[str, Message]:
    """Call `run` and return its sample sites in program order, without those of the plates."""
    # `get_trace` would append a table of shapes to the message of any error, which must stay one sentence.
    with poutine.trace() as tracer:
        run()
    return get_sample_sites(tracer)


def get_sample_sites(tracer: Any) -> dict[str, Message]:
    nodes: dict[str, Any] = tracer.trace.nodes
    return {name: site for name, site in nodes.items() if site["type"] == "sample" and not site_is_subsample(site)}


def is_in_plate(site: Message, plate_name: str | None) -> bool:
    return any(frame.name == plate_name for frame in site["cond_indep_stack"])


def is_deterministic(site: Message) -> bool:
    return bool(site["infer"].get("_deterministic"))


def is_factor(site: Message) -> bool:
    return bool(site["infer"].get("is_auxiliary")) and site["is_observed"] and not site["value"].numel()


def is_discrete(site: Message) -> bool:
    return site["fn"].has_enumerate_support or site["fn"].support.is_discrete


def list_masks(site: Message) -> list[tuple[torch.Tensor, int]]:
    """Return the masks on the site and inside its distribution, each with the number of event axes that it lacks."""
    distribution = site["fn"]
    masks = [] if site["mask"] is None else [(torch.as_tensor(site["mask"]), distribution.event_dim)]
    while distribution is not None:
        if isinstance(distribution, MaskedDistribution):
            masks.append((torch.as_tensor(distribution._mask), distribution.event_dim))
        distribution = getattr(distribution, "base_dist", None)
    return masks


def compute_log_prob(site: Message) -> torch.Tensor:
    """Return the site's log density for each batch element, with its mask and scale applied."""
    log_prob = site["fn"].log_prob(site["value"], *site["args"], **site["kwargs"])
    if site["mask"] is not None:
        log_prob = torch.where(torch.as_tensor(site["mask"]), log_prob, 0.0)
    return log_prob if isinstance(site["scale"], float) and site["scale"] == 1 else log_prob * site["scale"]
