"""The log likelihood of each draw and observation, computed on demand. Importing this module does not import torch.

Observations are in input order, and a row with a count of n has n equal columns, so that `arviz.loo` leaves out one
observation at a time.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.errors import InputError
from workbench.utils.packing import truncate_to_site_shape
from workbench.utils.typing import Array, Arrays

if TYPE_CHECKING:
    from workbench.inference.problem import Problem

MAX_LOADED_ELEMENTS = 50_000_000  # draws × observations in memory at once, at 8 bytes each
COUNTS_VARIABLE = "row_counts"
SCALES_VARIABLE = "row_scales"  # from poutine.scale; a scaled row is not one observation, so it has no pointwise value


def get_constant_name(key: str) -> str:
    """Return the name in `constant_data` of a column, which must differ from those of the variables above."""
    return f"{key}_" if key.rstrip("_") in (COUNTS_VARIABLE, SCALES_VARIABLE) else key


class PointwiseLogLikelihood:
    """A [chains, draws, observations] array over ArviZ's `groups`. `get_problem` is called on first use."""

    def __init__(self, groups: Mapping[str, Arrays], get_problem: Callable[[], Problem]) -> None:
        self._posterior, self._get_problem = groups["posterior"], cache(get_problem)
        counts = groups.get("constant_data", {}).get(COUNTS_VARIABLE)
        observation_count = len(next(iter(groups["observed_data"].values()))) if counts is None else round(counts.sum())
        self.shape = (*next(iter(self._posterior.values())).shape[:2], observation_count)
        self.size = float(np.prod(self.shape, dtype=np.float64))

    def compute_values(self, key: tuple[Any, ...] = (slice(None),) * 3, dtype: Any = np.float64) -> Array:
        """Return the part at `key`, which has a slice, an index or an index array for each axis."""
        selections = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        chain_indices, draw_indices, observation_indices = map(np.atleast_1d, selections)
        draw_count, observation_count = len(chain_indices) * len(draw_indices), len(observation_indices)
        if draw_count * observation_count > MAX_LOADED_ELEMENTS:
            raise InputError(
                f"{draw_count:,} draws by {observation_count:,} observations is too much to hold in memory. "
                "Take part of it with .isel(observation=slice(...)). PSIS-LOO is in the results, under `loo`."
            )
        values = np.empty((draw_count, observation_count), dtype)
        if values.size:
            self._fill_values(values, np.ix_(chain_indices, draw_indices), observation_indices)
        return values.reshape([size for selection in selections for size in selection.shape])

    def _fill_values(self, values: Array, draw_key: tuple[Array, ...], observation_indices: Array) -> None:
        from workbench.modeling.isolation import isolate_global_state

        problem = self._get_problem()
        rows, packing = problem.dataset.unmerged_rows, problem.layout.packing
        rows = rows.take(rows.get_observation_indices(observation_indices))
        _, distinct_indices, inverse = np.unique(rows.to_matrix(), axis=0, return_index=True, return_inverse=True)
        draws = {
            name: truncate_to_site_shape(self._posterior[name][draw_key], shape)
            for name, shape in packing.shapes.items()
        }
        packed = packing.pack(draws, (len(values),))
        batch_size = max(16, 1_000_000 // problem.component_count // len(distinct_indices))
        with isolate_global_state():
            density = problem.create_density(rows.take(distinct_indices, np.ones(len(distinct_indices))))
            for start in range(0, len(values), batch_size):
                log_likelihoods = density.compute_log_likelihoods(packed[start : start + batch_size], packed=True)
                values[start : start + batch_size] = log_likelihoods.astype(values.dtype).take(inverse.ravel(), axis=1)

    def to_lazy_variable(self) -> Any:
        """Return an xarray variable that computes only the part that is indexed."""
        import xarray
        from xarray.core import indexing

        compute_values, array_shape = self.compute_values, self.shape

        class LazyArray(xarray.backends.BackendArray):
            shape, dtype = array_shape, np.dtype(np.float64)

            def __getitem__(self, key: Any) -> Array:
                return indexing.explicit_indexing_adapter(
                    key, self.shape, indexing.IndexingSupport.OUTER, compute_values
                )

        return xarray.Variable(("chain", "draw", "observation"), indexing.LazilyIndexedArray(LazyArray()))
