"""Run timed code in child processes, so that no library's imports, threads or caches affect another's."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

WORKBENCH = (sys.executable, "-m", "workbench")


class MissingPeerError(Exception):
    """A peer is not installed."""


def require_modules(*modules: str) -> None:
    if absent_modules := [module for module in modules if find_spec(module) is None]:
        raise MissingPeerError(f"no {' or '.join(absent_modules)}: pip install '.[peers]'")


def _initialize_worker(environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
    os.dup2(2, 1)  # standard output is the table's alone
    warnings.simplefilter("ignore")


def create_worker(environment: Mapping[str, str] | None = None) -> ProcessPoolExecutor:
    """Return a pool of one new process, which persists between submitted calls."""
    return ProcessPoolExecutor(1, get_context("spawn"), _initialize_worker, (environment or {},))


def run_in_new_process[T](
    function: Callable[..., T], *arguments: Any, environment: Mapping[str, str] | None = None
) -> T:
    with create_worker(environment) as process:
        return process.submit(function, *arguments).result()


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="workbench-benchmarks-") as directory:
        yield Path(directory)


def get_empty_cache_environment(directory: Path) -> dict[str, str]:
    """Return environment variables that point every compilation cache into `directory`."""
    names = ("XDG_CACHE_HOME", "WORKBENCH_CACHE", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")
    return {name: str(directory / name.lower()) for name in names}


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    peak_bytes: int  # on Linux never below the caller's own peak, so measure memory from a new process
    output: str


def run_process(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> ProcessResult:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start_time = perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=errors, env={**os.environ, **(environment or {})})
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = perf_counter() - start_time, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            raise RuntimeError(f"exit status {child.returncode}: {errors.read()[-400:]}")
        return ProcessResult(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output.read())
