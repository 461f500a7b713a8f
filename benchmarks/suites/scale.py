"""Ten million rows: the time where they merge into few, and the memory where they do not."""

import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial

import numpy as np

from benchmarks import cases, workbench_calls
from benchmarks.cases import Case
from benchmarks.processes import create_temporary_directory, create_worker, run_in_new_process, run_process
from benchmarks.reference.fits import get_parameters, verify_fits
from benchmarks.reference.likelihood import verify_stationary
from benchmarks.table import Row, catch_failures

MIN_TIME_RATIO = 0.8  # two samples need different numbers of passes, so the large one may take a quarter longer
MAX_MEMORY_GB = 1.5
API_SCRIPT = """
import json, sys, numpy, workbench
print(json.dumps(workbench.compare("heights", numpy.load(sys.argv[1]), methods="em")["fits"]))
"""


def measure_duplicate_rows(is_quick: bool) -> Iterator[Row]:
    with create_worker() as workbench_worker:
        for name, simulate in (
            ("coins", cases.simulate_coins),
            ("rounded heights", partial(cases.simulate_heights, rounded=True)),
        ):
            yield from catch_failures(
                name, _compare_sizes, simulate, 100_000 if is_quick else 10_000_000, workbench_worker
            )


def _compare_sizes(simulate: Callable[[int], Case], row_count: int, workbench_worker: Executor) -> Iterator[Row]:
    small_case, large_case = simulate(10_000), simulate(row_count)
    tables = small_case.to_frequency_table(), large_case.to_frequency_table()
    # EM is given the rows unmerged, to include the cost of reading. The fits see the same table either way.
    for name, options, inputs in (("EM", {"methods": "em"}, (small_case, large_case)), ("six methods", {}, tables)):
        calls = [workbench_worker.submit(workbench_calls.time_warm_call, case, options).result() for case in inputs]
        for table, call in zip(tables, calls, strict=True):
            verify_fits(table, call.fits)
        details = {"whole_call_seconds": [call.call_seconds for call in calls]}
        label = f"{name}, {large_case.label}, once merged"
        yield Row(label, calls[1].fit_seconds, calls[0].fit_seconds, "ours on 10,000", MIN_TIME_RATIO, details=details)


def measure_memory(is_quick: bool) -> Iterator[Row]:
    case = cases.simulate_heights(100_000 if is_quick else 10_000_000)
    for interface in ("from an array in Python", "by the command from a CSV file"):
        label = f"peak memory of EM, {case.label}, {interface}"
        yield from catch_failures(label, _measure_peak_memory, label, case, "CSV" in interface)


def _measure_peak_memory(label: str, case: Case, uses_command: bool) -> Iterator[Row]:
    import polars

    with create_temporary_directory() as directory:
        if uses_command:
            polars.DataFrame(case.columns).write_csv(directory / "x.csv")
            arguments = case.model, directory / "x.csv", ["--methods=em"], directory / "out"
            process, fits = run_in_new_process(workbench_calls.run_compare_command, *arguments)
        else:
            np.save(directory / "x.npy", case.columns["x"])
            process = run_in_new_process(run_process, [sys.executable, "-c", API_SCRIPT, directory / "x.npy"])
            fits = json.loads(process.output)
    verify_stationary(case, get_parameters(fits["em"]))
    yield Row(label, process.peak_bytes / 1e9, limit=MAX_MEMORY_GB, unit="GB", details={"seconds": process.seconds})
