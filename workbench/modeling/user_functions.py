"""Load and call the user's code: the hooks of a model file, EM steps and fitting functions.

`check` and studies both call a step through this module, so it receives the same arguments in each.
"""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from types import ModuleType
from typing import IO, Any, Protocol

import cloudpickle
import numpy as np
from torch.compiler import is_compiling

from workbench.errors import InputError, ModelError, OptionError
from workbench.modeling.callables import (
    count_positional_arguments,
    get_function_name,
    get_named_parameters,
    get_signature,
    get_source_path,
    unwrap_function,
)
from workbench.modeling.column_format import ColumnFormats, convert_columns
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.layout import Layout
from workbench.modeling.step_notation import (
    convert_result_to_dict,
    create_keyed_array,
    list_unknown_names,
    resolve_named_arguments,
)
from workbench.utils.typing import Array, Arrays

FIT_KEYWORDS = ("components", "prior", "fixed", "seed")
STEP_KEYWORDS = (*FIT_KEYWORDS, "levels")  # and the model's settings


@dataclass(frozen=True)
class UserFunction:
    """A function that receives the arguments that it names. Its exceptions become a `ModelError` with the line."""

    function: Callable[..., Any]
    argument_names: tuple[str, ...]
    path: Path
    positional_count: int = 0  # these leading arguments may have any name in the function's signature
    is_hook: bool = False  # a hook's InputError describes the data or the contract, so it propagates unchanged
    formats: ColumnFormats = field(default_factory=dict)  # applied to `data`

    @property
    def name(self) -> str:
        return get_function_name(unwrap_function(self.function))

    @property
    def location(self) -> str:
        """The start of a message about the function, such as `mine.py, line 3: step()`."""
        line = getattr(getattr(unwrap_function(self.function), "__code__", None), "co_firstlineno", None)
        return f"{_format_location(self.path, line)}: {self.name}()"

    def __call__(self, **available_arguments: Any) -> Any:
        return self.call(self.select_arguments(available_arguments))

    def select_arguments(self, available_arguments: Mapping[str, Any]) -> dict[str, Any]:
        arguments = {name: available_arguments[name] for name in self.argument_names}
        if self.formats and "data" in arguments:
            arguments["data"] = convert_columns(arguments["data"], self.formats)
        return arguments

    def call(self, arguments: Mapping[str, Any], stdout: IO[str] | None = None) -> Any:
        """Call the function with the result of `select_arguments`. It prints to `stdout`, or to stderr if None."""
        if isinstance(data := arguments.get("data"), dict) and isinstance(data.get("data"), np.ndarray):
            arguments = {**arguments, "data": create_keyed_array(data, "data")}  # the program takes a tensor `data`
        positional = [arguments[name] for name in self.argument_names[: self.positional_count]]
        keywords = {name: arguments[name] for name in self.argument_names[self.positional_count :]}
        try:
            # Standard output may carry the results' JSON. TorchDynamo cannot trace through a redirection.
            with nullcontext() if is_compiling() else redirect_stdout(stdout or sys.stderr):
                return self.function(*positional, **keywords)
        except (Exception, SystemExit) as error:
            if isinstance(error, MemoryError) or (self.is_hook and isinstance(error, InputError)):
                raise
            raise ModelError(describe_error(error, self.path, f"{self.name}()")) from error


