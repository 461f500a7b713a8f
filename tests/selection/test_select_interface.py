"""The options of `select`, and the run that the command saves."""

import json
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import workbench
from workbench.catalog.criteria import parse_component_counts
from workbench.cli import main

FAITHFUL = Path(str(files("workbench"))) / "examples/faithful.csv"
INVALID_COMPONENTS = ("0-3", "5-2", "1-999999999999", "two", "", [], 2.5, True)


@pytest.mark.parametrize(
    ("requested", "expected"),
    [("1-3", [1, 2, 3]), ("4, 1-2", [1, 2, 4]), (3, [3]), (range(2, 4), [2, 3]), (np.array([2, 1, 2]), [1, 2])],
)
def test_component_counts_are_parsed_from_each_form(requested, expected):
    assert parse_component_counts(requested) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"components": value}, "--components") for value in INVALID_COMPONENTS),
        ({"criteria": "dic"}, "no criterion 'dic'"),
        ({"criteria": "held-out", "folds": 1}, "--folds"),
        ({"criteria": "held-out", "folds": 500}, "cannot fill"),
        ({"criteria": "lrt", "replicates": 5}, "cannot reach"),
        ({"alpha": 5}, "--alpha"),
        ({"init": {"means": [50, 80]}}, "takes no init"),
        ({"components": "2-3", "fix": {"weights": [0.5, 0.5]}}, "--fix weights"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(workbench.InputError, match=message):
        workbench.select("heights", FAITHFUL, column="waiting", **options)


def test_command_saves_reproducible_and_loadable_run(tmp_path, capsys):
    arguments = ["select", "heights", str(FAITHFUL), "--column", "waiting", "--components", "1-2", "--equal-variance"]
    arguments += ["--criteria", "held-out,lrt", "--folds", "2", "--replicates", "19", "--starts", "2", "--seed", "3"]
    assert main([*arguments, "--json", "--out", str(tmp_path / "run")]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results == json.loads((tmp_path / "run/results.json").read_text())
    assert (tmp_path / "run/report.html").stat().st_size
    assert len((tmp_path / "run/membership.csv").read_text().splitlines()) == 273

    lines = (tmp_path / "run/report.md").read_text().splitlines()
    reported_arguments = shlex.split(next(line for line in lines if line.startswith("workbench select")))[1:]
    assert main([*reported_arguments, "--out", str(tmp_path / "repeated")]) == 0
    assert "The criteria agree" in capsys.readouterr().out
    repeated = workbench.load(tmp_path / "repeated")
    assert repeated["tests"] == results["tests"]
    assert repeated["table"][1]["held_out"] == results["table"][1]["held_out"]
    assert repeated.fit().score() == pytest.approx(-1034.00176, abs=1e-4)

    assert main([*arguments, "--out", str(tmp_path / "run")]) == 2
    script = "import sys, workbench; repr(workbench.load(sys.argv[1])); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "run"], check=False).returncode == 0
