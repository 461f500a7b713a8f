"""Store finished fits in SQLite. Each task is one transaction, so it is saved completely or not at all."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, FileLock, Timeout

from workbench.errors import InputError
from workbench.results.storage import CHECKPOINT_FILE, RESULTS_FILE, OutputDirectory
from workbench.studies.outcomes import FitRecord, Task
from workbench.utils.text import format_list

# Only the design table is read across releases. It holds the package and schema versions, which guard the other two.
SCHEMA_VERSION = 2
SCHEMA = """
CREATE TABLE IF NOT EXISTS design (json TEXT);
CREATE TABLE IF NOT EXISTS tasks (
    cell_index INTEGER, is_batched INTEGER, first_replicate INTEGER,
    PRIMARY KEY (cell_index, is_batched, first_replicate)
);
CREATE TABLE IF NOT EXISTS fits (
    cell_index INTEGER, method_index INTEGER, replicate_index INTEGER,
    status TEXT, reason TEXT, reason_code TEXT, payload BLOB, platform_id INTEGER,
    PRIMARY KEY (cell_index, method_index, replicate_index)
);
"""
INSERT_TASK = "INSERT INTO tasks VALUES (:cell_index, :is_batched, :first_replicate)"
INSERT_FIT = f"""
INSERT OR REPLACE INTO fits (cell_index, {", ".join(FitRecord._fields)}) VALUES (?{", ?" * len(FitRecord._fields)})
"""
SELECT_FITS = f"""
SELECT {", ".join(FitRecord._fields)} FROM fits
WHERE cell_index = ? AND method_index = ? AND replicate_index >= ? AND replicate_index < ? ORDER BY replicate_index
"""
DESIGN_KEY_LABELS = {
    "files": "code",
    "versions": "library versions",
    "held_out": "held-out rows",
    "schema": "checkpoint format",
}
PACKAGE_NAME = "em-workbench"
ALL_REPLICATES = range(2**62)


class Checkpoint:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def load_finished_tasks(self) -> set[Task]:
        rows = self._connection.execute("SELECT cell_index, is_batched, first_replicate FROM tasks")
        return {Task(*row) for row in rows}

    def save_task(self, task: Task, records: Sequence[FitRecord]) -> None:
        with self._connection:
            self._connection.execute(INSERT_TASK, task._asdict())
            self._connection.executemany(INSERT_FIT, ((task.cell_index, *record) for record in records))

    def replace_record(self, cell_index: int, record: FitRecord) -> None:
        with self._connection:
            self._connection.execute(INSERT_FIT, (cell_index, *record))

    def load_records(self, cell_index: int, method_index: int, indices: range = ALL_REPLICATES) -> list[FitRecord]:
        """Return one method's saved records of the replicates `indices` of a cell, in replicate order."""
        rows = self._connection.execute(SELECT_FITS, (cell_index, method_index, indices.start, indices.stop))
        return list(map(FitRecord._make, rows))


@contextmanager
def open_checkpoint(directory: Path | None, design: Mapping[str, Any]) -> Iterator[Checkpoint]:
    """Lock and open the checkpoint in `directory`, which must be new or have the same `design`.

    If `directory` is None, the checkpoint is in memory.
    """
    design = {**design, "schema": SCHEMA_VERSION}
    with ExitStack() as stack:
        if directory is not None:
            _validate_directory(directory, design)
            stack.enter_context(_lock_directory(directory))
        try:
            connection = sqlite3.connect(directory / CHECKPOINT_FILE if directory else ":memory:")
            stack.enter_context(closing(connection))
            connection.executescript(SCHEMA)
            with connection:
                if (row := connection.execute("SELECT json FROM design").fetchone()) is None:
                    connection.execute("INSERT INTO design VALUES (?)", (json.dumps(design),))
                else:  # a concurrent run may have written it since the validation
                    _validate_same_design(json.loads(row[0]), design, directory)
            yield Checkpoint(connection)
        except sqlite3.OperationalError as error:
            raise InputError(f"Cannot write to {directory}: {error}. The work saved so far is kept.") from error
        except sqlite3.DatabaseError as error:
            raise InputError(f"{CHECKPOINT_FILE} in {directory} is damaged ({error}). Give another --out.") from error


def read_saved_design(directory: Path) -> dict[str, Any] | None:
    """Return the design of the checkpoint in `directory`, or None if there is no readable one. Nothing is written."""
    # Any other mode would roll back the journal of a killed run, or fail to. The design is never in that journal.
    uri = f"{(directory / CHECKPOINT_FILE).absolute().as_uri()}?immutable=1&mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.execute("PRAGMA writable_schema = ON")  # accepts a header that a killed run left ahead of the file
        for (text,) in connection.execute("SELECT json FROM design"):
            return json.loads(text)
    return None


def list_changed_keys(saved_design: Mapping[str, Any], design: Mapping[str, Any]) -> list[str]:
    return [key for key in design if saved_design.get(key) != design[key]]


def describe_design_change(saved_design: Mapping[str, Any], design: Mapping[str, Any]) -> str | None:
    """Return a clause that follows `a study that`, or None if the designs are equal."""
    saved_version, version = (item["versions"][PACKAGE_NAME] for item in (saved_design, design))
    if saved_version != version:
        return f"{PACKAGE_NAME} {saved_version} started, and this is version {version}"

    def describe_key(key: str) -> str:
        if key not in ("files", "versions"):
            return DESIGN_KEY_LABELS.get(key, key)
        saved, current = saved_design[key], design[key]
        names = [name for name in saved | current if saved.get(name) != current.get(name)]
        details = [f"{name} was {saved.get(name)}" for name in names] if key == "versions" else names
        return f"{DESIGN_KEY_LABELS[key]} ({format_list(details, max_count=4)})"

    changed_keys = list_changed_keys(saved_design, design)
    return f"differs in its {format_list(map(describe_key, changed_keys))}" if changed_keys else None


def _validate_directory(directory: Path, design: Mapping[str, Any]) -> None:
    """Raise `InputError`, without writing to `directory`, if it holds anything that `design` cannot resume."""
    if os.path.lexists(directory / CHECKPOINT_FILE):
        _validate_same_design(read_saved_design(directory) or design, design, directory)
    elif os.path.lexists(directory / RESULTS_FILE):
        raise InputError(
            f"{directory} already holds {RESULTS_FILE}, and no {CHECKPOINT_FILE} to resume from. Give another --out."
        )
    else:
        OutputDirectory(directory)  # raises if the directory holds part of another run or is not writable


def _lock_directory(directory: Path) -> AcquireReturnProxy:
    """Acquire the directory's lock, and return a context manager that releases it."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is working in {directory}. Wait for it, or give another --out.") from None


def _validate_same_design(saved_design: Mapping[str, Any], design: Mapping[str, Any], directory: Path | None) -> None:
    if change := describe_design_change(saved_design, design):
        raise InputError(
            f"{directory} holds a study that {change}. Results are never mixed, so nothing in it was changed. "
            "Give another --out, or resume it with the design, code and versions that started it."
        )
