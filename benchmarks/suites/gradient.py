"""`map` and `svi` against stock Pyro with Adam, to the same objective from the same start."""

from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from benchmarks import cases, workbench_calls
from benchmarks.cases import Case
from benchmarks.peers import adam
from benchmarks.processes import create_worker
from benchmarks.reference import TOLERANCE_NATS
from benchmarks.reference.fits import get_parameters, verify_fits
from benchmarks.reference.likelihood import verify_objective
from benchmarks.reference.posterior import get_posterior
from benchmarks.table import Row, catch_failures

ELBO_NATS = 0.1  # Adam's noise keeps it from coming much nearer
EVIDENCE_NATS = 0.5  # the most by which our ELBO may lie below the log evidence


def measure_gradient_methods(is_quick: bool) -> Iterator[Row]:
    with create_worker() as workbench_worker, create_worker() as peer_worker:
        for case in [cases.simulate_heights(1000), cases.simulate_coins(1000)][: 1 if is_quick else None]:
            for method in ("map", "svi"):
                label = f"`{method}`, {case.label}"
                yield from catch_failures(label, _measure_method, label, case, method, workbench_worker, peer_worker)


def _measure_method(
    label: str, case: Case, method: str, workbench_worker: Executor, peer_worker: Executor
) -> Iterator[Row]:
    call, reference = (
        workbench_worker.submit(workbench_calls.time_warm_call, case, {"methods": method, "init": case.start}).result(),
        get_posterior(case),
    )
    verify_fits(case, call.fits)
    if method == "map":
        objective = reference.compute_map_objective(get_parameters(call.fits[method])) - TOLERANCE_NATS
    else:
        vectors = reference.unconstrain_parameters(call.draws[method])[0]
        elbo = reference.compute_elbo(vectors.mean(0), np.cov(vectors.T))
        verify_objective(elbo, reference.importance_sample[2], EVIDENCE_NATS)
        objective = elbo - ELBO_NATS
    attempts = peer_worker.submit(adam.time_schedules, case, method, objective).result()
    seconds = min((attempt["seconds"] for attempt in attempts if "seconds" in attempt), default=None)
    skipped = None if seconds else f"Adam did not reach our objective in {adam.MAX_STEPS:,} steps"
    details = {"objective": objective, "schedules": attempts}
    yield Row(
        label,
        call.fit_seconds,
        seconds,
        "Pyro with Adam",
        10,
        call_measurement=call.call_seconds,
        skipped=skipped,
        details=details,
    )
