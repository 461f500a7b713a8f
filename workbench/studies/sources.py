"""Load the model and competitor files of a study, and find the user's modules that they import."""

import ast
import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from workbench.errors import InputError
from workbench.modeling.function_digest import is_user_module, is_user_source
from workbench.modeling.loader import Model, ModelSource, load_model
from workbench.modeling.model_source import parse_file_reference


class SourceFiles:
    """Reads each file once, so that an edit during a study does not reach its workers."""

    def __init__(self, base_directory: Path, contents: Mapping[str, bytes] | None = None) -> None:
        self.base_directory = base_directory
        self.contents = dict(contents or {})  # by the path as the study spells it
        self.models: dict[str, Model] = {}
        self._temporary_directory: TemporaryDirectory | None = None

    def get_model(self, source: ModelSource) -> Model:
        if isinstance(source, Model) or callable(source):
            return load_model(source)
        if (name := str(source)) not in self.models:
            reference = parse_file_reference(name)
            located_name = f"{self.locate_file(reference.filename)}:{reference.function_name}" if reference else name
            self.models[name] = load_model(located_name)
        return self.models[name]

    def locate_file(self, name: str) -> Path:
        """Return the file's path if it is unchanged on this machine, or else that of a copy of the stored content."""
        path = (self.base_directory / Path(name).expanduser()).resolve()
        try:
            content = path.read_bytes()
            if self.contents.setdefault(name, content) == content:
                return path
        except OSError as error:
            if name not in self.contents:
                message = f"{path} cannot be read: {error.strerror}. Paths are relative to the study file."
                raise InputError(message) from None
        self._temporary_directory = self._temporary_directory or TemporaryDirectory(prefix="workbench-study-")
        copy_path = Path(self._temporary_directory.name, str(list(self.contents).index(name)), path.name)
        copy_path.parent.mkdir(exist_ok=True)
        copy_path.write_bytes(self.contents[name])
        return copy_path

    def find_imported_modules(self) -> dict[str, ModuleType]:
        """Return the user's modules that these files import, directly or indirectly, and that are loaded."""
        return {name: module for name in self._find_imported_files() if is_user_module(module := sys.modules.get(name))}

    def compute_checksums(self) -> dict[str, str]:
        imported_contents = {name: path.read_bytes() for name, path in self._find_imported_files().items()}
        checksums = {
            name: hashlib.sha256(text).hexdigest() for name, text in (self.contents | imported_contents).items()
        }
        return checksums | {name: model.checksum for name, model in self.models.items()}

    def _find_imported_files(self) -> dict[str, Path]:
        """Return the source file of each module of the user's that is imported, even inside a function not yet run."""
        paths: dict[str, Path] = {}
        search_path = [*(str((self.base_directory / name).parent) for name in self.contents), *sys.path]
        unscanned_sources = [(content, "") for content in self.contents.values()]
        while unscanned_sources:
            for name in _iterate_import_names(*unscanned_sources.pop()):
                if name not in paths and (file := _find_module_file(name, search_path)) and is_user_source(name, file):
                    path = paths[name] = Path(file)
                    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
                    unscanned_sources.append((path.read_bytes(), package))
        return paths


def _find_module_file(name: str, search_path: Sequence[str]) -> str | None:
    """Return the file that importing `name` loaded or would load, without importing anything."""
    if type(module := sys.modules.get(name)) is ModuleType:
        return vars(module).get("__file__")
    spec = None
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, search_path)) is None:
            return None
        search_path = list(spec.submodule_search_locations or ())
    return spec.origin if spec else None


def _iterate_import_names(source: bytes, package: str) -> Iterator[str]:
    """Yield every name that may be an imported module, with its parents. `package` resolves relative imports."""
    names = []
    with suppress(SyntaxError):  # in a module that is never imported
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    module_name = resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{module_name}.{alias.name}" for alias in node.names]
    for name in names:
        yield from accumulate(name.split("."), "{}.{}".format)
