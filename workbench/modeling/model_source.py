"""Parse the MODEL argument, and compute a model's checksum."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.modeling.callables import unwrap_function
from workbench.modeling.function_digest import compute_function_digest

DEFAULT_FUNCTION_NAME = "model"
CALLABLE_CHECKSUM_PREFIX = "function:"  # marks a digest of loaded code, as opposed to the SHA-256 of a file


@dataclass(frozen=True)
class FileReference:
    """`FILE.py` or `FILE.py:FUNCTION`."""

    filename: str
    function_name: str = DEFAULT_FUNCTION_NAME

    @property
    def path(self) -> Path:
        return Path(self.filename).expanduser()

    def __str__(self) -> str:
        return f"{self.filename}:{self.function_name}"

    def compute_checksum(self, content: bytes) -> str:
        """Return the SHA-256 of the file's `content`, followed by the function's name unless that is the default."""
        suffix = b"" if self.function_name == DEFAULT_FUNCTION_NAME else b"\0" + self.function_name.encode()
        return hashlib.sha256(content + suffix).hexdigest()


def parse_file_reference(source: str | Path) -> FileReference | None:
    """Return None unless `source` is FILE.py or FILE.py:FUNCTION. FILE may contain colons, as a Windows drive does."""
    if (text := str(source)).endswith(".py"):
        return FileReference(text)
    filename, _, function_name = text.rpartition(":")
    return FileReference(filename, function_name) if filename.endswith(".py") and function_name.isidentifier() else None


def compute_callable_checksum(function: Callable[..., Any]) -> str:
    return CALLABLE_CHECKSUM_PREFIX + compute_function_digest(function)


def find_file_reference(function: Callable[..., Any]) -> FileReference | None:
    """Return the name under which an imported file defines `function`, or None for a notebook's or a script's own."""
    module = sys.modules.get(getattr(unwrap_function(function), "__module__", None) or "__main__")
    path = Path(getattr(module, "__file__", None) or "").resolve()
    if module is None or module.__name__ == "__main__" or path.suffix != ".py" or not path.is_file():
        return None
    filename = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return next((FileReference(filename, name) for name, item in vars(module).items() if item is function), None)
