"""Give each array of an ArviZ group a variable name and dimension names that netCDF and xarray accept."""

import re
from collections.abc import Collection
from typing import NamedTuple

from workbench.utils.typing import Array, Arrays

PER_DRAW_GROUPS = ("posterior", "sample_stats", "log_likelihood")
SAMPLE_DIMENSIONS = ("chain", "draw")
ESCAPED_SLASH = "∕"  # in netCDF a slash separates groups


class Variable(NamedTuple):
    name: str
    original_name: str  # of the site or the column
    dimensions: tuple[str, ...]
    values: Array


def list_variables(group_name: str, arrays: Arrays, component_count: int) -> list[Variable]:
    """Name the variables of a group. Variables and dimensions share one namespace, so a duplicate gets an underscore.

    A variable keeps its name and the dimension is renamed, except that ArviZ requires `chain` and `draw`.
    """
    sample_dimensions = SAMPLE_DIMENSIONS if group_name in PER_DRAW_GROUPS else ()
    escaped_names = {name: _escape_name(name) for name in arrays}
    unchanged_names = [name for name in arrays if escaped_names[name] == name and name not in SAMPLE_DIMENSIONS]
    names = dict(zip(unchanged_names, unchanged_names, strict=True))
    for name in arrays:
        names.setdefault(name, _find_unused_name(escaped_names[name], [*SAMPLE_DIMENSIONS, *names.values()]))
    variables = []
    for name, values in arrays.items():
        dimensions = _list_dimension_names(group_name, names[name], values.shape, component_count)
        unused_dimensions = (_find_unused_name(dimension, names.values()) for dimension in dimensions)
        variables.append(Variable(names[name], name, (*sample_dimensions, *unused_dimensions), values))
    return variables


def _escape_name(name: str) -> str:
    escaped_name = re.sub(r"[\x00-\x1f\x7f]", "_", name.replace("/", ESCAPED_SLASH))
    return escaped_name if escaped_name.strip(". ") else f"{escaped_name}_"  # "." is the current group


def _find_unused_name(name: str, used_names: Collection[str]) -> str:
    while name in used_names:
        name += "_"
    return name


def _list_dimension_names(group_name: str, name: str, shape: tuple[int, ...], component_count: int) -> list[str]:
    """Return the names of the axes that follow the chains and the draws."""
    leading = ["row"]
    if group_name in PER_DRAW_GROUPS:
        shape = shape[len(SAMPLE_DIMENSIONS) :]
        has_components = group_name == "posterior" and shape[:1] == (component_count,)
        leading = ["observation"] if group_name == "log_likelihood" else ["component"] if has_components else []
    return [*leading, *(f"{name}_dim_{axis}" for axis in range(len(shape) - len(leading)))]
