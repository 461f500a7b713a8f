"""Users' Pyro programs against the built-in model that they equal, in a first call that loads and traces them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import cases, workbench_calls
from benchmarks.cases import Case
from benchmarks.processes import create_worker
from benchmarks.reference.fits import verify_fits
from benchmarks.table import Row, catch_failures

PROGRAMS_PATH = Path(__file__).parents[1] / "user_programs.py"
PROGRAM_LABELS = {"enumerated": "`@config_enumerate`", "marginalized": "`MixtureSameFamily`"}
OPTIONS = {"methods": "mle,map,svi,mcmc"}
TARGET_RATIO = 0.5


def measure_user_programs(is_quick: bool) -> Iterator[Row]:
    for row_count in (1000,) if is_quick else (1000, 100_000):
        case = cases.simulate_heights(row_count)
        yield from catch_failures(f"a user's program, {case.label}", _measure_case, case)


def _measure_case(case: Case) -> Iterator[Row]:
    builtin_seconds = _time_model(case, case.model)
    for name, label in PROGRAM_LABELS.items():
        seconds = _time_model(case, f"{PROGRAMS_PATH}:{name}")
        yield Row(f"four methods on {label}, {case.label}", seconds, builtin_seconds, "the built-in", TARGET_RATIO)


def _time_model(case: Case, model: str) -> float:
    """Return the seconds of the whole call. Another family runs first, so that neither side pays for imports."""
    with create_worker() as worker:
        worker.submit(workbench_calls.time_first_call, cases.simulate_coins(100), OPTIONS).result()
        call = worker.submit(workbench_calls.time_first_call, replace(case, model=model), OPTIONS).result()
    verify_fits(case, call.fits)
    return call.call_seconds
