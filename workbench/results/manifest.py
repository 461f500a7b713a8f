"""The checksums of a run's generated files, which distinguish them from files that the user edited or added."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

MANIFEST_FILE = ".checksums.json"
BINARY_SUFFIXES = (".pdf", ".nc")
CHUNK_SIZE = 1 << 20


def compute_checksum(path: Path) -> str | None:
    """Return the SHA-256 of the file's content, or None if `path` is not a readable file.

    Text is read with universal newlines, because Git and file transfers convert line endings without any edit.
    """
    if not path.is_file():
        return None
    digest = hashlib.sha256()
    try:
        with path.open(encoding="latin-1", newline="" if path.suffix in BINARY_SUFFIXES else None) as file:
            while chunk := file.read(CHUNK_SIZE):
                digest.update(chunk.encode("latin-1"))
    except PermissionError:
        return None
    return digest.hexdigest()


def list_file_names(directory: Path) -> list[str]:
    """Return the relative POSIX path of each file under `directory`."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def read_manifest(directory: Path) -> dict[str, str | None]:
    """Return the checksums by file name. Without a valid manifest, no file is known to be generated."""
    try:
        checksums = json.loads((directory / MANIFEST_FILE).read_bytes())
    except OSError, ValueError:
        return {}
    return checksums if isinstance(checksums, dict) else {}


def write_manifest(directory: Path, checksums: Mapping[str, str | None]) -> None:
    (directory / MANIFEST_FILE).write_bytes(f"{json.dumps(checksums, indent=1, sort_keys=True)}\n".encode())
