"""Assign a role to each parameter of a Pyro program, and call the program with the arguments of those roles."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import combinations
from pathlib import Path
from typing import Any

from workbench.errors import ModelError
from workbench.modeling.callables import count_positional_arguments, get_named_parameters
from workbench.modeling.column_format import ColumnFormats, convert_columns
from workbench.modeling.user_functions import UserFunction

# Compared in lower case and without underscores.
_COMPONENT_COUNT_NAMES = {"k"} | {
    prefix + noun for prefix in ("n", "num") for noun in ("components", "clusters", "classes", "mixtures", "groups")
}
_MAX_OPTIONAL_COLUMNS = 4


class Role(Enum):
    DATA = auto()  # the dict of all columns
    COLUMN = auto()  # the column that has the parameter's name as its key
    COMPONENTS = auto()
    KEYWORD = auto()  # `prior`, `levels` or a setting


@dataclass(frozen=True)
class ProgramFunction(UserFunction):
    """Takes `data`, `components`, `prior`, `levels` and the settings, and passes them as the program expects them."""

    roles: Mapping[str, Role] = field(default_factory=dict)  # by parameter name

    @property
    def column_names(self) -> list[str]:
        return [name for name, role in self.roles.items() if role is Role.COLUMN]

    @property
    def component_parameter(self) -> str | None:
        """The parameter that receives the component count, or None if the program fixes the count."""
        return next((name for name, role in self.roles.items() if role is Role.COMPONENTS), None)

    def select_arguments(self, available_arguments: Mapping[str, Any]) -> dict[str, Any]:
        data, arguments = convert_columns(available_arguments["data"], self.formats), {}
        for name, role in self.roles.items():
            match role:
                case Role.DATA:
                    arguments[name] = data
                case Role.COLUMN:
                    arguments[name] = data[name]
                case Role.COMPONENTS:
                    arguments[name] = available_arguments["components"]
                case Role.KEYWORD:
                    arguments[name] = available_arguments[name]
        return arguments


@dataclass(frozen=True)
class ProgramSignature:
    function: Callable[..., Any]
    path: Path
    parameters: Mapping[str, inspect.Parameter]  # without *args and **kwargs
    reserved_roles: Mapping[str, Role]  # of `components`, `prior` and `levels`

    @property
    def takes_prior(self) -> bool:
        return "prior" in self.reserved_roles

    @property
    def settings(self) -> dict[str, inspect.Parameter]:
        """The parameters with a default. One whose default is None may be a column instead."""
        return {
            name: parameter
            for name, parameter in self.parameters.items()
            if parameter.default is not parameter.empty and name not in ("data", "components", "prior", "levels")
        }

    @property
    def required_names(self) -> list[str]:
        """The parameters that need data or the component count. `data` needs data even if it has a default."""
        return [
            name
            for name, parameter in self.parameters.items()
            if name not in self.reserved_roles and (parameter.default is parameter.empty or name == "data")
        ]

    def iterate_role_assignments(self) -> Iterator[dict[str, Role]]:
        """Yield the possible roles of the unreserved parameters, in order of preference.

        A parameter that defaults to None is a column only if the program needs it, so that `obs=z` on the latent,
        `mask=None` or `batch_size=None` asks for no data.
        """
        required = self.required_names
        optional = [name for name, item in self.settings.items() if item.default is None][:_MAX_OPTIONAL_COLUMNS]
        count_names = [name for name in required if name.lower().replace("_", "") in _COMPONENT_COUNT_NAMES]
        count_roles = [{name: Role.COMPONENTS} for name in count_names[:1] if "components" not in self.reserved_roles]
        for size in range(len(optional) + 1):
            for subset in combinations(optional, size):
                for roles in (*count_roles, {}):
                    names = [name for name in (*required, *subset) if name not in roles]
                    if len(names) == 1:
                        yield roles | {names[0]: Role.DATA}
                    if names:
                        yield roles | dict.fromkeys(names, Role.COLUMN)

    def bind(self, roles: Mapping[str, Role], formats: ColumnFormats | None = None) -> ProgramFunction:
        all_roles = {**dict.fromkeys(self.settings, Role.KEYWORD), **self.reserved_roles, **roles}
        ordered_roles = {name: all_roles[name] for name in self.parameters if name in all_roles}
        return ProgramFunction(
            self.function,
            tuple(ordered_roles),
            self.path,
            positional_count=count_positional_arguments(self.parameters, all_roles),
            is_hook=True,
            roles=ordered_roles,
            formats=formats or {},
        )


def parse_program_signature(function: Callable[..., Any], path: Path, *, has_default_prior: bool) -> ProgramSignature:
    """Return the signature of the program `function`, or raise `ModelError` if it cannot receive data."""
    parameters = get_named_parameters(function)
    reserved_roles = {"components": Role.COMPONENTS, "prior": Role.KEYWORD, "levels": Role.KEYWORD}
    if "prior" in parameters and parameters["prior"].default is not inspect.Parameter.empty and not has_default_prior:
        del reserved_roles["prior"]
    signature = ProgramSignature(
        function, path, parameters, {name: role for name, role in reserved_roles.items() if name in parameters}
    )
    if next(signature.iterate_role_assignments(), None) is None:
        raise ModelError(
            f"{signature.bind({}).location} has no parameter for the data. Give it one tensor for each column, as in "
            "model(x, y), or the dict `data`."
        )
    return signature
