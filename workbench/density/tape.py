"""A straight-line sequence of tensor operations, replayed without Pyro, vmap or autograd."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.fx.node import map_aggregate

TensorFunction = Callable[..., Sequence[torch.Tensor]]

# The Python bindings of these operations take the dispatcher's arguments, at half the cost of a call to torch.ops.
_DIRECT_BINDINGS = """add sub mul div neg exp log log1p sqrt rsqrt pow abs sgn reciprocal sigmoid lgamma digamma xlogy
    sum amax clamp clamp_min clamp_max cumsum cumprod cat stack where eq ne ge gt le lt logical_and logical_not mm mv
    bmm gather squeeze unsqueeze select transpose t permute flip rsub diagonal masked_fill logsumexp tril view expand"""


@dataclass(frozen=True)
class Variable:
    index: int

    def __repr__(self) -> str:
        return f"v{self.index}"


@dataclass(frozen=True)
class Instruction:
    operation: Any
    args: tuple
    kwargs: dict
    output: Variable

    @cached_property
    def inputs(self) -> list[Variable]:
        leaves: list[Any] = []
        map_aggregate((self.args, self.kwargs), leaves.append)
        return [leaf for leaf in leaves if isinstance(leaf, Variable)]


@dataclass(frozen=True, eq=False)
class Tape:
    inputs: list[Variable]
    constants: dict[Variable, Any]
    instructions: list[Instruction]
    outputs: list[Variable]

    @cached_property
    def function(self) -> TensorFunction:
        """The tape as generated Python. Each temporary is freed at its last use, so that its memory stays in cache."""
        namespace: dict[str, Any] = {repr(variable): value for variable, value in self.constants.items()}

        def format_argument(argument: Any) -> str:
            if isinstance(argument, list | tuple):
                return f"[{', '.join(map(format_argument, argument))}]"
            if argument is None or isinstance(argument, Variable | int):
                return repr(argument)
            namespace[name := f"c{len(namespace)}"] = argument
            return name

        retained = {*self.outputs, *self.constants}
        last_uses = {
            v: instruction for instruction in self.instructions for v in instruction.inputs if v not in retained
        }
        lines = [f"def replay({', '.join(map(repr, self.inputs))}):"]
        for instruction in self.instructions:
            keywords = (f"{key}={format_argument(value)}" for key, value in instruction.kwargs.items())
            arguments = ", ".join([*map(format_argument, instruction.args), *keywords])
            lines.append(
                f"    {instruction.output} = {format_argument(_get_binding(instruction.operation))}({arguments})"
            )
            lines += [f"    del {v}" for v in dict.fromkeys(instruction.inputs) if last_uses.get(v) is instruction]
        exec("\n".join([*lines, f"    return tuple({format_argument(self.outputs)})"]), namespace)
        return namespace["replay"]

    def split(self, dynamic_count: int) -> tuple[Tape, Tape]:
        """Hoist the instructions that do not depend on the first `dynamic_count` inputs.

        The first tape takes the other inputs. The second takes the dynamic inputs, then the first tape's outputs.
        """
        dynamic_variables = set(self.inputs[:dynamic_count])
        static_part: list[Instruction] = []
        dynamic_part: list[Instruction] = []
        for instruction in self.instructions:
            if dynamic_variables.isdisjoint(instruction.inputs):
                static_part.append(instruction)
            else:
                dynamic_part.append(instruction)
                dynamic_variables.add(instruction.output)
        required = dict.fromkeys([v for instruction in dynamic_part for v in instruction.inputs] + self.outputs)
        hoisted = [v for v in required if v not in dynamic_variables and v not in self.constants]
        return (
            Tape(self.inputs[dynamic_count:], self.constants, static_part, hoisted),
            Tape(self.inputs[:dynamic_count] + hoisted, self.constants, dynamic_part, self.outputs),
        )


def _get_binding(operation: Any) -> Callable[..., Any]:
    name = getattr(getattr(operation, "overloadpacket", None), "__name__", "")
    if name not in _DIRECT_BINDINGS.split():
        return operation
    return getattr(torch._C._VariableFunctions, name, None) or getattr(torch.Tensor, name)
