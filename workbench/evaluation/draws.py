"""A posterior method's draws in ArviZ's layout, and their netCDF file. Importing this module does not import torch."""

import io
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.errors import InputError
from workbench.evaluation import pointwise
from workbench.evaluation.draw_names import ESCAPED_SLASH, Variable, list_variables
from workbench.evaluation.pointwise import COUNTS_VARIABLE, SCALES_VARIABLE, PointwiseLogLikelihood, get_constant_name
from workbench.numerics.arviz_adapter import build_inference_data
from workbench.utils.typing import Array

if TYPE_CHECKING:
    from workbench.evaluation.estimates import Estimate
    from workbench.inference.problem import Problem

Groups = dict[str, dict[str, Array]]

MAX_SAVED_ELEMENTS = 4_000_000  # draws × observations in the file, at 4 bytes each
MAX_OBSERVATIONS = 20_000_000  # above this, the log likelihood group is omitted
LOG_LIKELIHOOD_VARIABLE = "rows"
ORIGINAL_NAME_ATTRIBUTE = "original_name"  # a JSON string


def build_groups(problem: Problem, estimate: Estimate) -> Groups:
    """Return every group except the log likelihood, which can be computed from the others."""
    assert estimate.draws is not None
    dataset, observed_keys = problem.dataset, problem.model.observed_columns
    constants = {get_constant_name(key): column for key, column in dataset.columns.items() if key not in observed_keys}
    if problem.is_scaled:
        constants[SCALES_VARIABLE] = problem.program.compute_row_weights(dataset.unmerged_rows)
    groups = {
        "posterior": dict(estimate.draws),
        "sample_stats": dict(estimate.fit.draw_statistics),
        "observed_data": {key: dataset.columns[key] for key in observed_keys},
        "constant_data": constants | ({} if dataset.counts is None else {COUNTS_VARIABLE: dataset.counts}),
    }
    return {name: group for name, group in groups.items() if group}


def encode_draws(problem: Problem, estimate: Estimate, method: str, *, with_log_likelihood: bool) -> bytes:
    """Return a netCDF file. It is written with h5netcdf, because ArviZ's writer imports xarray and pandas."""
    import h5netcdf

    groups, buffer = build_groups(problem, estimate), io.BytesIO()
    log_likelihood = PointwiseLogLikelihood(groups, lambda: problem)
    if with_log_likelihood and not problem.is_scaled and log_likelihood.size <= MAX_SAVED_ELEMENTS:
        groups["log_likelihood"] = {LOG_LIKELIHOOD_VARIABLE: log_likelihood.compute_values(dtype="f4")}
    with h5netcdf.File(buffer, "w") as file:
        for group_name, arrays in groups.items():
            group = file.create_group(group_name)
            group.attrs.update({"inference_library": "em-workbench", "method": method})
            for variable in list_variables(group_name, arrays, problem.component_count):
                _write_variable(group, variable)
    return buffer.getvalue()


def read_netcdf(path: Path) -> Groups:
    import h5netcdf

    def read_name(name: str, variable: Any) -> str:
        if ORIGINAL_NAME_ATTRIBUTE in variable.attrs:
            return json.loads(variable.attrs[ORIGINAL_NAME_ATTRIBUTE])
        return name.replace(ESCAPED_SLASH, "/")  # files of version 1.1 have no such attribute

    def read_group(group: Any) -> dict[str, Array]:
        return {
            read_name(name, variable): variable[...].astype(variable.attrs.get("dtype", variable.dtype), copy=False)
            for name, variable in group.variables.items()
            if name not in group.dimensions
        }

    try:
        with h5netcdf.File(path, "r") as file:
            groups = {name: read_group(group) for name, group in file.groups.items()}
    except OSError, ValueError, KeyError, TypeError:
        groups = {}
    if not {"posterior", "observed_data"} <= groups.keys():
        raise InputError(f"{path} is missing or damaged, so this run's draws cannot be loaded. Fit again.")
    return groups


def to_inference_data(groups: Groups, component_count: int, get_problem: Callable[[], Problem]) -> Any:
    """Return ArviZ's DataTree. `get_problem` is called only if the log likelihood has to be computed."""
    if SCALES_VARIABLE in groups.get("constant_data", {}):
        return _convert_groups(groups, component_count)
    log_likelihood = PointwiseLogLikelihood(groups, get_problem)
    is_lazy = log_likelihood.size > pointwise.MAX_LOADED_ELEMENTS
    if "log_likelihood" in groups:
        values = groups["log_likelihood"][LOG_LIKELIHOOD_VARIABLE].astype(np.float64)
    else:
        values = np.broadcast_to(np.zeros(1), log_likelihood.shape) if is_lazy else log_likelihood.compute_values()
    if log_likelihood.shape[-1] <= MAX_OBSERVATIONS:
        groups = groups | {"log_likelihood": {LOG_LIKELIHOOD_VARIABLE: values}}
    inference_data = _convert_groups(groups, component_count)
    if is_lazy and "log_likelihood" in groups:
        with warnings.catch_warnings(action="ignore"):
            inference_data["log_likelihood"][LOG_LIKELIHOOD_VARIABLE] = log_likelihood.to_lazy_variable()
    return inference_data


def _convert_groups(groups: Groups, component_count: int) -> Any:
    variables = {name: list_variables(name, arrays, component_count) for name, arrays in groups.items()}
    return build_inference_data(
        {name: {item.name: (item.dimensions, item.values) for item in items} for name, items in variables.items()}
    )


def _write_variable(group: Any, variable: Variable) -> None:
    name, original_name, dimensions, values = variable
    for dimension, size in zip(dimensions, values.shape, strict=True):
        if dimension not in group.dimensions:
            group.dimensions[dimension] = size
            if dimension != "row":
                group.create_variable(dimension, (dimension,), data=np.arange(size))
    if values.dtype == bool:  # netCDF has no Boolean type, so this follows xarray's convention
        group.create_variable(name, dimensions, data=values.astype("i1")).attrs["dtype"] = "bool"
    else:
        group.create_variable(name, dimensions, data=values)
    if name != original_name or ESCAPED_SLASH in name:
        group[name].attrs[ORIGINAL_NAME_ATTRIBUTE] = json.dumps(original_name)
