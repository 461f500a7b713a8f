"""Run in float64 on an empty Pyro handler stack, and restore every global setting afterwards."""

import math
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import pyro
import torch
from pyro.poutine.runtime import _PYRO_STACK
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.distributions import transforms

# The settings are process-wide, so only one thread at a time may replace them.
_lock = threading.RLock()
# One entry for each active BLAS thread limit: whether SciPy was loaded when the limit was set.
_active_limits: list[bool] = []


@contextmanager
def isolate_global_state() -> Iterator[None]:
    """Replace the global settings of torch, Pyro, NumPy and BLAS inside the block. The context is reentrant.

    Each operation uses one thread, which fixes the order of summation, so results do not depend on the core count.
    """
    with _lock, ExitStack() as stack:
        is_outermost, has_scipy = not _active_limits, "scipy.linalg" in sys.modules
        if has_scipy not in _active_limits:
            stack.callback(_active_limits.pop)
            _active_limits.append(has_scipy)
            stack.enter_context(_find_blas_thread_pools(has_scipy).limit(limits=1))
        if is_outermost:
            stack.callback(_PYRO_STACK.__setitem__, slice(None), list(_PYRO_STACK))
            _PYRO_STACK.clear()
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float64)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            stack.callback(setattr, torch, "broadcast_shapes", torch.broadcast_shapes)
            torch.broadcast_shapes = _broadcast_shapes
            for name, function in (("vec_to_tril_matrix", _fill_triangle), ("tril_matrix_to_vec", _flatten_triangle)):
                stack.callback(setattr, transforms, name, getattr(transforms, name))
                setattr(transforms, name, function)
            stack.enter_context(pyro.get_param_store().scope())
            stack.enter_context(set_validation(False))
            stack.callback(pyro.poutine.enable_validation, pyro.poutine.is_validation_enabled())
            pyro.poutine.enable_validation(False)
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            stack.enter_context(seed_torch(0))
            stack.enter_context(np.errstate(all="ignore"))
            stack.enter_context(warnings.catch_warnings(action="ignore"))
        yield


@contextmanager
def set_validation(is_enabled: bool) -> Iterator[None]:
    """Enable or disable the distributions' argument validation, for which torch and Pyro each keep a flag."""
    torch_flag, pyro_flag = torch.distributions.Distribution._validate_args, pyro.distributions.is_validation_enabled()
    pyro.distributions.enable_validation(is_enabled)
    try:
        yield
    finally:
        pyro.distributions.enable_validation(pyro_flag)
        torch.distributions.Distribution.set_default_validate_args(torch_flag)


@contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Seed torch's global generator, and restore its state on exit."""
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(state)


@cache
def _find_blas_thread_pools(has_scipy: bool) -> ThreadpoolController:
    """Scan the loaded libraries. `has_scipy` is only the cache key, because SciPy loads a BLAS of its own."""
    # Freeing one large block raises glibc's mmap threshold, so later temporaries reuse memory without page faults.
    np.empty(30 << 20, dtype=np.uint8)
    return ThreadpoolController().select(user_api="blas")


def _broadcast_shapes(*shapes: tuple[int, ...]) -> torch.Size:
    """Replace torch's function, whose import of SymPy takes several times as long as a fit."""
    return torch.Size(np.broadcast_shapes(*shapes))


def _fill_triangle(vector: Tensor, diag: int = 0) -> Tensor:
    """Replace torch's function, whose Boolean index would keep a program with an LKJ prior from being traced."""
    size = math.isqrt(2 * vector.shape[-1]) - diag
    is_filled = torch.ones(size, size).tril(diag) > 0
    indices = (is_filled.flatten().cumsum(0) - 1).reshape(size, size)
    return (
        torch.where(is_filled, vector[..., indices], 0.0)
        if vector.shape[-1]
        else torch.zeros(*vector.shape[:-1], size, size)
    )


def _flatten_triangle(matrix: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `_fill_triangle`."""
    rows, columns = torch.tril_indices(matrix.shape[-2], matrix.shape[-1], diag)
    return matrix[..., rows, columns]
