"""EM from one given start, against the fastest peer that has the model."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from benchmarks import cases, workbench_calls
from benchmarks.cases import Case
from benchmarks.peer_timing import SHORT_PASS_COUNT, PeerTimings, time_peers
from benchmarks.processes import (
    create_temporary_directory,
    create_worker,
    get_empty_cache_environment,
    run_in_new_process,
)
from benchmarks.reference.fits import get_parameters, verify_fits
from benchmarks.reference.likelihood import run_reference_em, verify_passes
from benchmarks.table import Row, catch_failures

WORKBENCH_PASS_COUNT = 42  # a pass is too short to time with fewer


def measure_large_data(is_quick: bool) -> Iterator[Row]:
    case = cases.simulate_heights(20_000 if is_quick else 1_000_000)
    with create_worker() as peer_worker:
        timings = time_peers(case, peer_worker, whole_process=True)
    label = f"EM, {case.label}"
    with create_worker() as workbench_worker:
        yield from catch_failures(
            label, _measure_full_fit, f"{label}, compiled", case, workbench_worker, timings, 50, "always"
        )
        yield from catch_failures(
            label, _measure_full_fit, f"{label}, never compiled", case, workbench_worker, timings, None, "never"
        )
        yield from catch_failures(label, _measure_one_pass, case, workbench_worker, timings)
    yield from catch_failures(label, _measure_first_call, case, timings)
    yield from catch_failures(label, _measure_command, case, timings)


def measure_small_data(is_quick: bool) -> Iterator[Row]:
    selected_cases = [
        cases.simulate_heights(1000),
        cases.simulate_heights(500, "close"),
        cases.simulate_heights(2000, "three"),
    ]
    return _measure_cases(selected_cases[: 1 if is_quick else None], 3, "auto", peer_name="mclust")


def measure_other_shapes(is_quick: bool) -> Iterator[Row]:
    """Time other sizes, overlaps and component counts, which have no target."""
    scale = 1000 if is_quick else 10_000
    selected_cases = [
        cases.simulate_heights(30 * scale, "apart"),
        cases.simulate_heights(5 * scale, "close"),
        cases.simulate_heights(10 * scale, "four"),
        cases.simulate_gaussian(2 * scale, 3, 3),
    ]
    return _measure_cases(selected_cases, None, "auto")


def measure_families(is_quick: bool) -> Iterator[Row]:
    row_count = 5000 if is_quick else 100_000
    tables = [
        cases.simulate_coins(row_count),
        cases.simulate_poisson(row_count),
        cases.simulate_latent_class(row_count),
    ]
    selected_cases = [
        cases.simulate_gaussian(row_count, 10, 5),
        *(case.to_frequency_table() for case in tables),
        cases.simulate_regression(20_000),
    ]
    return _measure_cases(selected_cases, 5, "auto")


def _build_options(case: Case, **options: Any) -> dict[str, Any]:
    return {"methods": "em", "init": case.start, **options}


def _measure_cases(
    selected_cases: Iterable[Case], target: float | None, compile: str, peer_name: str | None = None
) -> Iterator[Row]:
    def measure_case(label: str, case: Case) -> Iterator[Row]:
        yield from _measure_full_fit(
            label, case, workbench_worker, time_peers(case, peer_worker, peer_name), target, compile
        )

    with create_worker() as workbench_worker, create_worker() as peer_worker:
        for case in selected_cases:
            family = "" if case.model == "heights" else f"`{case.model}`, "
            label = f"EM, {family}{case.label}{', as a frequency table' if case.is_frequency_table else ''}"
            yield from catch_failures(label, measure_case, label, case)


def _measure_full_fit(
    label: str, case: Case, workbench_worker: Executor, timings: PeerTimings, target: float | None, compile: str
) -> Iterator[Row]:
    call = workbench_worker.submit(workbench_calls.time_warm_call, case, _build_options(case, compile=compile)).result()
    verify_fits(case, call.fits)
    yield Row(
        label, call.fit_seconds, call_measurement=call.call_seconds, target=target, **timings.get_row_fields("seconds")
    )


def _measure_one_pass(case: Case, workbench_worker: Executor, timings: PeerTimings) -> Iterator[Row]:
    seconds, max_passes = [], min(WORKBENCH_PASS_COUNT, run_reference_em(case).passes)
    for passes in (SHORT_PASS_COUNT, max_passes):
        call = workbench_worker.submit(
            workbench_calls.time_warm_call, case, _build_options(case, compile="always", max_iter=passes)
        ).result()
        verify_passes(case, get_parameters(call.fits["em"]), passes)
        seconds.append(call.fit_seconds_without_setup)
    if seconds[1] <= seconds[0]:
        raise RuntimeError("the machine is too noisy to time one pass")
    pass_seconds = (seconds[1] - seconds[0]) / (max_passes - SHORT_PASS_COUNT)
    yield Row(f"one EM pass, {case.label}, compiled", pass_seconds, target=8, **timings.get_row_fields("pass"))


def _measure_first_call(case: Case, timings: PeerTimings) -> Iterator[Row]:
    with create_temporary_directory() as directory:
        call = run_in_new_process(
            workbench_calls.time_first_call,
            case,
            _build_options(case),
            environment=get_empty_cache_environment(directory),
        )
    verify_fits(case, call.fits)
    label = f"EM, {case.label}, first call, all set-up counted"
    yield Row(label, call.call_seconds, target=20, **timings.get_row_fields("seconds"))


def _measure_command(case: Case, timings: PeerTimings) -> Iterator[Row]:
    with create_temporary_directory() as directory:
        np.save(directory / "x.npy", case.columns["x"])
        options = ["--methods=em", *workbench_calls.format_init_options(case)]
        process, fits = workbench_calls.run_compare_command(
            case.model, directory / "x.npy", options, directory / "out", get_empty_cache_environment(directory)
        )
    verify_fits(case, fits)
    yield Row(
        f"EM, {case.label}, the command's first run, whole process",
        process.seconds,
        **timings.get_row_fields("process"),
    )
