"""Updating a run directory keeps every file that the user edited or added."""

import itertools
import shutil
from pathlib import Path

import pytest

import workbench
from workbench.results.storage import OutputDirectory, replace_files

SAVED_RUN = Path(__file__).parents[1] / "fixtures" / "format-1" / "compare-frequencies"
FIRST_FILES = {"results.json": b"{}\n", "report.md": b"a\nb\n", "tables/fits.csv": b"1\n", "figures/f.pdf": b"%\n"}
SECOND_FILES = {"report.md": b"c\nd\n", "tables/fits.csv": b"2\n", "figures/f.pdf": b"%\n", "report.tex": b"tex\n"}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def read_files(directory, pattern="[!.]*"):
    paths = (path for path in directory.rglob(pattern) if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def update_run(directory, files=SECOND_FILES):
    with replace_files(directory, is_run=True) as staging_directory:
        write_files(staging_directory, files)


@pytest.fixture
def run_directory(tmp_path):
    with OutputDirectory(tmp_path / "run").stage_files() as staging_directory:
        write_files(staging_directory, FIRST_FILES)
    return tmp_path / "run"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_unedited_run_is_updated_silently(run_directory, capsys, newline):
    for name in ("report.md", "tables/fits.csv", ".checksums.json"):
        (run_directory / name).write_bytes((run_directory / name).read_bytes().replace(b"\n", newline))
    for files in (SECOND_FILES, {"report.md": b"e\n"}, SECOND_FILES):
        update_run(run_directory, files)
    assert read_files(run_directory) == FIRST_FILES | SECOND_FILES
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("report.md", b"a\r\nb\r\nmine\r\n"),
        ("report.md", "a\nb\n".encode("utf-16")),
        ("tables/fits.csv", b""),
        ("figures/f.pdf", b"%\r\n"),
        ("report.tex", b"added"),
    ],
)
def test_edited_or_added_file_is_backed_up(run_directory, capsys, name, content):
    write_files(run_directory, {name: content, "tables/mine.csv": b"mine"})
    update_run(run_directory)
    assert read_files(run_directory) == FIRST_FILES | SECOND_FILES | {
        f"backup-1/{name}": content,
        "tables/mine.csv": b"mine",
    }
    assert f"{name} in {run_directory / 'backup-1'}" in capsys.readouterr().err


def test_backups_are_never_overwritten(run_directory):
    for content in (b"first edit", b"second edit"):
        write_files(run_directory, {"report.md": content})
        update_run(run_directory)
    files = read_files(run_directory)
    assert (files["backup-1/report.md"], files["backup-2/report.md"]) == (b"first edit", b"second edit")


@pytest.mark.parametrize("manifest", [None, b"[]", b"\xff{"])
def test_run_without_manifest_backs_up_only_files_that_change(run_directory, manifest):
    (run_directory / ".checksums.json").unlink()
    write_files(run_directory, {".checksums.json": manifest} if manifest else {})
    update_run(run_directory)
    update_run(run_directory, FIRST_FILES)
    backups = {f"backup-1/{name}": FIRST_FILES[name] for name in ("report.md", "tables/fits.csv")}
    assert read_files(run_directory) == SECOND_FILES | FIRST_FILES | backups


def test_link_and_directory_in_place_of_a_file_are_kept(run_directory, tmp_path):
    (run_directory / "report.md").rename(tmp_path / "paper.md")
    (run_directory / "report.md").symlink_to(tmp_path / "paper.md")
    write_files(run_directory, {"report.tex/notes.txt": b"notes"})
    update_run(run_directory)
    assert (run_directory / "backup-1/report.md").readlink().read_bytes() == FIRST_FILES["report.md"]
    assert (run_directory / "backup-1/report.tex/notes.txt").read_bytes() == b"notes"


@pytest.mark.parametrize("is_after_rename", [False, True])
def test_interrupt_at_any_rename_changes_nothing(run_directory, monkeypatch, is_after_rename):
    write_files(run_directory, {"tables/fits.csv": b"mine"})
    original_files, original_paths = read_files(run_directory, "*"), set(run_directory.rglob("*"))
    original_rename = Path.rename

    def rename_or_interrupt(path, target):
        is_interrupted = next(call_indices) == 0
        if is_after_rename or not is_interrupted:
            original_rename(path, target)
        assert b"mine" in read_files(run_directory).values()  # so `kill -9` here loses nothing
        if is_interrupted:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", rename_or_interrupt)
    for interrupt_index in range(5):
        call_indices = itertools.count(-interrupt_index)
        with pytest.raises(KeyboardInterrupt):
            update_run(run_directory)
        assert (read_files(run_directory, "*"), set(run_directory.rglob("*"))) == (original_files, original_paths)


def test_emptied_directory_takes_a_new_run(run_directory):
    for path in run_directory.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with (output_directory := OutputDirectory(run_directory)).stage_files() as staging_directory:
        write_files(staging_directory, {"report.md": b"new"})
    assert (output_directory.path, read_files(run_directory)) == (run_directory, {"report.md": b"new"})


def test_report_keeps_edits_in_every_format(tmp_path, capsys):
    directory, formats = workbench.load(SAVED_RUN).save(tmp_path / "run"), ["html", "md", "latex"]
    workbench.report(directory, formats)
    generated_files = read_files(directory)
    assert not any(name.startswith("backup") for name in generated_files)
    edited_files = {name: content + b"mine" for name, content in generated_files.items() if name != "results.json"}
    write_files(directory, edited_files)
    workbench.report(directory, formats)
    assert read_files(directory) == generated_files | {f"backup-1/{name}": edited_files[name] for name in edited_files}
    assert capsys.readouterr().err.count("\n") == 1
