"""A rerun of a study loses nothing that its directory holds."""

import pandas as pd
import pytest
from support.study_designs import build_design
from support.study_processes import read_files

import workbench


def run_study(directory, replicate_count):
    return workbench.study(build_design(replicates=replicate_count), workers=1, out=directory)


def test_fewer_replicates_go_to_a_subdirectory(tmp_path, capsys):
    table, files = run_study(tmp_path, 12).replicates, read_files(tmp_path)
    result = run_study(tmp_path, 3)
    assert (result.folder, workbench.load(result.folder)["replicates"]) == (tmp_path / "first-3", 3)
    pd.testing.assert_frame_equal(result.replicates, table[table.replicate <= 3], check_exact=True)
    assert files.items() <= read_files(tmp_path).items()
    assert "keeps its results of 12 replicates" in capsys.readouterr().err


def test_extension_keeps_edits_and_renders_each_saved_format(tmp_path):
    first_result = run_study(tmp_path, 3)
    workbench.report(tmp_path, "latex")
    edited_files = {name: (tmp_path / name).read_bytes() + b"\n" for name in ("replicates.csv", "results.json")}
    for name, content in edited_files.items():
        (tmp_path / name).write_bytes(content)
    run_study(tmp_path, 7)
    assert read_files(tmp_path / "backup-1") == edited_files
    assert "7 replicates" in (tmp_path / "report.tex").read_text()
    assert first_result.replicates.replicate.max() == 3


def test_unfinished_study_is_not_taken_by_another_command(tmp_path):
    def interrupt_study(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workbench.study(build_design(), out=tmp_path, progress=interrupt_study)
    with pytest.raises(workbench.InputError, match=r"already holds progress\.sqlite"):
        workbench.compare("heights", [160, 162, 176, 178], methods="em", out=tmp_path)
