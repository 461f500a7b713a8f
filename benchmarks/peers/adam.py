"""Stock Pyro `SVI` with Adam on the workbench's Pyro program, stopped as soon as it reaches a given objective."""

from importlib import import_module
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cases import Case
from benchmarks.reference.posterior import Posterior


class Schedule(NamedTuple):
    rate: float
    decay: float  # the factor by which each step shrinks the rate
    betas: tuple[float, float]


# The best of a grid of 180 on the 1,000 heights, then lower rates, which suit the coins' logits.
SCHEDULES = {
    "map": (Schedule(0.5, 1, (0.8, 0.99)), Schedule(0.3, 0.985, (0.8, 0.9)), Schedule(0.1, 1, (0.7, 0.99))),
    "svi": (Schedule(0.2, 0.993, (0.9, 0.9)), Schedule(0.5, 0.985, (0.8, 0.9)), Schedule(0.1, 0.985, (0.8, 0.9))),
}
MAX_STEPS = 1000
SCORING_INTERVALS = {"map": 1, "svi": 20}


def time_schedules(case: Case, method: str, objective: float) -> list[dict[str, Any]]:
    """Return each schedule's steps and seconds to `objective`. A schedule stops at the best step count so far."""
    threadpool_limits(1)  # otherwise the reference's idle BLAS threads spin during the timed steps
    attempts, max_steps = [], MAX_STEPS
    for schedule in SCHEDULES[method]:
        attempts.append(schedule._asdict() | _run_schedule(case, method, objective, schedule, max_steps))
        max_steps = attempts[-1]["steps"]
    return attempts


def _run_schedule(case: Case, method: str, objective: float, schedule: Schedule, max_steps: int) -> dict[str, Any]:
    import pyro
    import torch
    from pyro import poutine
    from pyro.infer import SVI, TraceEnum_ELBO, autoguide

    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)  # on arrays this small a second thread only costs time
    pyro.enable_validation(False)
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    reference, model = Posterior(case), import_module(f"workbench.builtin_models.{case.model}").model
    data, prior, start = (
        {name: torch.tensor(value, dtype=torch.float64) for name, value in arrays.items()}
        for arrays in (case.columns, reference.prior, case.start)
    )
    guide_type = autoguide.AutoDelta if method == "map" else autoguide.AutoMultivariateNormal
    guide = guide_type(poutine.block(model, expose=list(start)), init_loc_fn=autoguide.init_to_value(values=start))
    settings = {"lr": schedule.rate, "betas": schedule.betas}
    optimizer = pyro.optim.ExponentialLR(
        {"optimizer": torch.optim.Adam, "optim_args": settings, "gamma": schedule.decay}
    )
    svi = SVI(model, guide, optimizer, TraceEnum_ELBO(max_plate_nesting=1))

    def compute_objective() -> float:
        if method == "map":
            return reference.compute_map_objective({name: getattr(guide, name).detach().numpy() for name in start})
        # The guide lays its sites out in the program's order, and the reference in its own.
        sizes = {name: case.component_count - (name == "weights") for name in guide.median()}
        site_indices = dict(
            zip(sizes, np.split(np.arange(guide.latent_dim), np.cumsum([*sizes.values()])), strict=False)
        )
        order, gaussian = np.concatenate([site_indices[name] for name in start]), guide.get_posterior()
        return reference.compute_elbo(
            gaussian.loc.numpy(force=True)[order], gaussian.covariance_matrix.numpy(force=True)[order][:, order]
        )

    seconds = 0.0
    for step in range(1, max_steps + 1):
        start_time = perf_counter()
        svi.step(data, case.component_count, prior)
        optimizer.step()
        # The first step builds the guide and imports the optimiser, which a warm process would not pay for.
        seconds += (perf_counter() - start_time) * (step > 1)
        if step % SCORING_INTERVALS[method] == 0 and compute_objective() >= objective:
            return {"steps": step, "seconds": seconds}
    return {"steps": max_steps}
