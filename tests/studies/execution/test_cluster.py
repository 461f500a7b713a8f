"""A Dask cluster on the loopback interface."""

import json
import logging
import socket
import threading
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from support.study_designs import FitWithUnpicklingHook, build_design, drop_timings
from support.study_processes import get_call_log, read_caller_pids, run_uninterrupted, start_module, wait_until
from support.study_programs import PLAIN_TRUTH, define_programs

import workbench
from workbench.evaluation.provenance import get_library_versions

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(autouse=True)
def require_dask():
    pytest.importorskip("distributed", reason="the cluster extra is not installed")


@pytest.fixture
def cluster(monkeypatch):
    """A cluster without workers. Those that a test adds are threads of this process, and so start at once."""
    from distributed import LocalCluster

    monkeypatch.setattr("workbench.studies.execution.cluster.POLL_INTERVAL_SECONDS", 0.05)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster


def test_cluster_gives_same_numbers_when_a_worker_is_killed(study_directory):
    expected_table, slow_flag = run_uninterrupted(), get_call_log(".slow")
    slow_flag.touch()
    directory = study_directory.parent  # the user's modules cannot be imported from there
    scheduler_file = directory / "scheduler.json"
    scheduler_options = [*LOOPBACK_OPTIONS, "--port", 0, "--scheduler-file", scheduler_file]
    with start_module("distributed.cli.dask_scheduler", *scheduler_options, cwd=directory):
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        command = ["distributed.cli.dask_worker", address, *LOOPBACK_OPTIONS, "--no-nanny", "--nthreads", 1]
        with start_module(*command, cwd=directory) as first, start_module(*command, cwd=directory) as second:

            def kill_first_worker(progress):
                if slow_flag.exists() and read_caller_pids().count(first.pid) > 1 and second.pid in read_caller_pids():
                    first.kill()
                    slow_flag.unlink()

            result = workbench.study("s.toml", scheduler=address, progress=kill_first_worker)
            assert first.wait(60) != 0
    assert set(read_caller_pids()) == {first.pid, second.pid}
    pd.testing.assert_frame_equal(drop_timings(result.replicates), expected_table, check_exact=True)


def test_unreachable_scheduler_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.studies.execution.cluster.CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unconnected_socket.getsockname()[1]}"
        with pytest.raises(workbench.InputError, match="No Dask scheduler answers"):
            workbench.study(build_design(), scheduler=address, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_study_reports_missing_workers_and_waits_for_them(cluster, monkeypatch):
    notices = []

    def start_worker(message):
        notices.append(message)
        if "has no workers" in message:
            cluster.scale(1)

    def stop_workers(progress):
        if progress.completed_fraction and len(notices) <= 2:
            wait_until(lambda: len(notices) == 2)
            cluster.scale(0)
            wait_until(lambda: len(notices) >= 3)

    monkeypatch.setattr("workbench.studies.execution.cluster.print_notice", start_worker)
    design = build_design(replicates=11)
    table = workbench.study(design, scheduler=cluster.scheduler_address, progress=stop_workers).replicates
    assert ["has no workers" in message for message in notices[:3]] == [True, False, True]
    pd.testing.assert_frame_equal(drop_timings(table), drop_timings(workbench.study(design, workers=1).replicates))


def test_adaptive_cluster_runs_and_resumes_a_study(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.reporting.output.write_report", lambda *arguments: None)
    cluster.adapt(minimum=0, maximum=1, interval="50ms")
    for count in (2, 11):
        result = workbench.study(build_design(replicates=count), scheduler=cluster.scheduler_address, out=tmp_path)
        assert result["performance"][0]["replicates"] == count


@pytest.mark.parametrize(
    ("statement", "expected_cause"),
    [
        ("open('missing-offset.txt')", "FileNotFoundError.*missing-offset.txt.*data files are not"),
        ("raise ConnectionResetError('database')", "ConnectionResetError: database"),
        ("import missing_library", "No module named 'missing_library'. Install it there"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("import threading; raise KeyError(threading.Lock())", "KeyError: <unlocked"),
    ],
)
def test_exception_on_a_worker_is_reported_with_its_cause(cluster, statement, expected_cause):
    cluster.scale(1)
    design = build_design(competitor={"mine": {"fit": FitWithUnpicklingHook(partial(exec, statement))}})
    with pytest.raises(workbench.InputError, match=f"On the Dask worker tcp://127.0.0.1:.*{expected_cause}"):
        workbench.study(design, scheduler=cluster.scheduler_address)


@pytest.mark.parametrize("is_late_worker", [False, True])
def test_worker_with_other_versions_is_refused(cluster, monkeypatch, is_late_worker):
    worker_versions = get_library_versions()

    def get_versions():
        is_client = threading.current_thread() is threading.main_thread()
        return worker_versions | {"python": "3.99.0", "no-such-library": "1.0"} if is_client else worker_versions

    for module in ("cluster", "payload"):
        monkeypatch.setattr(f"workbench.studies.execution.{module}.get_library_versions", get_versions)
    if not is_late_worker:
        cluster.scale(1)
        cluster.wait_for_workers(1)

    def start_worker(progress):
        assert is_late_worker
        cluster.scale(1)

    expected_message = rf"python is {worker_versions['python']} where the study uses 3.99.0; no-such-library is not"
    with pytest.raises(workbench.InputError, match=expected_message):
        workbench.study(build_design(), scheduler=cluster.scheduler_address, progress=start_worker)


def test_exception_inside_a_fit_is_named_in_the_summary(cluster):
    cluster.scale(1)
    design = build_design(
        methods=[], replicates=2, competitor={"mine": {"fit": lambda data: Path("absent.txt").stat()}}
    )
    assert "absent.txt" in repr(workbench.study(design, scheduler=cluster.scheduler_address))


def test_program_of_a_notebook_gives_the_same_numbers(cluster):
    cluster.scale(1)
    design = build_design(PLAIN_TRUTH, define_programs()["plain"], ["mle"], 2, starts=2)
    local, remote = workbench.study(design, workers=1), workbench.study(design, scheduler=cluster.scheduler_address)
    pd.testing.assert_frame_equal(drop_timings(remote.replicates), drop_timings(local.replicates), check_exact=True)
