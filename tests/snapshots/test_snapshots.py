"""Pin the file names, CSV headers, saved keys and seeded numbers of every kind of result.

Python names can leak into saved files and random streams, so a rename could change both silently. After an intended
change, run this file and tests/api/test_demo.py with UPDATE_SNAPSHOTS=1, and review expected/.
"""

import shlex
import shutil
from importlib.resources import files
from pathlib import Path

import pytest
from support.snapshots import assert_matches_snapshot

from workbench.cli import main

HERE = Path(__file__).parent
INPUT_DIRECTORIES = (files("workbench") / "examples", HERE.parent / "fixtures", HERE / "inputs")
POISSON = "compare poisson death-notices.csv --column notices --count days --methods em,mle,em-map --out out"
# The commands of each case run in order. The last one's standard output is captured too.
CASES = {
    "heights": ["compare heights galton.csv --labels sex --draws 400 --chains 4 --out out"],
    "coins": ["compare two-coins two-coins.csv --draws 400 --chains 4 --out out"],
    "gaussian": ["compare gaussian faithful.csv --methods em,map,svi --draws 200 --out out"],
    "regression": ["compare regression tones.csv --column tuned --predictor stretchratio --methods em,mle --out out"],
    "latent-class": ["compare latent-class titanic.csv --count Freq --methods em-map,hard-em --out out"],
    "poisson": [POISSON, "report out --format latex"],
    "predict": [POISSON, "predict out --json"],
    "bootstrap": [POISSON, "predict out --bootstrap 20 --json"],
    "simulate": [POISSON, "predict out --simulate 30 --out out/simulated.csv"],
    "select": [
        "select heights faithful.csv --column waiting --components 1-2 --criteria all --folds 3 --replicates 19 "
        "--draws 400 --out out"
    ],
    "steps": ["steps two-coins two-coins.csv --init probs=0.6,0.5 --out out"],
    "check": ["check coins --update updates.py:step_with_wrong_divisor --out out"],
    "study": ["study study.toml --workers 1 --out out"],
    "calibration": ["study calibration.toml --workers 1 --out out"],
}


@pytest.mark.parametrize("name", CASES)
def test_result_matches_snapshot(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for directory in INPUT_DIRECTORIES:
        for path in directory.iterdir():
            if path.is_file() and path.name in " ".join(CASES[name]):
                shutil.copy(path, tmp_path)
    for command in CASES[name]:
        assert main(shlex.split(command)) == (1 if name == "check" else 0)
        standard_output = capsys.readouterr().out
    assert_matches_snapshot(name, tmp_path / "out", standard_output)
