"""Restrict a periodic posterior to one period of each angle, on which it is a proper distribution."""

from dataclasses import replace

import numpy as np

from workbench.inference.posterior.laplace import Mode
from workbench.modeling.layout import Layout
from workbench.numerics.circular import Circle
from workbench.utils.typing import Array


class AngleWindow:
    """The unconstrained vectors whose angles lie within half a period of those of the vector `center`."""

    def __init__(self, layout: Layout, center: Array) -> None:
        periods = np.zeros(layout.size)
        for name, angle in layout.angles.items():
            periods[layout.slices[name]] = np.ravel(angle.circle.period) * angle.has_periodic_prior
        self._indices = np.flatnonzero(periods)
        self._circle = Circle(center[self._indices] - periods[self._indices] / 2, periods[self._indices])

    def wrap_vectors(self, vectors: Array) -> Array:
        """Return the equivalents of [..., size] `vectors` in the window."""
        wrapped = vectors.copy()
        wrapped[..., self._indices] = self._circle.wrap(vectors[..., self._indices])
        return wrapped

    def wrap_modes(self, modes: list[Mode]) -> list[Mode]:
        return [replace(mode, vector=self.wrap_vectors(mode.vector)) for mode in modes]

    def contains_vectors(self, vectors: Array) -> Array:
        angles = vectors[..., self._indices]
        return (self._circle.wrap(angles) == angles).all(-1)
