"""`workbench new`."""

import numpy as np
import pytest

import workbench
from workbench.cli import main

RNG = np.random.default_rng(0)
VALUES = np.r_[RNG.normal(-2, 1, 50), RNG.normal(3, 1, 30)].round(1)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_template_works_unedited(capsys):
    assert main(["new", "mine"]) == 0
    assert "workbench check mine.py" in capsys.readouterr().out
    assert main(["check", "mine.py"]) == main(["check", "mine.py", "--objective", "map", "--fix", "means=9,14"]) == 0
    assert "ascending" not in capsys.readouterr().out
    result = workbench.compare("mine.py", VALUES, methods="em,mle,em-map,map")
    assert [pair["agree"] for pair in result["agreement"]] == [True, True]
    last_step = workbench.steps("mine.py", VALUES)["steps"][-1]
    assert last_step["log_likelihood"] == pytest.approx(result["fits"]["mle"]["log_likelihood"])


def test_new_never_overwrites_file(tmp_path):
    (tmp_path / "mine.py").write_text("my work")
    assert main(["new", "mine.py"]) == 2
    assert (tmp_path / "mine.py").read_text() == "my work"


@pytest.mark.parametrize("name", ["", ".py", "..", "a\nb", "models/", None])
def test_new_rejects_invalid_name(name, tmp_path):
    with pytest.raises(workbench.InputError, match="cannot name a model"):
        workbench.new(name)
    assert list(tmp_path.iterdir()) == []
