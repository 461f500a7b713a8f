"""A study saved in format 1 still renders, and the user's text is escaped."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.study_designs import SEPARATED_TRUTH, build_design, find_row, fit_by_threshold

import workbench
from workbench.cli import main

SAVED_STUDY = Path(__file__).parents[1] / "fixtures" / "study-format-1"


def test_saved_study_of_format_1_renders(tmp_path):
    directory = shutil.copytree(SAVED_STUDY, tmp_path / "saved")
    assert main(["report", str(directory)]) == 0
    page = (directory / "report.md").read_text(encoding="utf-8")
    fragments = ["Which method wins where", "bias.svg", "coverage.svg", "zip-1.svg", "accuracy-against-time.svg"]
    fragments += ["Fits that failed", "ranks-1.svg", "workbench study study.toml"]
    indices = [page.index(fragment) for fragment in fragments]
    assert indices == sorted(indices)
    assert "it is judged on the others" in page  # that release's rankings did not count failures
    assert not any(rule in page for rule in ("breaks a tie", "the rankings count", "Failure rates are tested"))
    assert (directory / "report.html").read_text(encoding="utf-8").count("<figure") >= 7
    table, summary = pd.read_csv(directory / "tables" / "summary.csv"), workbench.load(directory)["summary"]
    assert (len(table), list(table)) == (len(summary), list(summary[0]))


def test_names_are_escaped(tmp_path):
    name = '=身高, "<script>$x$'
    design = build_design(methods=[], replicates=2, competitor={name: {"fit": fit_by_threshold}}, name=name)
    design["scenario"][0]["name"] = name
    result = workbench.study(design, workers=1, out=tmp_path)
    assert "<script>$x$" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert set(pd.read_csv(tmp_path / "replicates.csv").method) == {f"'{name}"}
    saved = json.loads((tmp_path / "results.json").read_bytes(), parse_constant=pytest.fail)
    assert saved["summary"][0]["scenario"] == name
    assert saved == result.results


def test_exit_status_is_1_if_no_method_gives_estimate(tmp_path, capsys):
    (tmp_path / "broken.py").write_text("def fit(data):\n    print('noise')\n    return data['y']\n")
    (tmp_path / "s.toml").write_text(
        'model = "poisson"\nreplicates = 2\n[competitor.mine]\nfit = "broken.py:fit"\n'
        "[[scenario]]\nrows = 20\ntruth = { weights = [0.5, 0.5], rates = [1, 9] }\n"
    )
    assert main(["study", str(tmp_path / "s.toml"), "--workers", "1", "--json", "--out", str(tmp_path / "out")]) == 1
    assert "broken.py, line 3" in json.loads(capsys.readouterr().out)["troubles"][0]["reason"]


def test_mostly_failing_competitor_is_behind_in_standings_findings_tables_and_figures():
    def fit_or_raise(data):
        if int(data["x"].sum()) % 3:
            raise RuntimeError("no estimate")
        return SEPARATED_TRUTH

    competitors = {"oracle": {"fit": fit_or_raise}, "threshold": {"fit": fit_by_threshold}}
    result = workbench.study(build_design(methods=[], replicates=30, competitor=competitors), workers=1)
    assert {(*row["leaders"], *row["behind_by_failures"]) for row in result["standings"]} == {("threshold", "oracle")}
    failure_rate = find_row(result["performance"], method="oracle")["failure_rate"]
    assert find_row(result["differences"], measure="failure_rate")["difference"] == failure_rate
    text = " ".join(repr(result).split())
    assert "oracle is ranked behind because it fails more often" in text
    assert "oracle†" in text
    labels = [label.get_text() for label in result.figures()["error-against-time"].axes[0].texts]
    assert labels == [f"{failure_rate:.0%} failed"]
