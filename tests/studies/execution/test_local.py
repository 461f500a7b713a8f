"""Local worker processes: signals, failures and the standard streams."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pandas as pd
import psutil
import pytest
from support.study_designs import SEPARATED_TRUTH, FitWithUnpicklingHook, build_design, drop_timings
from support.study_processes import (
    TIMEOUT_SECONDS,
    get_call_log,
    has_exited,
    read_caller_pids,
    run_uninterrupted,
    start_module,
    wait_until,
)

import workbench
from workbench.cli import main

COMMAND = ["study", "s.toml", "--workers", "2", "--json"]
EXIT_TIMEOUT_SECONDS = 20
# The parent waits for a worker's fit. The worker writes to file descriptor 1, as a C extension would.
UNGUARDED_SCRIPT = """
import os, pathlib, time
import workbench

print("script started")
parent_pid, marker = os.getpid(), pathlib.Path("worker-ran")

def fit(data):
    if os.getpid() != parent_pid:
        os.write(1, b"user output\\n")
        marker.touch()
    while not marker.exists():
        time.sleep(0.05)
    print("user output")
    assert not os.environ.get("PYTHONSAFEPATH")
    return truth

truth = {"weights": [0.5, 0.5], "means": [150, 190], "variances": [4, 4]}
design = workbench.Study("heights", [workbench.Scenario("a", 60, truth)], [], 2, competitors={"mine": {"fit": fit}})
print("failures:", workbench.study(design, workers=2)["performance"][0]["failures"])
"""

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def run_fit_function(fit, replicate_count=4, **keywords):
    """Run a study of `fit`, and assert that every replicate has an estimate and that no worker is left."""
    design = build_design(methods=[], replicates=replicate_count, competitor={"mine": {"fit": fit}})
    (row,) = workbench.study(design, **keywords)["performance"]
    assert (row["replicates"], row["failures"]) == (replicate_count, 0)
    assert not multiprocessing.active_children()


@contextmanager
def start_blocked_study(directory, finished_worker_calls):
    """Run the command until its worker is inside a fit that does not return. Yield the process and its descendants."""
    get_call_log(".slow").touch()
    keywords = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
    with start_module("workbench", *COMMAND, env=os.environ | {"PYTHONPATH": str(directory)}, **keywords) as process:
        try:
            wait_until(lambda: sum(pid != process.pid for pid in read_caller_pids()) > finished_worker_calls)
            get_call_log(".blocked").touch()
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            get_call_log(".slow").unlink()
            get_call_log(".blocked").unlink(missing_ok=True)


def get_library_lines(stderr):
    """Return the lines that are neither the user's prints nor progress. Two processes can interleave their prints."""
    return [line for line in stderr.replace("user output", "").splitlines() if line and not line.startswith("study:")]


@requires_posix
def test_sigkill_ends_workers_silently_and_command_resumes(study_directory, capsys):
    expected_table = run_uninterrupted()
    with start_blocked_study(study_directory, finished_worker_calls=2) as (process, descendants):
        with pytest.raises(workbench.InputError, match="Another run is working"):
            workbench.study("s.toml", out=True)
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: all(has_exited(child.pid) for child in descendants), EXIT_TIMEOUT_SECONDS)
        stdout, stderr = process.communicate()
    assert (stdout, get_library_lines(stderr)) == ("", [])
    capsys.readouterr()
    assert main(COMMAND) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["kind"] == "study"
    assert "Resuming" in output.err
    assert 40 <= len(read_caller_pids()) <= 40 + 3 + 3  # the tasks in progress, and the verified ones
    (output_directory,) = study_directory.glob("reports/*")
    table = drop_timings(workbench.load(output_directory).replicates)
    pd.testing.assert_frame_equal(table, expected_table, check_exact=True)


@requires_posix
def test_ctrl_c_exits_with_130_and_one_message(study_directory):
    with start_blocked_study(study_directory, finished_worker_calls=0) as (process, descendants):
        os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole process group
        stdout, stderr = process.communicate(timeout=EXIT_TIMEOUT_SECONDS)
        wait_until(lambda: all(has_exited(child.pid) for child in descendants), EXIT_TIMEOUT_SECONDS)
    expected_message = "workbench: Interrupted. Finished work is saved; run the same command to resume."
    assert (process.returncode, stdout, get_library_lines(stderr)) == (130, "", [expected_message])


@requires_posix
def test_worker_ignores_sigint_at_startup_and_gives_same_numbers(study_directory, capfd):
    expected_table = run_uninterrupted()

    def interrupt_worker(progress):
        """Hold this process back after its first task, and signal the worker until it has started a fit."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while progress.completed_fraction and set(read_caller_pids()) <= {os.getpid()}:
            assert time.monotonic() < deadline
            for child in multiprocessing.active_children():
                os.kill(child.pid, signal.SIGINT)
            time.sleep(0.01)

    table = workbench.study("s.toml", workers=2, progress=interrupt_worker).replicates
    pd.testing.assert_frame_equal(drop_timings(table), expected_table, check_exact=True)
    output = capfd.readouterr()
    assert (output.out, get_library_lines(output.err)) == ("", [])


def test_script_needs_no_main_guard_and_keeps_stdout_clean(tmp_path):
    (script_path := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    (working_directory := tmp_path / "work").mkdir()
    (working_directory / "signal.py").write_text("raise SystemExit('the working directory shadowed a library')")
    process = subprocess.run(
        [sys.executable, script_path], cwd=working_directory, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert (process.stdout, get_library_lines(process.stderr)) == ("script started\nfailures: 0\n", [])


def test_task_of_killed_worker_is_resubmitted(tmp_path, capfd):
    parent_pid, crash_marker, recovery_marker = os.getpid(), tmp_path / "crashed", tmp_path / "recovered"

    def fit(data):
        if os.getpid() == parent_pid:
            wait_until(recovery_marker.exists)
        elif crash_marker.exists():
            recovery_marker.touch()
        else:
            crash_marker.touch()
            os._exit(1)
        return SEPARATED_TRUTH

    run_fit_function(fit, workers=3)
    assert capfd.readouterr() == ("", "")


def test_short_study_does_not_wait_for_workers():
    start_time = time.monotonic()
    run_fit_function(FitWithUnpicklingHook(lambda: time.sleep(TIMEOUT_SECONDS)), workers=2)
    assert time.monotonic() - start_time < TIMEOUT_SECONDS / 2


def test_study_continues_if_workers_cannot_start(monkeypatch, capsys):
    def raise_os_error(*arguments, **keywords):
        raise OSError("no semaphores")

    monkeypatch.setattr("loky.ProcessPoolExecutor", raise_os_error)
    run_fit_function(lambda data: SEPARATED_TRUTH, workers=2)
    assert capsys.readouterr().err.count("no semaphores") == 1


def test_unpicklable_study_needs_one_process(monkeypatch):
    lock = threading.Lock()

    def fit(data):
        with lock:
            return SEPARATED_TRUTH

    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    run_fit_function(fit)
    with pytest.raises(workbench.InputError, match="Run it with one worker"):
        run_fit_function(fit, workers=2)
