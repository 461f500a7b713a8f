"""`workbench.new`."""

import os
import re
from importlib.resources import files
from pathlib import Path

from workbench.errors import InputError


def new(name: str | Path) -> Path:
    """Write a working model file, NAME.py, and return its path. An existing file is never overwritten."""
    text = os.fspath(name) if isinstance(name, str | os.PathLike) else ""
    path = Path(text if text.endswith(".py") else f"{text}.py").expanduser()
    if not (re.fullmatch(r"\w[\w .-]*", path.name.removesuffix(".py")) and text.isprintable()):
        raise InputError(f"{name!r} cannot name a model. Use letters, digits, - and _, as in `workbench new mine`.")
    template = (files("workbench.modeling") / "templates" / "model.py").read_bytes()
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with path.open("xb") as file:
            file.write(template)
    except FileExistsError:
        raise InputError(f"{path} already exists, and is left as it is. Choose another name.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another directory.") from None
    return path
