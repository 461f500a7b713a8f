"""Call the user's code on copies of its arguments, and turn what goes wrong into findings."""

import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from workbench.errors import ModelError
from workbench.modeling.user_functions import UserFunction, copy_arguments, locate_error
from workbench.results.check import CheckFinding, ErrorPattern, FaultLocation

READ_ONLY_ARGUMENTS = ("params", "data", "prior", "constants", "fixed")


class UpdateError(Exception):
    """The update gave no result that can be compared with the reference step."""

    def __init__(self, pattern: ErrorPattern, message: str, parameter_names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.finding = CheckFinding(FaultLocation.CODE, parameter_names, pattern, message)


class GuardedCaller:
    """Calls functions on copies, so that they cannot affect the reference step. Their printed output is discarded."""

    def __init__(self) -> None:
        self.mutation_finding: CheckFinding | None = None  # the first mutation of an argument

    def call(self, function: UserFunction, /, **available_arguments: Any) -> Any:
        """Call `function` with the arguments that it names. Its exceptions become the cause of an `UpdateError`."""
        function = replace(function, is_hook=False)  # here a hook's InputError is a finding like any other exception
        arguments = function.select_arguments(available_arguments)
        copies = copy_arguments(arguments)
        try:
            result = function.call(copies, io.StringIO())
        except ModelError as error:
            raise UpdateError(ErrorPattern.EXCEPTION, _describe_exception(error, arguments)) from error.__cause__
        if not self.mutation_finding and (mutated_item := _find_mutated_item(arguments, copies)):
            message = (
                f"{_locate_mutation(function, arguments)} changes its argument {mutated_item}, which its caller still "
                "needs. Build new arrays and return them in a new dict."
            )
            self.mutation_finding = CheckFinding(FaultLocation.CODE, (), ErrorPattern.MUTATED_ARGUMENT, message)
        return result


class _ReadOnlyDict(dict):
    def _reject_write(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("read-only")

    __setitem__ = __delitem__ = __ior__ = update = pop = clear = _reject_write


def _describe_exception(error: ModelError, arguments: Mapping[str, Any]) -> str:
    message = str(error).rstrip(". ")
    shapes = "; ".join(
        f"{name} has {', '.join(f'{key} {np.shape(array)}' for key, array in argument.items())}"
        for name, argument in arguments.items()
        if isinstance(argument, Mapping) and argument
    )
    may_concern_shapes = isinstance(error.__cause__, LookupError | ValueError | TypeError)
    return f"{message}. Here {shapes}." if shapes and may_concern_shapes else f"{message}."


def _find_mutated_item(arguments: Mapping[str, Any], copies: Mapping[str, Any]) -> str | None:
    mutated_items = (
        f"{name}[{key!r}]"
        for name in READ_ONLY_ARGUMENTS
        for key, array in (arguments.get(name) or {}).items()
        if key not in copies[name] or not np.array_equal(array, copies[name][key])
    )
    return next(mutated_items, None)


def _locate_mutation(function: UserFunction, arguments: Mapping[str, Any]) -> str:
    """Repeat the call on read-only arguments, so that it raises at the line that writes to one."""
    try:
        function.call({name: _copy_read_only(value) for name, value in arguments.items()}, io.StringIO())
    except ModelError as error:
        return f"{locate_error(error.__cause__ or error, function.path)}: {function.name}()"
    return function.location


def _copy_read_only(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _ReadOnlyDict({key: _copy_read_only(item) for key, item in value.items()})
    if isinstance(value, np.ndarray):
        value = value.copy()
        value.flags.writeable = False
    return value
