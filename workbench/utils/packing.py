"""Named arrays as one flat vector, and the names of their elements."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from workbench.utils.typing import Array, Arrays


class Packing:
    """The position of each named array in a vector of length `size`. Leading batch axes are preserved."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = shapes
        offsets = list(accumulate(map(math.prod, shapes.values()), initial=0))
        self.slices = {name: slice(*bounds) for name, bounds in zip(shapes, pairwise(offsets), strict=True)}
        self.size = offsets[-1]

    def pack(self, arrays: Arrays, batch_shape: tuple[int, ...] = ()) -> Array:
        """Concatenate arrays of shape [*batch_shape, *shape] into [*batch_shape, size]."""
        return np.concatenate([np.reshape(arrays[name], (*batch_shape, -1)) for name in self.shapes], axis=-1)

    def unpack(self, vector: Any) -> dict[str, Any]:
        """Split a NumPy array or a tensor of shape [..., size] into views of shape [..., *shape]."""
        batch_shape = tuple(vector.shape[:-1])
        return {name: vector[..., part].reshape(batch_shape + self.shapes[name]) for name, part in self.slices.items()}


def truncate_to_site_shape(reported_value: Array, site_shape: tuple[int, ...]) -> Array:
    """Undo the repetition of a shared parameter: results hold it once per component, and the program takes it once."""
    index: Any = (..., *map(slice, site_shape))
    return reported_value[index]


def format_element_name(name: str, index: Sequence[int], separator: str = ",") -> str:
    """Return `means[0,1]`. Both `separator` values, "," and ", ", occur in saved results."""
    return f"{name}[{separator.join(map(str, index))}]" if index else name


def list_element_names(name: str, shape: tuple[int, ...], separator: str = ",") -> list[str]:
    """Return the name of each element of an array of `shape`, in row-major order."""
    return [format_element_name(name, index, separator) for index in np.ndindex(shape)]
