"""The only module that imports ArviZ. The import takes seconds, so it is deferred and counted as setup time."""

import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

from workbench.utils.timing import measure_setup_time
from workbench.utils.typing import Array


@cache
def import_arviz() -> Any:
    with measure_setup_time(), warnings.catch_warnings(action="ignore"):
        import arviz

    return arviz


@cache
def import_array_stats() -> Any:
    """Return ArviZ's NumPy interface, which loads faster than the whole library."""
    with measure_setup_time():
        from arviz_stats.base import array_stats

    return array_stats


def build_inference_data(groups: Mapping[str, Mapping[str, tuple[tuple[str, ...], Array]]]) -> Any:
    """Return a DataTree from each variable's dimensions and values, by group and name."""
    inference_data = import_arviz().from_dict({})
    # Each group is converted alone, because ArviZ would give a site and a column of one name the same dimensions.
    for group_name, variables in groups.items():
        arrays = {name: values for name, (_, values) in variables.items()}
        dims = {name: list(dimensions) for name, (dimensions, _) in variables.items()}
        with warnings.catch_warnings(action="ignore"):
            inference_data[group_name] = import_arviz().from_dict({group_name: arrays}, dims=dims)[group_name]
    return inference_data
