"""`mcmc` against nutpie: the minimum bulk ESS per second, for the same number of retained draws."""

from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

from benchmarks import cases, workbench_calls
from benchmarks.cases import Case
from benchmarks.machine import count_cores
from benchmarks.peers import nutpie_nuts
from benchmarks.processes import MissingPeerError, create_worker, require_modules
from benchmarks.reference import WrongAnswerError
from benchmarks.reference.fits import get_parameters
from benchmarks.reference.posterior import get_posterior
from benchmarks.table import ESS_RATE_UNIT, Row, catch_failures

DRAWS = 4000
WARMUPS = (150, 400)  # nutpie's default of 800 costs it more than it gains on so few parameters


def measure_mcmc(is_quick: bool) -> Iterator[Row]:
    selected_cases = [cases.simulate_heights(1000), cases.simulate_coins(1000).to_frequency_table()]
    if not is_quick:
        selected_cases[1:1] = [cases.simulate_heights(20_000), cases.simulate_heights(3000, "apart")]
    with create_worker() as workbench_worker, create_worker() as peer_worker:
        for case in selected_cases:
            label = f"`mcmc`, {case.label}"
            yield from catch_failures(label, _measure_case, label, case, workbench_worker, peer_worker)


def _measure_case(label: str, case: Case, workbench_worker: Executor, peer_worker: Executor) -> Iterator[Row]:
    options = {"methods": "mcmc", "init": case.start, "draws": DRAWS, "compile": "always"}
    call = workbench_worker.submit(workbench_calls.time_warm_call, case, options).result()
    get_parameters(call.fits["mcmc"])
    ess = get_posterior(case).compute_verified_ess(call.draws["mcmc"])
    yield Row(
        label,
        ess / call.fit_seconds_without_setup,
        call_measurement=ess / call.call_seconds,
        target=5,
        unit=ESS_RATE_UNIT,
        **_time_nutpie(case, peer_worker),
    )


def _time_nutpie(case: Case, peer_worker: Executor) -> dict[str, Any]:
    """Return the fields of a `Row` for nutpie at its best warm-up length, with one chain for each core."""
    try:
        require_modules("nutpie", "pymc", "numba")
    except MissingPeerError as error:
        return {"skipped": str(error)}
    reference, attempts = get_posterior(case), dict[str, Any]()
    for warmup in WARMUPS:
        result = peer_worker.submit(
            nutpie_nuts.sample, case, reference.prior, min(max(2, count_cores()), 8), warmup, DRAWS
        ).result()
        try:
            outcome: dict[str, Any] = {"ess": reference.compute_verified_ess(result.parameters)}
        except WrongAnswerError as error:
            outcome = {"reason": str(error)}
        attempts[f"warm-up {warmup}"] = {"seconds": result.seconds, **outcome}
    rates = [attempt["ess"] / attempt["seconds"] for attempt in attempts.values() if "ess" in attempt]
    if not rates:
        return {"skipped": f"nutpie: {outcome['reason']}", "details": attempts}
    return {"peer_measurement": max(rates), "peer_name": "nutpie", "details": attempts}