def locate_error(error: BaseException, path: Path) -> str:
    """Return the name of the file `path` with its innermost line in the traceback."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return _format_location(path, error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None)


def describe_error(error: BaseException, path: Path, action: str) -> str:
    """Return one line such as `mine.py, line 7: step() raised KeyError: 'x'`."""
    message = str(error).strip().split("\n")[0]
    return f"{locate_error(error, path)}: {action} raised {type(error).__name__}: {message}".removesuffix(": ")


def _format_location(path: Path, line: int | None) -> str:
    return f"{path.name}, line {line}" if line else path.name


def execute_file(path: Path) -> tuple[ModuleType, bytes]:
    """Execute a Python file from its source, never from cached bytecode. Return the module and the source."""
    try:
        source = path.read_bytes()
        checksum = hashlib.sha256(source).hexdigest()
        module = sys.modules[f"_workbench_{checksum}"] = ModuleType(f"_workbench_{checksum}")
        module.__file__ = str(path)
        cloudpickle.register_pickle_by_value(module)  # no other process can import it
        with isolate_global_state(), redirect_stdout(sys.stderr), ExitStack() as stack:
            sys.path.insert(0, str(path.parent))  # like a script, the file may import from its own directory
            stack.callback(sys.path.remove, str(path.parent))
            exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        message = describe_error(error, path, "loading the file")
        if not isinstance(error, SyntaxError | ImportError):
            message = (
                f"{message.rstrip('.')}. Loading runs the whole file, so put the code that only a script needs under "
                '`if __name__ == "__main__":`.'
            )
        raise ModelError(message) from error
    return module, source


def load_function(
    source: str | Callable[..., Any], option: str = "update", locate_file: Callable[[str], Path] | None = None
) -> Callable[..., Any]:
    """Return the function that `source` names as FILE.py:FUNCTION, or `source` itself if it is callable.

    `locate_file` maps FILE.py to its path. If it is None, paths are relative to the working directory.
    """
    if callable(source):
        return source
    filename, _, name = str(source).rpartition(":")
    if not (filename.endswith(".py") and name.isidentifier()):
        raise OptionError(option, f"takes FILE.py:FUNCTION, such as mine.py:step, not {str(source)!r}.")
    path = locate_file(filename) if locate_file else Path(filename).expanduser().resolve()
    if not path.is_file():
        raise OptionError(option, f": there is no file {filename}.")
    return get_module_function(execute_file(path)[0], name, path)


def get_module_function(module: ModuleType, name: str, path: Path) -> Callable[..., Any]:
    """Return the function `name` of the executed file `path`, or raise `ModelError` with the names that it defines."""
    if not callable(function := getattr(module, name, None)):
        names = ", ".join(list_function_names(module)) or "none"
        raise ModelError(f"{path.name} has no function {name}(). It defines: {names}.")
    return function


def list_function_names(module: ModuleType) -> list[str]:
    """Return the names of the functions that `module` defines, without those that it imports."""
    return [
        name
        for name, item in vars(module).items()
        if callable(item)
        and inspect.isfunction(function := unwrap_function(item))
        and function.__module__ == module.__name__
    ]


def bind_hook(function: Any, name: str, keywords: Collection[str], path: Path) -> UserFunction:
    """Bind the hook `name` of the model file `path`. Each parameter without a default must be one of `keywords`."""
    if not callable(function):
        raise ModelError(f"{path.name}: {name} must be a function.")
    parameters = get_signature(function).parameters
    for key, parameter in parameters.items():
        if key not in keywords and parameter.default is parameter.empty:
            choices = ", ".join(sorted(keywords))
            raise ModelError(f"{path.name}: {name}() asks for {key!r}. Name its arguments from: {choices}.")
    return UserFunction(function, tuple(key for key in parameters if key in keywords), path, is_hook=True)


@dataclass(frozen=True)
class StepFunction(UserFunction):
    """A step that takes the dicts `params` and `data`, or names their entries. Its caller always passes the dicts."""

    parameters: Mapping[str, inspect.Parameter] = field(default_factory=dict)  # of the function's signature
    dict_form: UserFunction | None = None  # None unless the signature is valid as step(params, data)

    def call(self, arguments: Mapping[str, Any], stdout: IO[str] | None = None) -> Any:
        values = resolve_named_arguments(self.parameters, arguments, self.dict_form is not None)
        if values is None:
            if self.dict_form is None:
                known_names = [*arguments["params"], *arguments["data"]]
                raise InputError(
                    f"{self.location} asks for {list_unknown_names(self.parameters, [*arguments, *known_names])[0]!r}. "
                    f"It must take (params, data), or name the parameters and columns: {', '.join(known_names)}."
                )
            return self.dict_form.call(arguments, stdout)
        if "fixed" in values and _has_unrelated_default(self.parameters["fixed"]):
            del values["fixed"]
        positional_count = count_positional_arguments(self.parameters, values)
        result = UserFunction(self.function, tuple(values), self.path, positional_count).call(values, stdout)
        site_names = [name for name in values if name in arguments["params"]]
        return convert_result_to_dict(result, site_names, arguments["fixed"])


def bind_step(function: Callable[..., Any], model_settings: Iterable[str]) -> UserFunction:
    """Bind `step(params, data)` or `step(pi, p, q, y)`, which may also name `STEP_KEYWORDS` and `model_settings`."""
    keywords, parameters = (*STEP_KEYWORDS, *model_settings), get_named_parameters(function)
    try:
        dict_form = _bind_function(function, ("params", "data"), keywords)
    except InputError:
        # Whether other names are the model's is known only when the step is called.
        if not list_unknown_names(parameters, ("params", "data", *keywords)) or {"params", "data"} <= parameters.keys():
            raise
        dict_form = None
    if len(parameters) < 2 and dict_form:  # it takes *args
        return dict_form
    names = ["params", "data", "fixed", *_select_keywords(parameters, keywords)]
    return StepFunction(
        function, tuple(dict.fromkeys(names)), get_source_path(function), parameters=parameters, dict_form=dict_form
    )


def bind_fit(function: Callable[..., Any]) -> UserFunction:
    """Bind `fit(data)`, which may also name any of `FIT_KEYWORDS`."""
    return _bind_function(function, ("data",), FIT_KEYWORDS)


def _bind_function(
    function: Callable[..., Any], positional_names: tuple[str, ...], keywords: Collection[str]
) -> UserFunction:
    path, signature = get_source_path(function), get_signature(function)
    try:
        bound_names = signature.bind_partial(*positional_names).arguments
        names = [name for name in _select_keywords(signature.parameters, keywords) if name not in bound_names]
        signature.bind(*positional_names, **dict.fromkeys(names))
    except TypeError:
        location = UserFunction(function, (), path).location
        raise InputError(
            f"{location} must take ({', '.join(positional_names)}). It may also name {', '.join(keywords)}."
        ) from None
    return UserFunction(function, (*positional_names, *names), path, len(positional_names))


def _select_keywords(parameters: Mapping[str, inspect.Parameter], keywords: Collection[str]) -> list[str]:
    return [name for name, item in parameters.items() if name in keywords and not _has_unrelated_default(item)]


def _has_unrelated_default(parameter: inspect.Parameter) -> bool:
    """Return whether a default such as `prior=1.0` shows that the parameter does not expect a dict."""
    has_default = parameter.default is not parameter.empty
    return parameter.name in ("prior", "fixed") and has_default and not isinstance(parameter.default, Mapping | None)


class ModelInfo(Protocol):
    @property
    def column_formats(self) -> ColumnFormats: ...


class ProgramInfo(Protocol):
    """The attributes of `Program` from which a user's function gets its arguments."""

    layout: Layout
    prior: Arrays
    settings: Mapping[str, Any]

    @property
    def model(self) -> ModelInfo: ...


