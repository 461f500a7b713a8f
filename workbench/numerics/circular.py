"""Arithmetic on angles."""

from typing import NamedTuple

import numpy as np

from workbench.utils.typing import Array


class Circle(NamedTuple):
    """The interval from `start` to `start` + `period` with its ends joined."""

    start: Array | float
    period: Array | float

    def wrap(self, angles: Array) -> Array:
        """Return the equivalent angles in the interval. Those already in it are unchanged."""
        return angles - self.period * np.floor((angles - self.start) / self.period)

    def unwrap(self, angles: Array, center: Array) -> Array:
        """Return the equivalent angles within half a period of `center`."""
        return angles - self.period * np.round((angles - center) / self.period)

    def center_draws(self, draws: Array) -> Array:
        """Unwrap [draws, ...] around their circular mean, such that their arithmetic mean lies in the interval."""
        radians = 2 * np.pi / np.asarray(self.period)
        draws = self.unwrap(draws, np.angle(np.exp(1j * radians * draws).sum(0)) / radians)
        return draws + (self.wrap(draws.mean(0)) - draws.mean(0))
