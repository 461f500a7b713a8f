"""Whole processes, from launch to exit."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import cases, workbench_calls
from benchmarks.cases import Case
from benchmarks.peers import numpyro_nuts
from benchmarks.processes import (
    WORKBENCH,
    MissingPeerError,
    create_temporary_directory,
    get_empty_cache_environment,
    require_modules,
    run_process,
)
from benchmarks.reference import WrongAnswerError
from benchmarks.reference.fits import verify_fits
from benchmarks.reference.posterior import get_posterior
from benchmarks.table import Row


def measure_default_command(is_quick: bool) -> Iterator[Row]:
    """Time the command with no options. Both sides run twice, starting from empty caches."""
    case, seconds = cases.simulate_heights(1000), []
    with create_temporary_directory() as directory:
        data = _write_heights(case, directory)
        for run_name in ("first", "second"):
            process, fits = workbench_calls.run_compare_command(
                case.model, data, [], directory / run_name, get_empty_cache_environment(directory)
            )
            verify_fits(case, fits)
            if len(fits) != 6:
                raise WrongAnswerError(f"the command ran {len(fits)} methods")
            seconds.append(process.seconds)
        cold, cached = (_time_numpyro(case, data, name) for name in ("NumPyro", "NumPyro with JAX's disk cache"))
    label = f"six methods and the report, {case.label}, whole process"
    yield Row(f"{label}, first run", seconds[0], **cold)
    yield Row(f"{label}, second run", seconds[1], target=1, **cold)
    yield Row(f"{label}, second run of both", seconds[1], target=1, **cached)


def measure_startup(is_quick: bool) -> Iterator[Row]:
    runs = [run_process([*WORKBENCH, "--help"]) for _ in range(3 if is_quick else 8)]
    if "compare" not in runs[-1].output:
        raise WrongAnswerError("the help does not list the commands")
    yield Row("`workbench --help`", median(process.seconds for process in runs[1:]), limit=0.3)

    case = cases.simulate_heights(1000)
    with create_temporary_directory() as directory:
        process, fits = workbench_calls.run_compare_command(
            case.model, _write_heights(case, directory), ["--methods=em"], directory / "out"
        )
    verify_fits(case, fits)
    yield Row(f"`--methods em` and the report, {case.label}, whole process", process.seconds)


def _write_heights(case: Case, directory: Path) -> Path:
    np.savetxt(directory / "heights.csv", case.columns["x"], "%.17g", header="x", comments="")
    return directory / "heights.csv"


def _time_numpyro(case: Case, data: Path, name: str) -> dict[str, Any]:
    try:
        require_modules("numpyro")
    except MissingPeerError as error:
        return {"skipped": str(error)}
    reference, draws = get_posterior(case), data.with_name("draws.npz")
    arguments = json.dumps(reference.prior), json.dumps(case.start, default=np.ndarray.tolist)
    process = run_process(
        [sys.executable, "-m", numpyro_nuts.__name__, data, *arguments, draws], get_empty_cache_environment(data.parent)
    )
    with np.load(draws) as saved:
        return {
            "peer_measurement": process.seconds,
            "peer_name": name,
            "details": {"ess": reference.compute_verified_ess(dict(saved))},
        }
