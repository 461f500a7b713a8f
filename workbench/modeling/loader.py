"""Load a model from a built-in name, a file or a callable."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args, get_origin

import numpy as np

from workbench.catalog.models import get_builtin_models
from workbench.catalog.variants import VARIANTS, Variant
from workbench.data.column_kinds import ColumnKind, ColumnKinds
from workbench.data.rows import Rows
from workbench.errors import InputError, ModelError, OptionError, format_flag
from workbench.modeling.callables import get_function_name, get_source_path, unwrap_function
from workbench.modeling.column_format import ColumnFormats
from workbench.modeling.interface_inference import DEFAULT_COLUMNS, ProgramInterface, infer_interface
from workbench.modeling.model_source import (
    CALLABLE_CHECKSUM_PREFIX,
    DEFAULT_FUNCTION_NAME,
    FileReference,
    compute_callable_checksum,
    find_file_reference,
    parse_file_reference,
)
from workbench.modeling.program_signature import Role, parse_program_signature
from workbench.modeling.user_functions import (
    UserFunction,
    bind_hook,
    execute_file,
    get_module_function,
    list_function_names,
)
from workbench.utils.limits import MAX_COMPONENTS
from workbench.utils.text import format_list
from workbench.utils.typing import Array
from workbench.utils.validation import validate_integer

# A hook receives those of its arguments, and of the model's settings, that its signature names.
HOOK_ARGUMENTS = {
    "default_prior": {"data", "counts", "components", "levels"},
    "log_joint": {"params", "data", "components", "levels"},
    "expected_sums": {"responsibilities", "params", "data", "constants", "components", "levels"},
    "m_step": {"sums", "params", "prior", "fixed", "constants", "components", "levels"},
}
EM_HOOKS = ("log_joint", "expected_sums", "m_step")


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    description: str
    path: Path
    checksum: str  # SHA-256 of the file and the function's name, or of a callable's code and the values that it uses
    module: ModuleType  # the key of the caches of traced and compiled code
    columns: ColumnKinds
    interface: ProgramInterface
    hooks: Mapping[str, UserFunction]  # "model" takes `data` as a dict, whatever the program's own signature is
    settings: Mapping[str, Any]  # the keyword arguments of model(), with their defaults
    setting_choices: Mapping[str, tuple[Any, ...]]  # for the settings that are annotated with a Literal
    formulas: dict[str, str]  # the file's FORMULAS: TeX by title
    variant: Variant | None = None
    is_builtin: bool = False

    @property
    def is_callable(self) -> bool:
        """Whether the model was given as a Python object."""
        return self.checksum.startswith(CALLABLE_CHECKSUM_PREFIX)

    @property
    def has_em(self) -> bool:
        return all(name in self.hooks for name in EM_HOOKS)

    @property
    def default_component_count(self) -> int:
        return (self.variant and self.variant.components) or self.interface.component_count

    @property
    def column_formats(self) -> ColumnFormats:
        return self.interface.function.formats

    @property
    def observed_columns(self) -> list[str]:
        return [name for name, kind in self.columns.items() if kind.is_observed]

    @property
    def continuous_columns(self) -> list[str]:
        return [name for name, kind in self.columns.items() if kind.is_continuous]

    def resolve_component_count(self, requested_count: int | None, setting_overrides: Mapping[str, Any]) -> int:
        """Return the component count of a fit. A `requested_count` of None means the model's own."""
        interface, function = self.interface, self.interface.function
        if self.variant and (own_count := self.variant.components) and requested_count not in (None, own_count):
            family = self.path.stem.replace("_", "-")
            raise InputError(f"{self.name} has {own_count} components. Use {family} for {requested_count}.")
        if (name := function.component_parameter) and name in setting_overrides:
            own_count = validate_integer(setting_overrides[name], name, 1, MAX_COMPONENTS)
            if requested_count not in (None, own_count):
                raise OptionError("components", f"is {requested_count}, but the setting {name} is {own_count}.")
            return own_count
        if name is not None or interface.probe is None:
            return requested_count or self.default_component_count
        own_count = interface.count_components(setting_overrides)
        if requested_count not in (None, own_count):
            raise InputError(
                f"{function.location} always has {own_count} component(s), so it cannot be fitted with "
                f"{requested_count}. Give it a parameter `components`, and size its sites with that."
            )
        return own_count

    def resolve_settings(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the default settings updated with `overrides`, or raise `OptionError`."""
        for name, value in overrides.items():
            if name not in self.settings:
                flags = ", ".join(map(format_flag, self.settings)) or "none"
                raise OptionError(name, f"is not an option of {self.name}. The model's own options: {flags}.")
            if isinstance(self.settings[name], bool) != isinstance(value, bool):
                raise OptionError(name, f"takes a value like {self.settings[name]!r}, not {value!r}.")
            if (choices := self.setting_choices.get(name)) and value not in choices:
                raise OptionError(name, f"is {format_list(choices, 'or')}, not {value!r}.")
        return {**self.settings, **overrides}

    def compute_default_prior(self, rows: Rows, component_count: int, settings: Mapping[str, Any]) -> dict[str, Array]:
        """Return the constants of default_prior(), if the file has that hook. `settings` includes `levels`."""
        if not (hook := self.hooks.get("default_prior")):
            return {}
        constants = hook(data=rows.columns, counts=rows.counts, components=component_count, **settings)
        try:
            return {name: np.array(value, dtype=np.float64) for name, value in constants.items()}
        except AttributeError, TypeError, ValueError:
            raise ModelError(f"{self.path.name}: default_prior() must return a dict of numbers.") from None


ModelSource = str | Path | Callable[..., Any] | Model


def load_model(source: ModelSource) -> Model:
    """Return the model that `source` names: a built-in name, FILE.py, FILE.py:FUNCTION or a Pyro program itself."""
    if isinstance(source, Model):
        return source
    if callable(source):
        return _load_callable(source)
    name, specs = str(source), get_builtin_models()
    if name in specs:
        return _load_builtin_model(name)
    if (reference := parse_file_reference(name)) is None or not reference.path.is_file():
        raise InputError(
            f"There is no model {name!r}. Give the path of a .py file, FILE.py:FUNCTION or one of: {', '.join(specs)}."
        )
    # A user's file may import code that has changed since the last call, so it is not cached.
    return _load_file(reference)


def describe_model_source(source: ModelSource, model: Model) -> str:
    """Return the MODEL argument as results save it. A callable that no file exports is `<function NAME>`."""
    if isinstance(source, str | os.PathLike):
        return str(source)
    if not model.is_callable:
        return model.name
    return str(find_file_reference(model.interface.function.function) or f"<function {model.name}>")


def _load_builtin_model(name: str) -> Model:
    model = _load_file_once(FileReference(str(get_builtin_models()[name].path)), is_builtin=True)
    if (variant := VARIANTS.get(model.path.stem, {}).get(name)) is None:
        return model
    columns = _parse_columns(variant.columns or model.columns, model.path)
    return replace(model, name=name, description=variant.description, columns=columns, variant=variant)


def _load_file(reference: FileReference, is_builtin: bool = False) -> Model:
    path, function_name = reference.path.resolve(), reference.function_name
    module, source = execute_file(path)
    is_default = function_name == DEFAULT_FUNCTION_NAME
    if is_default and not callable(getattr(module, function_name, None)):
        remedy = "`workbench new NAME` writes a file to start from"
        if names := list_function_names(module):
            remedy = f"Name the program as {path.name}:FUNCTION. The file defines: {', '.join(names)}"
        raise ModelError(f"{path.name} has no function model(). {remedy}.")
    function = get_module_function(module, function_name, path)
    return Model(
        name=path.stem.replace("_", "-") if is_default else function_name,
        description=_get_summary(module if is_default else unwrap_function(function)),
        path=path,
        checksum=reference.compute_checksum(source),
        module=module,
        is_builtin=is_builtin,
        **_bind_program(function, vars(module), path, owns_namespace=is_default, is_builtin=is_builtin),
    )


_load_file_once = cache(_load_file)


def _load_callable(function: Callable[..., Any]) -> Model:
    definition, path = unwrap_function(function), get_source_path(function)
    namespace = getattr(definition, "__globals__", {})
    # The global names of a notebook or a script may have any purpose, so they are not taken for hooks.
    is_imported = namespace.get("__name__") != "__main__" and "__file__" in namespace
    owns_namespace = is_imported and namespace.get(DEFAULT_FUNCTION_NAME) is function
    return Model(
        name=get_function_name(definition).strip("<>"),
        description=_get_summary(definition),
        path=path,
        checksum=compute_callable_checksum(function),
        module=ModuleType("_workbench_callable"),
        **_bind_program(function, namespace, path, owns_namespace=owns_namespace),
    )


def _get_summary(item: Any) -> str:
    return inspect.cleandoc(item.__doc__ or "").split("\n")[0]


def _bind_program(
    function: Callable[..., Any],
    namespace: Mapping[str, Any],
    path: Path,
    *,
    owns_namespace: bool,
    is_builtin: bool = False,
) -> dict[str, Any]:
    """Return the fields of `Model` that follow from the program and from the global names of its module.

    The hooks belong to the function that `owns_namespace`, the file's `model`. Another function gets default_prior()
    only if it takes `prior`, and COLUMNS only if that declares each of its columns.
    """
    signature = parse_program_signature(function, path, has_default_prior="default_prior" in namespace)
    hook_names = HOOK_ARGUMENTS if owns_namespace else ["default_prior"] if signature.takes_prior else []
    hooks = {
        name: bind_hook(namespace[name], name, HOOK_ARGUMENTS[name] | signature.settings.keys(), path)
        for name in hook_names
        if name in namespace
    }
    missing_hooks = [name for name in EM_HOOKS if name not in hooks]
    if 0 < len(missing_hooks) < len(EM_HOOKS):
        raise ModelError(
            f"{path.name} defines part of EM but not {' or '.join(missing_hooks)}. Define all three or none."
        )
    declared_columns = None
    if "COLUMNS" in namespace and (owns_namespace or _is_column_declaration(namespace["COLUMNS"])):
        declared_columns = _parse_columns(namespace["COLUMNS"], path)
    if is_builtin:
        interface = ProgramInterface(signature.bind({"data": Role.DATA}), declared_columns or DEFAULT_COLUMNS)
    else:
        interface = infer_interface(signature, hooks.get("default_prior"), declared_columns, owns_namespace)
    settings = {name: item for name, item in signature.settings.items() if name not in interface.function.column_names}
    hooks = {name: replace(hook, formats=interface.function.formats) for name, hook in hooks.items()}
    formulas = namespace.get("FORMULAS") if owns_namespace else None
    return {
        "columns": interface.columns,
        "interface": interface,
        "hooks": {"model": interface.function, **hooks},
        "settings": {name: parameter.default for name, parameter in settings.items()},
        "setting_choices": {
            name: get_args(parameter.annotation)
            for name, parameter in settings.items()
            if get_origin(parameter.annotation) is Literal
        },
        "formulas": {str(title): str(tex) for title, tex in formulas.items()} if isinstance(formulas, Mapping) else {},
    }


def _is_column_declaration(columns: Any) -> bool:
    return isinstance(columns, dict) and bool(columns) and all(kind in ColumnKind for kind in columns.values())


def _parse_columns(columns: Any, path: Path) -> ColumnKinds:
    if not _is_column_declaration(columns):
        raise ModelError(f"{path.name}: COLUMNS must map each column to one of: {', '.join(ColumnKind)}.")
    return {name: ColumnKind(kind) for name, kind in columns.items()}
