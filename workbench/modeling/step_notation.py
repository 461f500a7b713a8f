"""Pass `params` and `data` to a step that names parameters and columns directly, as `step(pi, p, q, y)` does."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.utils.typing import Array, Arrays


class KeyedArray(np.ndarray):
    """An array that also accepts the keys of the dict that it came from.

    The `x` of `step(params, x)` may mean the column x or the dict of all columns. This class serves both meanings.
    """

    arrays: Arrays

    def __getitem__(self, key: Any) -> Any:
        return self.arrays[key] if isinstance(key, str) else np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


def create_keyed_array(arrays: Arrays, name: str) -> KeyedArray:
    keyed_array = np.asarray(arrays[name]).view(KeyedArray)
    keyed_array.arrays = arrays
    return keyed_array


def resolve_named_arguments(
    parameters: Mapping[str, inspect.Parameter], arguments: Mapping[str, Any], accepts_two_dicts: bool
) -> dict[str, Any] | None:
    """Return the value of each of a step's `parameters` by its name, or None if the step is not in that notation.

    `accepts_two_dicts` means that the signature is also valid as `step(params, data)` with other names. It is then
    read by name only if it names `params` or every free site, or begins with two columns.
    """
    params, data = arguments["params"], arguments["data"]
    named_values = {**arguments, **data, "data": data} | {name: _unwrap_scalar(value) for name, value in params.items()}
    if list_unknown_names(parameters, named_values):
        return None
    values = {name: named_values[name] for name in parameters if name in named_values}
    if accepts_two_dicts:
        first_name, second_name, *_ = parameters
        names_all_sites = "params" in values or params.keys() - arguments["fixed"].keys() <= values.keys()
        if not (names_all_sites or {first_name, second_name} <= data.keys()):
            return None
        if first_name in params and second_name == "data":
            values[first_name] = create_keyed_array(params, first_name)
        if first_name == "params" and second_name in data.keys() - {"data", *params}:
            values[second_name] = create_keyed_array(data, second_name)
    return values


def list_unknown_names(parameters: Mapping[str, inspect.Parameter], known_names: Collection[str]) -> list[str]:
    return [name for name, item in parameters.items() if item.default is item.empty and name not in known_names]


def convert_result_to_dict(result: Any, site_names: Sequence[str], fixed_names: Collection[str]) -> Any:
    """Pair a returned tuple with `site_names`, the sites in the order of the signature. Fixed sites may be omitted."""
    if hasattr(result, "_asdict"):
        return result._asdict()
    if result is None or isinstance(result, Mapping):
        return result
    for names in (site_names, [name for name in site_names if name not in fixed_names]):
        if len(names) == 1 and not isinstance(result, tuple):
            return {names[0]: result}
        if isinstance(result, tuple | list) and len(result) == len(names):
            return dict(zip(names, result, strict=True))
    return result


def _unwrap_scalar(value: Array) -> Any:
    """Return a 0-d array as a number, which `p *= ...` rebinds and does not modify."""
    return np.asarray(value)[()] if np.ndim(value) == 0 else value
