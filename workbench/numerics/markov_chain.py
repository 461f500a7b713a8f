"""The target density and the chain state that the MCMC kernels share."""

from collections.abc import Callable
from typing import NamedTuple

from workbench.utils.typing import Array


class TargetDensity(NamedTuple):
    """Functions of [n, size] positions."""

    compute_log_density: Callable[[Array], Array]  # [n]
    compute_gradient: Callable[[Array], tuple[Array, Array]]  # the log density, [n], and its gradient, [n, size]
    is_in_support: Callable[[Array], Array]  # [n]; a kernel rejects every proposal outside the support


class ChainState(NamedTuple):
    positions: Array  # [chains, size]
    log_densities: Array  # [chains]
    gradients: Array | None = None  # [chains, size]; None if they have not been computed
