"""Resuming and extending a study, and refusing to mix it with another."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from support.study_designs import build_design, drop_timings
from support.study_processes import read_caller_pids, read_files, run_uninterrupted

import workbench

SAVED_STUDY_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "study-format-1"
VERSION_1_0_SCHEMA = """
CREATE TABLE design (json TEXT);
CREATE TABLE tasks (cell INTEGER, batched INTEGER, first INTEGER, PRIMARY KEY (cell, batched, first));
CREATE TABLE fits (
    cell INTEGER, entry INTEGER, replicate INTEGER, status TEXT, reason TEXT, numbers BLOB,
    PRIMARY KEY (cell, entry, replicate)
);
INSERT INTO tasks VALUES (0, 1, 0);
"""


def test_interrupted_study_resumes_and_extends(study_directory):
    expected_table = run_uninterrupted()

    def interrupt_study(progress):
        if len(read_caller_pids()) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workbench.study("s.toml", replicates=13, workers=1, out="out", progress=interrupt_study)
    assert workbench.study("s.toml", replicates=13, workers=1, out="out").replicates.replicate.max() == 13
    extended_table = workbench.study("s.toml", workers=1, out="out").replicates
    assert len(read_caller_pids()) == 40 + 2 * 3  # each resumption refits three replicates
    pd.testing.assert_frame_equal(drop_timings(extended_table), expected_table, check_exact=True)


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "expected_difference"),
    [
        ("s.toml", "160", "161", "scenarios"),
        ("s.toml", "starts = 2", "starts = 2\nseed = 5", "seed"),
        ("tails.py", "2.0), obs", "3.0), obs", "code"),
        ("slow.py", "0.75", "0.8", "code"),
        ("study_tail_settings.py", "5.0", "15.0", "code"),
    ],
)
def test_changed_study_is_not_mixed_with_saved_results(
    study_directory, capsys, file_name, old_text, new_text, expected_difference
):
    options, path = {"replicates": 1, "methods": "slow", "workers": 1}, study_directory / file_name
    output_directory = workbench.study("s.toml", out=True, **options).folder
    saved_results = (output_directory / "results.json").read_bytes()
    path.write_text(path.read_text().replace(old_text, new_text))
    with pytest.raises(workbench.InputError, match=f"differs in its {expected_difference}"):
        workbench.study("s.toml", out=output_directory, **options)
    assert workbench.study("s.toml", out=True, **options).folder != output_directory
    assert (output_directory / "results.json").read_bytes() == saved_results
    has_notice = f"{output_directory} holds a study that differs in its code" in capsys.readouterr().err
    assert has_notice == (expected_difference == "code")


@pytest.mark.parametrize(
    ("file_name", "expected_message"), [("results.json", "already holds results.json"), ("progress.sqlite", "damaged")]
)
def test_unrelated_file_in_output_directory_is_preserved(tmp_path, file_name, expected_message):
    (tmp_path / file_name).write_text("unrelated" * 100)
    with pytest.raises(workbench.InputError, match=expected_message):
        workbench.study(build_design(), out=tmp_path)
    assert (tmp_path / file_name).read_text() == "unrelated" * 100


@pytest.mark.parametrize("is_killed", [False, True])
def test_checkpoint_of_earlier_version_is_refused_and_preserved(tmp_path, is_killed):
    source = shutil.copytree(SAVED_STUDY_DIRECTORY, tmp_path / "source")
    with closing(sqlite3.connect(source / "progress.sqlite")) as connection:
        connection.executescript(VERSION_1_0_SCHEMA)
        connection.execute("INSERT INTO design VALUES (?)", [json.dumps({"versions": {"em-workbench": "1.0.0"}})])
        connection.commit()
        if is_killed:  # the transaction overflows the cache, so the copy has a journal to roll back
            connection.execute("PRAGMA cache_size = 1")
            connection.execute("INSERT INTO fits VALUES (0, 0, 0, '', '', zeroblob(1000000))")
        directory = shutil.copytree(source, tmp_path / "saved ?#")
    files = read_files(directory)
    assert ("progress.sqlite-journal" in files) == is_killed
    with pytest.raises(workbench.InputError, match=r"em-workbench 1\.0\.0 started.*Give another --out"):
        workbench.study(build_design(), out=directory)
    assert read_files(directory) == files
    assert len(workbench.load(directory).replicates)
