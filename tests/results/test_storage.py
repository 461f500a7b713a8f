import errno
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from workbench import InputError
from workbench.results.manifest import MANIFEST_FILE
from workbench.results.storage import OutputDirectory, read_results, replace_files
from workbench.utils.serialization import format_json


@pytest.fixture(autouse=True)
def _use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(output_directory, text="{}"):
    with output_directory.stage_files() as staging_directory:
        (staging_directory / "report.md").write_text(text)
        (staging_directory / "results.json").write_text(text)
    return output_directory.path


def read_working_directory():
    """Return the text of each file, and False for each directory, by path."""
    return {str(path): path.is_file() and path.read_text() for path in Path().rglob("*") if path.name != MANIFEST_FILE}


def test_run_appears_only_when_staging_succeeds():
    output_directory = OutputDirectory("deep/run")
    assert read_working_directory() == {}
    with output_directory.stage_files() as staging_directory:
        (staging_directory / "results.json").write_text("{}")
        assert not Path("deep/run").exists()
    assert set(read_working_directory()) == {"deep", "deep/run", "deep/run/results.json"}


def test_default_directories_are_unique_and_under_reports():
    paths = [str(write_files(OutputDirectory(None, "../Heights 身高"))) for _ in range(2)]
    assert paths == ["reports/heights-身高", "reports/heights-身高-2"]


def test_existing_run_is_not_overwritten():
    write_files(OutputDirectory("run"), "first")
    with pytest.raises(InputError, match="never written over"):
        OutputDirectory("run")
    assert Path("run/results.json").read_text() == "first"


def test_unrelated_files_are_preserved():
    Path("notes.txt").write_text("notes")
    assert write_files(OutputDirectory("."), "run") == Path()
    assert read_working_directory() == {"notes.txt": "notes", "report.md": "run", "results.json": "run"}


@pytest.mark.parametrize("out", ["file", "file/below", "nul\0", "x" * 300, ""])
def test_invalid_directory_is_rejected_on_construction(out):
    Path("file").write_text("")
    with pytest.raises(InputError, match="--out"):
        OutputDirectory(out)


@pytest.mark.parametrize("is_existing", [False, True])
@pytest.mark.parametrize(
    ("error", "expected_type"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), InputError)]
)
def test_error_during_staging_changes_nothing(is_existing, error, expected_type):
    write_files(OutputDirectory("earlier"))
    if is_existing:
        Path("run").mkdir()
    original_files = read_working_directory()

    def write_and_raise(staging_context):
        with staging_context as staging_directory:
            (staging_directory / "report.md").write_text("partial")
            raise error

    for staging_context in (OutputDirectory("run").stage_files(), replace_files(Path("earlier"))):
        with pytest.raises(expected_type):
            write_and_raise(staging_context)
        assert read_working_directory() == original_files


def test_interrupt_between_renames_is_rolled_back(monkeypatch):
    Path("run").mkdir()
    original_rename = Path.rename

    def rename_or_interrupt(path, target):
        if target == Path("run/results.json"):
            raise KeyboardInterrupt
        return original_rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_files(OutputDirectory("run"))
    assert read_working_directory() == {"run": False}


@pytest.mark.parametrize(("out", "is_existing"), [(None, False), ("run", False), ("run", True)])
def test_concurrent_runs_get_separate_directories(out, is_existing):
    if is_existing:
        Path(out).mkdir()
    output_directories, barrier = [OutputDirectory(out) for _ in range(8)], Barrier(8)

    def write_concurrently(index):
        barrier.wait()
        return write_files(output_directories[index], str(index))

    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(write_concurrently, range(8)))
    for name in ("results.json", "report.md"):
        assert [(path / name).read_text() for path in paths] == list("01234567")


def test_results_json_is_strict_and_lossless():
    results = {"a": [{"b": [[0.1 + 0.2, None]], "身": {}}, {"c": []}], "d": "\ud800\n"}
    assert json.loads(format_json(results)) == results
    with pytest.raises(ValueError, match="JSON"):
        format_json({"a": [float("nan")]})


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [(None, "no results.json"), ("{", "not valid"), ("[]", "not hold"), ('{"format": 2}', "Upgrade")],
)
def test_read_results_rejects_other_files(text, expected_message):
    if text:
        Path("results.json").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_results(".")
