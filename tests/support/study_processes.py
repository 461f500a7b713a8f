"""Helpers for the study tests that start real processes."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from support.study_designs import drop_timings

import workbench

TIMEOUT_SECONDS = 90


def get_call_log(suffix=""):
    """Return the file in which SLOW_FIT_SOURCE logs its calls or, with a `suffix`, one of its flag files."""
    return Path(os.environ["STUDY_CALLS"]).with_suffix(suffix)


def read_caller_pids():
    return [int(line) for line in get_call_log().read_text().split()]


def run_uninterrupted():
    """Return the replicates table of s.toml from a single process, and clear the call log."""
    table = workbench.study("s.toml", workers=1).replicates
    get_call_log().write_text("")
    return drop_timings(table)


def read_files(directory):
    """Return the content of each file under `directory`, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.05)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def start_module(*arguments, **keywords):
    """Yield the process of `python -m ARGUMENTS`, and kill it on exit."""
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **keywords) as process:
        try:
            yield process
        finally:
            process.kill()
