"""Inspect a callable through its decorators, partial applications and Pyro handlers."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from pyro.poutine.messenger import Messenger

_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_MAX_WRAPPER_DEPTH = 32


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, or of what it wraps if it takes only `*args` and `**kwargs`."""
    for _ in range(_MAX_WRAPPER_DEPTH):
        signature = _read_signature(function)
        if not _is_variadic(signature) or (wrapped := _find_wrapped_callable(function)) is None:
            break
        if isinstance(function, partial) and wrapped is function.func:
            return _read_signature(partial(_create_stub(get_signature(wrapped)), *function.args, **function.keywords))
        function = wrapped
    return signature


def get_named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `function` without `*args` and `**kwargs`."""
    return {name: item for name, item in get_signature(function).parameters.items() if item.kind not in _VARIADIC_KINDS}


def count_positional_arguments(parameters: Mapping[str, inspect.Parameter], given_names: Collection[str]) -> int:
    """Return how many leading arguments can be passed by position, which is all that some decorators forward."""
    leading = takewhile(lambda item: item.name in given_names and item.kind != item.KEYWORD_ONLY, parameters.values())
    return len(list(leading))


def unwrap_function(function: Callable[..., Any]) -> Any:
    """Return the innermost callable, which is the one that the user wrote."""
    for _ in range(_MAX_WRAPPER_DEPTH):
        function = inspect.unwrap(function)
        is_wrapper = isinstance(function, partial) or _is_variadic(_read_signature(function))
        if not is_wrapper or (wrapped := _find_wrapped_callable(function)) is None:
            break
        function = wrapped
    return function


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the name of a function. A callable object and its `forward` method have the name of their class."""
    if isinstance(module := getattr(function, "__self__", None), torch.nn.Module):
        return type(module).__name__
    return getattr(function, "__name__", type(function).__name__)


def get_source_path(function: Callable[..., Any]) -> Path:
    """Return the file name that tracebacks give for `function`. The file need not exist."""
    definition = unwrap_function(function)
    code = getattr(definition, "__code__", None) or getattr(type(definition).__call__, "__code__", None)
    return Path(code.co_filename if code else "your code")


def list_closure_values(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not assigned yet
            values.append(cell.cell_contents)
    return values


def _read_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        # Annotations may use names that are imported only for type checking.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    except TypeError, ValueError:  # a function of an extension module
        return inspect.Signature()


def _create_stub(signature: inspect.Signature) -> Callable[..., Any]:
    def stub() -> None: ...

    vars(stub)["__signature__"] = signature
    return stub


def _is_variadic(signature: inspect.Signature) -> bool:
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    return bool(kinds) and all(kind in _VARIADIC_KINDS for kind in kinds)


def _find_wrapped_callable(function: Callable[..., Any]) -> Callable[..., Any] | None:
    if isinstance(function, partial):
        match function.args:
            case [Messenger(), wrapped, *arguments]:  # a Pyro handler, with which `partial` merges its own arguments
                return partial(wrapped, *arguments, **function.keywords)
        return function.func
    if isinstance(function, torch.nn.Module):
        return function.forward
    if inspect.isfunction(function):  # a decorator without functools.wraps
        candidates = [item for item in list_closure_values(function) if callable(item)]
        return candidates[0] if len(candidates) == 1 else None
    return getattr(function, "fn", None)  # the result of poutine.trace or poutine.reparam
