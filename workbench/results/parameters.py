"""A comparison's parameters as scalars, in the order of every table and figure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.catalog.methods import METHODS, MethodKind
from workbench.catalog.models import get_builtin_models
from workbench.results.comparison import ComparisonRecord, FitRecord
from workbench.utils.packing import format_element_name
from workbench.utils.typing import Arrays

MAX_PLOTTED_PARAMETERS = 16


class ScalarParameter(NamedTuple):
    """One element of a reported site."""

    site_name: str
    indices: tuple[int, ...]
    description: str  # the column, predictor or item response that `indices` select; empty if unknown
    is_free: bool  # neither fixed nor derived from other sites
    is_fixed: bool

    @property
    def name(self) -> str:
        return format_element_name(self.site_name, self.indices, ", ")

    def get_value(self, arrays: Arrays | None, *trailing_indices: int) -> float | None:
        """Return this element of an estimate or a standard error, or None if it is missing or NaN."""
        array, indices = (arrays or {}).get(self.site_name), (*self.indices, *trailing_indices)
        if array is None or array.ndim < len(indices) or np.isnan(array[indices]):
            return None
        return array[indices].item()

    def get_interval(self, intervals: Arrays | None) -> tuple[float | None, float | None]:
        return self.get_value(intervals, 0), self.get_value(intervals, 1)


def list_scalar_parameters(record: ComparisonRecord) -> list[ScalarParameter]:
    """Return every element, except the lower triangle and the structural zeros of a symmetric matrix."""
    estimates = [fit.estimate for fit in record.fits.values() if fit.estimate]
    scalars = []
    for site_name in estimates[0] if estimates else ():
        values = np.array([estimate[site_name] for estimate in estimates], dtype=np.float64)
        is_fixed = site_name in record.fixed
        is_free = not is_fixed and site_name not in record.derived_site_names
        is_square = values.ndim > 2 and values.shape[-1] == values.shape[-2] and not record.data.levels
        is_symmetric = is_square and np.allclose(values, values.swapaxes(-1, -2), rtol=1e-9, atol=0)
        for indices in np.ndindex(values.shape[1:]):
            description = _describe_element(record, values.shape[1:], indices)
            is_lower_triangle = is_symmetric and indices[-2] > indices[-1]
            is_structural_zero = is_symmetric and indices[-2] != indices[-1] and not values[:, *indices].any()
            if not (is_lower_triangle or is_structural_zero or description is None):
                scalars.append(ScalarParameter(site_name, indices, description, is_free, is_fixed))
    return scalars


def select_plotted_parameters(scalars: Sequence[ScalarParameter]) -> list[ScalarParameter]:
    """Return at most `MAX_PLOTTED_PARAMETERS` free scalars, taken evenly from the sites and from the components."""
    free_scalars, site_counts, ranks = [scalar for scalar in scalars if scalar.is_free], Counter[str](), {}
    for scalar in sorted(free_scalars, key=lambda scalar: scalar.indices[1:]):
        site_counts[scalar.site_name] += 1
        ranks[scalar] = site_counts[scalar.site_name]
    selected_scalars = set(sorted(free_scalars, key=ranks.__getitem__)[:MAX_PLOTTED_PARAMETERS])
    return [scalar for scalar in free_scalars if scalar in selected_scalars]


def list_posterior_methods(fits: Mapping[str, FitRecord]) -> list[str]:
    """Return the methods that have draws in order of preference: the samplers first, each group as in `METHODS`."""
    names = [name for name, fit in fits.items() if fit.draw_count and fit.estimate]
    preferred_names = sorted(METHODS, key=lambda name: METHODS[name].kind is not MethodKind.SAMPLER)
    return sorted(names, key=(*preferred_names, *names).index)


def _describe_element(record: ComparisonRecord, shape: tuple[int, ...], indices: tuple[int, ...]) -> str | None:
    """Return the data column that `indices` select, or None for a padding level of an item with fewer levels.

    The result is empty for a user's model file, whose axes may be in any order.
    """
    data = record.data
    if len(shape) < 2 or record.options.get("model") not in get_builtin_models():
        return ""
    for key, kind in data.kinds.items():
        names = data.column_names[key]
        if kind == "categories" and shape[1:] == (len(names), max(map(len, data.levels))):
            levels = data.levels[indices[1]]
            return f"{names[indices[1]]} = {levels[indices[2]]}" if indices[2] < len(levels) else None
        if kind == "predictors" and shape[1:] == (len(names) + 1,):
            return ("intercept", *names)[indices[1]]
        if kind == "numbers" and set(shape[1:]) == {len(names)}:
            return " × ".join(dict.fromkeys(names[index] for index in indices[1:]))
    return ""
