"""Changes to torch's operations that apply only while a program or one of its densities runs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

_LOW_PRECISION_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_LOW_PRECISION_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
# Functions of one argument: the argument at which they are infinite, and their value there.
_POLES: dict[Any, tuple[float, float]] = {
    function: pole
    for name, pole in {"log": (0.0, -math.inf), "log1p": (-1.0, -math.inf), "lgamma": (0.0, math.inf)}.items()
    for function in (getattr(torch, name), getattr(Tensor, name))
}
_XLOGY = (torch.xlogy, Tensor.xlogy, torch.special.xlogy)
_LOGSUMEXP = (torch.logsumexp, Tensor.logsumexp, torch.special.logsumexp)
_LOGADDEXP = (torch.logaddexp, Tensor.logaddexp)


class DoublePrecisionMode(TorchFunctionMode):
    """Promotes every lower-precision operand and cast to float64. `has_promoted` records whether there was one."""

    has_promoted = False

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function in _LOW_PRECISION_CASTS:
            self.has_promoted, function = True, Tensor.double
        keywords = {key: map_aggregate(value, self._promote) for key, value in (kwargs or {}).items()}
        operands = (arg if isinstance(arg, torch.Size) else map_aggregate(arg, self._promote) for arg in args)
        return self._promote(function(*operands, **keywords))

    def _promote(self, item: Any) -> Any:
        is_tensor = isinstance(item, Tensor)
        if not (is_tensor or isinstance(item, torch.dtype)):
            return item
        if (item.dtype if is_tensor else item) not in _LOW_PRECISION_DTYPES:
            return item
        self.has_promoted = True
        return item.double() if is_tensor else torch.float64


class FiniteGradientMode(TorchFunctionMode):
    """Gives logarithms a zero gradient at their poles, and leaves their values unchanged.

    A component with density 0 has responsibility 0, but autograd would multiply that by an infinite derivative.
    """

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function in _POLES and args and args[0].is_floating_point():
            return _apply_off_pole(function, args[0], *_POLES[function])
        if function in _XLOGY and len(args) == 2 and all(isinstance(arg, Tensor) for arg in args):
            factor, is_pole = args[0], args[1] == 0
            limit = torch.where(factor == 0, 0.0, torch.where(factor > 0, -math.inf, math.inf))
            return torch.where(is_pole, limit, function(factor, torch.where(is_pole, 1.0, args[1])))
        return function(*args, **(kwargs or {}))


def _apply_off_pole(function: Callable[[Tensor], Tensor], argument: Tensor, pole: float, limit: float) -> Tensor:
    is_pole = argument == pole
    return torch.where(is_pole, limit, function(torch.where(is_pole, 1.0, argument)))


class LogSum(NamedTuple):
    terms: Tensor  # [..., terms]
    result: Tensor  # [...]


class LogSumRecorder(TorchFunctionMode):
    """Records the last call of logsumexp or logaddexp, by which a program sums out its latent itself."""

    last_call: LogSum | None = None

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _LOGSUMEXP and args:
            dim = args[1] if len(args) > 1 else (kwargs or {}).get("dim", (kwargs or {}).get("axis"))
            if isinstance(dim, int):
                self.last_call = LogSum(args[0].movedim(dim, -1), result)
        elif function in _LOGADDEXP and len(args) == 2:
            self.last_call = LogSum(torch.stack(torch.broadcast_tensors(*args), -1), result)
        return result
