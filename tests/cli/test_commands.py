"""The commands `compare`, `report` and `models`, and the modules that they import."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd

import workbench
from workbench.cli import main

SAVED_RUN = Path(__file__).parents[1] / "fixtures" / "run-format-1"
TABLE = pd.DataFrame({"x": [9.0, 1, 2, None, 8, 2, 11, 0.5, 7], "n": [3, 2, 4, 1, 5, 1, 2, 2, 0]})
SLOW_MODULES = {"arviz", "xarray", "pandas", "matplotlib.pyplot"}


def list_imported_modules(code, working_directory):
    """Run `code` in a new interpreter, assert that it logs only progress, and return the names in `sys.modules`."""
    script = f"import sys, workbench; from workbench.cli import main; {code}; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], cwd=working_directory, capture_output=True, text=True)
    assert (process.returncode, re.sub(r"(?m)^\S+: \d+%\n", "", process.stderr)) == (0, "")
    return set(process.stdout.splitlines()[-1].split())


def test_report_imports_no_torch(tmp_path):
    modules = list_imported_modules(f"assert main(['report', {str(SAVED_RUN)!r}, '--out', 'pages']) == 0", tmp_path)
    assert not modules & {"torch", *SLOW_MODULES}


def test_summary_imports_no_matplotlib(tmp_path):
    assert "matplotlib" not in list_imported_modules(f"repr(workbench.load({str(SAVED_RUN)!r}))", tmp_path)


def test_compare_with_em_imports_no_arviz(tmp_path):
    TABLE.dropna().x.repeat(TABLE.dropna().n).to_csv(tmp_path / "x.csv", header=False, index=False)
    modules = list_imported_modules("assert main(['compare', 'heights', 'x.csv', '--methods', 'em']) == 0", tmp_path)
    assert not modules & SLOW_MODULES


def test_command_in_the_report_reproduces_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(x=-TABLE.x).rename(columns={"x": "-it's $x"}).to_csv("my data.csv", index=False)
    options = {"init": {"means": [-1, -9.123456789]}, "prior": {"dof": 4}, "equal_variance": True, "max_iter": 2}
    original = workbench.compare(
        "heights", "my data.csv", column="-it's $x", count="n", methods="em-map", out="a", **options
    )
    [command] = re.findall(r"^workbench compare .*", Path("a/report.md").read_text(), re.MULTILINE)
    assert main([*shlex.split(command)[1:], "--json"]) == 0
    printed_results = json.loads(capsys.readouterr().out)
    assert printed_results["fits"]["em-map"]["estimate"] == original["fits"]["em-map"]["estimate"]
    assert printed_results == workbench.load("reports/heights-my-data").results


def test_models_lists_models_methods_and_settings(capsys):
    assert main(["models"]) == 0
    output, catalog = capsys.readouterr().out, workbench.models()
    assert catalog["models"]["heights"]["settings"] == {"equal_variance": False}
    assert all(name in output for name in (*catalog["models"], *catalog["methods"], "--equal-variance"))


def test_error_message_escapes_control_characters(capsys):
    assert main(["compare", "heights", "data.csv", "--init", "\x1b[2Jmeans=x"]) == 2
    assert capsys.readouterr().err.startswith("workbench: --init \\x1b[2Jmeans=x")