def build_arguments(
    program: ProgramInfo, columns: Arrays, seed: int, parameters: Arrays | None = None, *, with_prior: bool = True
) -> dict[str, Any]:
    """Return every argument available to a step at `parameters`, or to a fitting function if they are None.

    `params` includes the fixed sites, and repeats a shared parameter for each component, as results do. `prior` is
    None unless `with_prior`, so that one step can serve both maximum likelihood and MAP.
    """
    layout = program.layout
    values = layout.repeat_shared_parameters({**(parameters or {}), **layout.fixed})
    return {
        **program.settings,
        "data": convert_columns(columns, program.model.column_formats),
        "params": {name: values[name] for name in layout.reported_names if name in values},
        "prior": program.prior if with_prior else None,
        "fixed": layout.fixed,
        "components": layout.component_count,
        "seed": seed % 2**31,
    }


def copy_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Copy each dict of arrays, so that the function cannot modify its caller's data."""
    return {
        name: copy_arguments(value) if isinstance(value, Mapping) else _copy_if_array(value)
        for name, value in arguments.items()
    }


def _copy_if_array(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def call_step(
    step: UserFunction, program: ProgramInfo, columns: Arrays, seed: int, parameters: Arrays, *, with_prior: bool
) -> dict[str, Array]:
    """Return the validated result of one `step` from `parameters`."""
    arguments = step.select_arguments(build_arguments(program, columns, seed, parameters, with_prior=with_prior))
    return validate_parameters(step.call(copy_arguments(arguments)), program.layout, step.location)


class ReturnValueFault(StrEnum):
    """The values are saved in the results of `check`."""

    KEYS = "keys"
    SHAPE = "shape"
    NOT_SHARED = "not-shared"


class ReturnValueError(ModelError):
    """A step returned something other than the model's parameters."""

    def __init__(self, message: str, kind: ReturnValueFault, parameter_names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.kind, self.parameter_names = kind, tuple(parameter_names)


def validate_parameters(returned: Any, layout: Layout, location: str, *, is_hook: bool = False) -> dict[str, Array]:
    """Return the result of a step as float64 arrays in the sites' shapes, or raise `ReturnValueError`.

    Unless the step `is_hook`, the fixed sites that it returned are included, and a shared parameter may lack its
    component axis or be repeated along it. Other keys are ignored.
    """
    expected_names = [name for name in layout.reported_names if name in layout.slices]
    if not isinstance(returned, Mapping):
        actual = "None" if returned is None else f"a {type(returned).__name__}"
        message = f"{location} returned {actual}. It must return a dict with {', '.join(expected_names)}."
        raise ReturnValueError(message, ReturnValueFault.KEYS)
    if missing_names := [name for name in expected_names if name not in returned]:
        message = (
            f"{location} returned {', '.join(map(repr, returned)) or 'an empty dict'}, without "
            f"{' or '.join(map(repr, missing_names))}. It must return {', '.join(expected_names)}, by those names."
        )
        raise ReturnValueError(message, ReturnValueFault.KEYS, missing_names)
    parameters = {}
    for name, site in layout.sites.items():
        if name not in returned or (is_hook and name in layout.fixed):
            continue
        if (value := to_real_array(returned[name])) is None:
            message = f"{location} returned {name} that are not an array of real numbers."
            raise ReturnValueError(message, ReturnValueFault.SHAPE, [name])
        element_shape = site.shape[1:]
        is_shared = not is_hook and site.shape[:1] == (1,)
        if is_shared and value.shape in (element_shape, (layout.component_count, *element_shape)):
            values = value.reshape(-1, *element_shape)
            # The exact comparison is much faster, and usually suffices.
            if not ((values == values[0]).all() or np.allclose(values, values[0], 1e-12, 0, equal_nan=True)):
                message = (
                    f"{location} returned different {name} for each component, but in this model they share one. "
                    "Pool the sums over the components."
                )
                raise ReturnValueError(message, ReturnValueFault.NOT_SHARED, [name])
            value = values[:1]
        if value.shape != site.shape:
            message = (
                f"{location} returned {name} with shape {value.shape}, where {site.shape} is needed. "
                "Check the axis of each sum."
            )
            raise ReturnValueError(message, ReturnValueFault.SHAPE, [name])
        parameters[name] = value
    return parameters


def to_real_array(value: Any) -> Array | None:
    """Return a float64 copy of `value`, or None if it is not an array of real numbers."""
    try:
        array = np.asarray(value)
    except TypeError, ValueError, RuntimeError:
        return None
    return array.astype(np.float64) if array.dtype.kind in "fiub" else None


def reshape_parameters(
    returned: Any,
    layout: Layout,
    label: str,
    *,
    has_draw_axis: bool = False,
    trailing_shape: tuple[int, ...] = (),
    is_partial: bool = False,
) -> dict[str, Array]:
    """Return the entry `label` of a fitting function's result in the shapes of the free sites, or raise `ModelError`.

    Any shape of the right size is accepted, because such functions wrap other libraries. A shared parameter may be
    repeated for each component. If `is_partial`, sites may be absent.
    """
    arrays, axis = {}, int(has_draw_axis)
    for site in layout.free_sites:
        try:
            if is_partial and site.name not in returned:
                continue
            value = np.asarray(returned[site.name], dtype=np.float64)
            if site.shape[:1] == (1,) and value.shape[axis : axis + 1] == (layout.component_count,):
                value = value.take([0], axis)
            arrays[site.name] = value.reshape((*value.shape[:axis], *site.shape, *trailing_shape))
        except KeyError, IndexError, TypeError, ValueError, RuntimeError:
            shape = ", ".join(map(str, ("draws",) * axis + site.shape + trailing_shape))
            raise ModelError(f"the function's {label} must be a dict with {site.name!r} of shape [{shape}]") from None
    return arrays
