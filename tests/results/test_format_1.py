"""Results that release 1.0.0 saved open whole: one run of each kind and each plot type."""

import csv
import json
from pathlib import Path

import pytest

import workbench

RUN_DIRECTORIES = sorted((Path(__file__).parents[1] / "fixtures" / "format-1").iterdir())
parametrize_runs = pytest.mark.parametrize("run_directory", RUN_DIRECTORIES, ids=lambda path: path.name)


def read_tables(run_directory):
    """Return each table's columns, with their numeric cells only, because text may be reworded."""

    def parse_cell(text):
        try:
            return float(text)
        except ValueError:
            return None

    tables = {}
    for path in (run_directory / "tables").glob("*.csv"):
        header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
        tables[path.name] = [(name, [parse_cell(row[index]) for row in rows]) for index, name in enumerate(header)]
    return tables


@parametrize_runs
def test_run_keeps_every_key_table_and_figure(run_directory, tmp_path):
    saved_results = json.loads((run_directory / "results.json").read_text())
    workbench.load(run_directory).save(tmp_path / "copy")
    assert json.loads((tmp_path / "copy" / "results.json").read_text()) == saved_results
    tables, saved_tables = read_tables(tmp_path / "copy"), read_tables(run_directory)
    assert tables.keys() == saved_tables.keys()
    for name, saved_columns in saved_tables.items():  # later releases may append columns
        assert tables[name][: len(saved_columns)] == saved_columns
    figure_names = {path.stem for path in (tmp_path / "copy").glob("figures/*.svg")}
    assert figure_names == set((run_directory / "figures.txt").read_text().split())


def test_saved_fit_scores_its_data_as_it_did():
    fixtures = RUN_DIRECTORIES[0].parents[1]
    run = workbench.load(fixtures / "format-1" / "compare-lines")
    prediction = run.fit("em").predict(fixtures / "tones.csv").to_frame()
    assert prediction["log_likelihood"].sum() == pytest.approx(run["fits"]["em"]["log_likelihood"], abs=1e-9)
