"""A digest of a function that has no file to hash, and the test for the user's own modules that it relies on."""

import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard

import numpy as np

from workbench.modeling.callables import list_closure_values


def compute_function_digest(function: Callable[..., Any]) -> str:
    """Return a SHA-256 digest of a function's bytecode and of the values and user functions that it refers to."""
    return hashlib.sha256(repr(_canonicalize_object(function, set())).encode()).hexdigest()


def is_user_module(module: ModuleType | None) -> TypeGuard[ModuleType]:
    """Return whether `module` is Python source that is not part of an installed library."""
    if type(module) is not ModuleType:  # a lazy module would load on attribute access
        return False
    return is_user_source(module.__name__, vars(module).get("__file__"))


def is_user_source(module_name: str, file: object) -> bool:
    if not (isinstance(file, str) and file.endswith(".py")) or module_name.partition(".")[0] == "workbench":
        return False
    # A .pth file or PYTHONPATH can add the site-packages of another environment.
    return not (file.startswith(_get_library_directories()) or "site-packages" in Path(file).parts)


def read_module_source(module: ModuleType) -> bytes:
    return Path(str(module.__file__)).read_bytes()


def _canonicalize_object(item: Any, visited_ids: set[int]) -> Any:
    """Return nested lists whose `repr` is the same in every process."""
    recurse = partial(_canonicalize_object, visited_ids=visited_ids)
    match item:
        case None | str() | bytes() | int() | float() | Path() | np.generic():
            return repr(item)
        case list() | tuple():
            return list(map(recurse, item))
        case set() | frozenset():
            return sorted(map(repr, item))
        case CodeType():
            return item.co_code, item.co_names, recurse(item.co_consts)
    if id(item) in visited_ids:
        return None
    visited_ids.add(id(item))
    match item:
        case Mapping():
            return [(repr(key), recurse(value)) for key, value in item.items() if not str(key).startswith("__")]
        case partial():
            return recurse((item.func, item.args, item.keywords))
        case MethodType():
            return recurse((item.__func__, item.__self__))
        case ModuleType():
            return read_module_source(item) if is_user_module(item) else item.__name__
        case FunctionType() | type() if _is_installed(item):
            return item.__qualname__
        case FunctionType():
            names = _iterate_global_names(item.__code__)
            global_values = {name: item.__globals__[name] for name in names if name in item.__globals__}.values()
            closure_values = list_closure_values(item)
            return recurse((item.__code__, item.__defaults__, item.__kwdefaults__, *closure_values, *global_values))
        case type():
            return recurse([*vars(item).values()])
    return repr(item.tolist()) if hasattr(item, "tolist") else recurse((type(item), getattr(item, "__dict__", None)))


def _is_installed(item: type | FunctionType) -> bool:
    module = sys.modules.get(getattr(item, "__module__", None) or "")
    return module is not None and module.__name__ != "__main__" and not is_user_module(module)


def _iterate_global_names(code: CodeType) -> Iterator[str]:
    # `co_names` also has attribute names, which in a notebook can be those of unrelated variables.
    yield from (item.argval for item in dis.get_instructions(code) if item.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_global_names(constant)


@cache
def _get_library_directories() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
