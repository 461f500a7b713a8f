"""Time the workbench through its API and its command. Run the functions that import it in a worker process."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.cases import Arrays, Case
from benchmarks.processes import WORKBENCH, ProcessResult, run_process
from benchmarks.timing import time_repeatedly


@dataclass(frozen=True)
class CallTiming:
    """Medians over repeats, summed over the methods."""

    call_seconds: (
        float  # all of workbench.compare: checking and merging the data, the fits, scoring and standard errors
    )
    fit_seconds: float  # the fits' `seconds` and `setup_seconds`
    fit_seconds_without_setup: float  # the fits' `seconds`
    fits: Mapping[str, Mapping[str, Any]]
    draws: Mapping[str, Arrays]


def _summarize_runs(runs: Sequence[tuple[float, Any]]) -> CallTiming:
    def compute_median_total(*keys: str) -> float:
        return median(sum(fit[key] for fit in result["fits"].values() for key in keys) for _, result in runs)

    last_result = runs[-1][1]
    draws = {method: last_result.draws(method) for method, fit in last_result["fits"].items() if fit.get("draws")}
    call_seconds = median(seconds for seconds, _ in runs)
    return CallTiming(
        call_seconds,
        compute_median_total("seconds", "setup_seconds"),
        compute_median_total("seconds"),
        last_result["fits"],
        draws,
    )


def time_first_call(case: Case, options: Mapping[str, Any]) -> CallTiming:
    """Time one call after the library is imported, as for a peer."""
    from workbench import compare

    data, keywords = case.to_compare_arguments()
    start_time = perf_counter()
    result = compare(case.model, data, **keywords, **options)
    return _summarize_runs([(perf_counter() - start_time, result)])


def time_warm_call(case: Case, options: Mapping[str, Any], budget_seconds: float = 1.5) -> CallTiming:
    """Time repeated calls after one that imports and compiles. Each call starts from the caller's arrays."""
    from workbench import compare

    data, keywords = case.to_compare_arguments()
    time_first_call(case, options)
    return _summarize_runs(time_repeatedly(lambda: compare(case.model, data, **keywords, **options), budget_seconds))


def format_init_options(case: Case) -> list[str]:
    return [f"--init={name}={','.join(map(repr, value.ravel().tolist()))}" for name, value in case.start.items()]


def run_compare_command(
    model: str, data: Path, options: Sequence[str], output_directory: Path, environment: Mapping[str, str] | None = None
) -> tuple[ProcessResult, dict[str, Any]]:
    """Run `workbench compare` as a process, and return it with the fits that it saved."""
    process = run_process([*WORKBENCH, "compare", model, data, *options, "--out", output_directory], environment)
    if not (output_directory / "report.html").exists():
        raise RuntimeError("the command wrote no report")
    return process, json.loads((output_directory / "results.json").read_text(encoding="utf-8"))["fits"]
