"""The run directory: validated before the work starts, written atomically, and updated without losing any edit."""

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from workbench.errors import InputError, OptionError
from workbench.results.manifest import MANIFEST_FILE, compute_checksum, list_file_names, read_manifest, write_manifest
from workbench.results.record import FORMAT_VERSION
from workbench.utils.notices import print_notice
from workbench.utils.text import format_list

RESULTS_FILE = "results.json"
CHECKPOINT_FILE = "progress.sqlite"
MEMBERSHIP_FILE = "membership.csv"
MAX_MEMBERSHIP_ROWS = 2_000_000  # a larger file takes hundreds of megabytes, so it is written only on request
RUN_ENTRY_NAMES = (
    RESULTS_FILE,
    "report.html",
    "report.md",
    "report.tex",
    "index.html",
    "draws.nc",
    MEMBERSHIP_FILE,
    "figures",
    "tables",
    CHECKPOINT_FILE,
)
DATA_FILE_PATTERN = re.compile(r"(.*/)?(results\.json|membership\.csv|replicates\.csv|draws[^/]*\.nc)")


class OutputDirectory:
    """The directory of a new run: `out`, or if that is None, a new directory under reports/ named `default_name`.

    Construct it before the work, so that an occupied or unwritable directory is rejected at once. Nothing remains on
    disk until `stage_files` exits. `path` is then the run's directory, a sibling of `out` if another run took `out`.
    """

    def __init__(self, out: str | os.PathLike[str] | None, default_name: str = "run") -> None:
        self._is_explicit = out is not None
        self.path = Path("reports", slugify(default_name)) if out is None else parse_output_path(out)
        if self._is_explicit and (names := [name for name in RUN_ENTRY_NAMES if os.path.lexists(self.path / name)]):
            raise InputError(
                f"{self.path} already holds {names[0]}, and a run is never written over. "
                "Give another --out, or remove that directory."
            )
        try:
            _verify_writable(self.path if self._is_explicit else self.path.parent)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot write to {self.path}: {_describe_error(error)}. Give another directory with --out."
            ) from None

    @classmethod
    def from_option(
        cls, out: str | os.PathLike[str] | OutputDirectory | None, default_name: str = "run"
    ) -> OutputDirectory:
        """Return `out` itself if it is an instance: a command validates `--out` before it imports the library."""
        return out if isinstance(out, OutputDirectory) else cls(out, default_name)

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield a hidden staging directory, which becomes the run if the block succeeds and is removed otherwise."""
        # An existing directory cannot be replaced by a rename: it may be a mount point or a working directory.
        is_existing = self._is_explicit and self.path.is_dir()
        parent = self.path if is_existing else self.path.parent
        with _convert_os_errors(self.path):
            parent.mkdir(parents=True, exist_ok=True)
            with _create_staging_directory(parent) as staging_directory:
                yield staging_directory
                # Only a report is ever rendered again, and the data files can be large.
                names = [name for name in list_file_names(staging_directory) if not DATA_FILE_PATTERN.fullmatch(name)]
                write_manifest(staging_directory, {name: compute_checksum(staging_directory / name) for name in names})
                if not (is_existing and _move_entries(staging_directory, self.path)):
                    target = self.path.resolve() if is_existing else self.path
                    self.path = _rename_to_unused_path(staging_directory, target)


@contextmanager
def replace_files(directory: Path, *, is_run: bool = False) -> Iterator[Path]:
    """Yield a hidden staging directory. If the block succeeds, its files replace those in `directory`.

    A replaced file is moved to a new backup directory, unless the manifest shows that it is generated and unedited.
    The manifest is updated if `is_run`. An error or an interrupt leaves `directory` unchanged.
    """
    with _convert_os_errors(directory), _create_staging_directory(directory) as staging_directory:
        yield staging_directory
        checksums = {name: compute_checksum(staging_directory / name) for name in list_file_names(staging_directory)}
        manifest = read_manifest(directory)
        backup_directory = next(path for i in count(1) if not os.path.lexists(path := directory / f"backup-{i}"))
        with ExitStack() as rollback:
            backup_names = _install_files(staging_directory, directory, checksums, manifest, backup_directory, rollback)
            if is_run:
                # The manifest is last, so after `kill -9` it never marks a file of the user's as generated.
                write_manifest(staging_directory, manifest | checksums)
                (staging_directory / MANIFEST_FILE).replace(directory / MANIFEST_FILE)
            rollback.pop_all()
    if backup_names:
        print_notice(
            f"Kept the earlier {format_list(backup_names, max_count=5)} in {backup_directory}, "
            f"as {'a file' if len(backup_names) == 1 else 'files'} that you may have edited."
        )


def parse_output_path(out: object) -> Path:
    """Return the path that the option `out` names, with `~` expanded."""
    if not (isinstance(out, str | os.PathLike) and os.fspath(out)):
        raise OptionError("out", f"must name a directory, not {out!r}.")
    return Path(out).expanduser()


def find_results_file(source: str | os.PathLike[str]) -> Path:
    """Return the path of results.json, given a run directory or the file itself."""
    path = Path(source).expanduser()
    return path if path.is_file() else path / RESULTS_FILE


def read_results(source: str | os.PathLike[str]) -> dict[str, Any]:
    """Read results.json from a run directory or from the file itself, and validate its format version."""
    path, hint = find_results_file(source), "Give the directory of a saved run."
    if not path.is_file():
        if path.with_name(CHECKPOINT_FILE).exists():
            hint = "It holds an unfinished study: run its `workbench study` command again to resume."
        raise InputError(f"There is no {RESULTS_FILE} in {source}. {hint}")
    try:
        results = json.loads(path.read_bytes(), parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). {hint}") from None
    if not isinstance(results, dict) or not isinstance(results.get("format"), int):
        raise InputError(f"{path} does not hold results of em-workbench. {hint}")
    if results["format"] != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {results['format']}, and this version reads format {FORMAT_VERSION}. "
            "Upgrade em-workbench."
        )
    return results


def slugify(name: str) -> str:
    """Return a safe file name. Letters of any script are kept."""
    return re.sub(r"[\W_]+", "-", name).strip("-").lower()[:60] or "run"


def _verify_writable(directory: Path) -> None:
    """Write and remove a file in `directory`, or in its nearest existing ancestor."""
    with suppress(FileNotFoundError):
        directory.stat()  # raises for a name that the file system cannot store
    ancestor = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    with _create_staging_directory(ancestor) as staging_directory:
        (staging_directory / RESULTS_FILE).write_text("{}")


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    directory = parent / f".partial-{uuid.uuid4().hex[:12]}"  # mkdtemp would make it readable only by its owner
    try:
        directory.mkdir()
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _convert_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {_describe_error(error)}. Nothing was saved or changed."
        ) from error


def _describe_error(error: Exception) -> str:
    return os.strerror(error.errno).lower() if isinstance(error, OSError) and error.errno else str(error)


def _rename_to_unused_path(source: Path, preferred_path: Path) -> Path:
    """Rename `source` to `preferred_path`, or to its first unused sibling with the suffix -2, -3 and so on.

    A rename cannot replace a non-empty directory, so only one of two concurrent runs gets each path.
    """
    for attempt in count(1):
        target = preferred_path if attempt == 1 else preferred_path.with_name(f"{preferred_path.name}-{attempt}")
        try:
            if not os.path.lexists(target):
                return source.rename(target)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
    raise AssertionError("unreachable")


def _install_files(
    source: Path,
    target: Path,
    checksums: Mapping[str, str | None],
    manifest: Mapping[str, str | None],
    backup_directory: Path,
    rollback: ExitStack,
) -> list[str]:
    """Move the files that `checksums` names from `source` to `target`. Return the names of those backed up."""
    backup_names = []
    for name in sorted(checksums, key=lambda name: name == RESULTS_FILE):
        path = target / name
        if (checksum := compute_checksum(path)) == checksums[name]:
            continue
        if checksum and checksum == manifest.get(name) and not path.is_symlink():
            _move_path(path, source / ".replaced" / name, rollback)
        elif os.path.lexists(path):
            _move_path(path, backup_directory / name, rollback)
            backup_names.append(name)
        _move_path(source / name, path, rollback)
    return backup_names


def _move_path(source: Path, target: Path, rollback: ExitStack) -> None:
    """Rename `source` to the unused path `target`, creating its parents. `rollback` reverses both.

    Each reversal is registered before its step, since an interrupt can arrive between any two statements.
    """

    def remove_if_empty(directory: Path) -> None:
        with suppress(OSError):
            directory.rmdir()

    def restore_source() -> None:
        if not os.path.lexists(source):
            target.rename(source)

    for parent in reversed(target.parents):
        if not parent.is_dir():
            rollback.callback(remove_if_empty, parent)
            parent.mkdir()
    rollback.callback(restore_source)
    source.rename(target)


def _move_entries(source: Path, target: Path) -> bool:
    """Move the entries of `source` into `target`, results.json last. Return False if `target` has any of the names."""
    lock_directory = target / ".moving-in"
    try:
        lock_directory.mkdir()
    except FileExistsError:
        return False
    with ExitStack() as stack, ExitStack() as rollback:
        stack.callback(lock_directory.rmdir)
        entries = sorted(source.iterdir(), key=lambda entry: entry.name == RESULTS_FILE)
        if any(os.path.lexists(target / entry.name) for entry in entries if entry.name != MANIFEST_FILE):
            return False
        (target / MANIFEST_FILE).unlink(missing_ok=True)  # `rm DIR/*` leaves the manifest of a removed run
        for entry in entries:
            _move_path(entry, target / entry.name, rollback)
        rollback.pop_all()
    return True
