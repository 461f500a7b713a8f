import sys

import pytest
from support.study_designs import SLOW_FIT_SOURCE, STUDENT_T_MODEL_SOURCE

STUDY_FILE = """
model = "heights"
methods = ["em"]
replicates = 40
held_out = 100
starts = 2
[competitor.slow]
fit = "slow.py:fit"
[[scenario]]
name = "tails"
rows = 60
simulate = { model = "tails.py" }
truth = { weights = [0.5, 0.5], means = [160, 180] }
"""


@pytest.fixture
def study_directory(tmp_path, monkeypatch):
    """The working directory of a study, s.toml, with a user's model, a module that it imports and a fit function."""
    directory = tmp_path / "project"
    directory.mkdir()
    for name, text in {
        "s.toml": STUDY_FILE,
        "tails.py": STUDENT_T_MODEL_SOURCE,
        "slow.py": SLOW_FIT_SOURCE,
        "study_tail_settings.py": "DOF = 5.0",
    }.items():
        (directory / name).write_text(text)
    (tmp_path / "calls").touch()
    monkeypatch.setenv("STUDY_CALLS", str(tmp_path / "calls"))
    monkeypatch.syspath_prepend(directory)
    monkeypatch.chdir(directory)
    monkeypatch.setattr("workbench.reporting.output.write_report", lambda *arguments, **keywords: None)
    sys.modules.pop("study_tail_settings", None)
    return directory
