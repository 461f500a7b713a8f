"""Record the tensor operations of one call as a tape.

`make_fx` does the same, but it imports torch's compiler and takes about twenty times as long for each operation, and a
comparison records about a dozen tapes.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.density.tape import Instruction, Tape, TensorFunction, Variable

aten = torch.ops.aten
_COPIES = {aten.detach.default, aten.alias.default, aten.clone.default, aten.lift_fresh.default}
_VIEWS = {aten.view.default, aten._unsafe_view.default}
_RESHAPES = {*_VIEWS, aten.expand.default, aten.slice.Tensor}
_OUT_OF_PLACE = {
    aten.logical_and_.default: aten.logical_and.default,
    aten.bitwise_and_.Tensor: aten.bitwise_and.Tensor,
    aten.relu_.default: aten.relu.default,
    aten.masked_fill_.Scalar: aten.masked_fill.Scalar,
}
_ESCAPES = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__}


class UntraceableError(Exception):
    """The function reads a tensor's value in Python, so its operations may differ from call to call."""


def record_tape(function: TensorFunction, inputs: Sequence[torch.Tensor], defer_expansion: bool = False) -> Tape:
    """Return a tape of `function`, after constant folding and common-subexpression and dead-code elimination.

    With `defer_expansion`, elementwise work on an expanded tensor is moved before the expansion.
    """
    try:
        return _run_recorder(function, inputs, _Recorder(is_functional=True, defer_expansion=defer_expansion))
    except _MutationError:
        mutating_tape = _run_recorder(function, inputs, _Recorder(is_functional=False))
    try:
        return _run_recorder(torch.func.functionalize(mutating_tape.function), inputs, _Recorder(is_functional=True))
    except _MutationError:
        raise UntraceableError("it writes into a tensor in place") from None


class _MutationError(BaseException):
    """A tensor was changed in place. It is not an Exception, so that the handlers around model code let it pass."""


class _EscapeError(BaseException):
    """An input-dependent value left the tensor operations."""


def _run_recorder(function: TensorFunction, inputs: Sequence[torch.Tensor], recorder: _Recorder) -> Tape:
    inputs = [tensor.clone() for tensor in inputs]
    variables = [recorder.add_variable(tensor, is_dynamic=True) for tensor in inputs]
    try:
        with _EscapeGuard(recorder), recorder:
            results = function(*inputs)
    except _EscapeError:
        raise UntraceableError("it branches on, or reads, an input-dependent value") from None
    outputs = [recorder.get_variable(result) for result in results]
    instructions, required = [], set(outputs)
    for instruction in reversed(recorder.instructions):
        if instruction.output in required or not recorder.is_functional:
            instructions.append(instruction)
            required.update(instruction.inputs)
    # A random value is harmless if it is unused, as the initial value of a pyro.param is.
    if recorder.is_functional and not required.isdisjoint(recorder.random_variables):
        raise UntraceableError("it uses a random number")
    constants = {variable: value.detach() for variable, value in recorder.constants.items() if variable in required}
    return Tape(variables, constants, instructions[::-1], outputs)


class _Recorder(TorchDispatchMode):
    def __init__(self, is_functional: bool, defer_expansion: bool = False) -> None:
        super().__init__()
        self.is_functional, self.defer_expansion = is_functional, defer_expansion
        self.instructions: list[Instruction] = []
        self.constants: dict[Variable, torch.Tensor] = {}
        self.variables: dict[int, Variable] = {}
        self.dynamic_variables: set[Variable] = set()
        self.random_variables: set[Variable] = set()
        self.subexpressions: dict[str, Variable] = {}
        self.tracked_values: list[Any] = []  # keeps ids unique

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default wraps the handler in a decorator that imports the compiler

    def add_variable(self, value: Any, is_dynamic: bool) -> Variable:
        self.tracked_values.append(value)
        variable = self.variables[id(value)] = Variable(len(self.tracked_values))
        if is_dynamic:
            self.dynamic_variables.add(variable)
        return variable

    def get_variable(self, item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return item
        if id(item) not in self.variables:
            self.constants[self.add_variable(item, is_dynamic=False)] = item if self.is_functional else item.clone()
        return self.variables[id(item)]

    def add_alias(self, result: torch.Tensor, variable: Variable) -> torch.Tensor:
        self.tracked_values.append(result)
        self.variables[id(result)] = variable
        return result

    def detach_constants(self, storage: torch.UntypedStorage) -> None:
        """Copy the constants in `storage` before it is overwritten, so that earlier instructions keep their values."""
        for variable, value in self.constants.items():
            if value.untyped_storage().data_ptr() == storage.data_ptr():
                self.constants[variable] = value.clone()
                self.variables.pop(id(value), None)

    def is_constant_exponent(self, base: torch.Tensor, exponent: torch.Tensor) -> bool:
        return (
            base.dtype == torch.float64
            and not exponent.dim()
            and self.get_variable(exponent) not in self.dynamic_variables
        )

    def rewrite_operation(self, operation: Any, args: tuple, kwargs: dict) -> torch.Tensor | None:
        """Return the result of an equivalent, cheaper sequence of operations, or None if there is none."""

        def dispatch(replacement: Any, *operands: Any, **keywords: Any) -> Any:
            return self.__torch_dispatch__(replacement, (), operands, keywords)

        if operation is aten.pow.Tensor_Tensor and self.is_constant_exponent(*args):
            return dispatch(aten.pow.Tensor_Scalar, args[0], args[1].item())  # so that a square is one product
        if operation in _OUT_OF_PLACE and args[0]._base is None and torch._C._current_autograd_node():
            # Autograd applies these to its own temporaries. Functionalizing them would import the compiler.
            result = dispatch(_OUT_OF_PLACE[operation], *args)
            return self.add_alias(args[0].copy_(result), self.get_variable(result))
        if operation in _VIEWS and _find_expanded_axes(args[0]) and not _can_view(*args):
            return dispatch(
                operation, dispatch(aten.clone.default, args[0], memory_format=torch.contiguous_format), args[1]
            )
        if not self.defer_expansion or torch.Tag.pointwise not in operation.tags or operation in _COPIES:
            return None
        # Pyro expands a distribution's parameters over the rows. An operation on them is needed only once.
        operands = [arg for arg in args if isinstance(arg, torch.Tensor)]
        if (
            not any(map(_find_expanded_axes, operands))
            or operation._schema.is_mutable
            or len(operation._schema.returns) > 1
        ):
            return None
        shape, narrowed = np.broadcast_shapes(*(operand.shape for operand in operands)), list(args)
        for index, arg in enumerate(args):
            for axis in _find_expanded_axes(arg) if isinstance(arg, torch.Tensor) else ():
                narrowed[index] = dispatch(aten.slice.Tensor, narrowed[index], axis, 0, 1)
        return dispatch(aten.expand.default, dispatch(operation, *narrowed, **kwargs), list(shape))

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if operation in (aten._linalg_check_errors.default, aten._assert_tensor_metadata.default):
            return None  # a failed factorization gives NaN in its own batch element only
        if operation is aten._efficientzerotensor.default:
            operation = aten.zeros.default  # arithmetic on the lazy kind imports the compiler
        if self.is_functional and (result := self.rewrite_operation(operation, args, kwargs)) is not None:
            return result
        arguments = map_aggregate(args, self.get_variable), dict(map_aggregate(kwargs, self.get_variable))
        instruction = Instruction(operation, *arguments, Variable(len(self.tracked_values) + 1))
        is_dynamic = not self.dynamic_variables.isdisjoint(instruction.inputs)
        if self.is_functional and operation._schema.is_mutable:
            if is_dynamic or kwargs.get("out") is not None:
                raise _MutationError
            self.detach_constants(args[0].untyped_storage())
        result = operation(*args, **kwargs)
        has_tensors = isinstance(result, torch.Tensor | tuple | list)
        is_mask_index = operation is aten.index.Tensor and any(i is not None and i.dtype == torch.bool for i in args[1])
        has_dynamic_shape = is_mask_index or operation.overloadpacket in (aten.nonzero, aten.masked_select)
        if (is_dynamic or not self.is_functional) and has_dynamic_shape:
            raise _EscapeError(str(operation))
        if torch.Tag.nondeterministic_seeded in operation.tags and self.is_functional:
            self.random_variables.add(self.add_variable(result, is_dynamic=True))
            return result
        if not has_tensors:
            if is_dynamic:
                raise _EscapeError(str(operation))
            return result
        if not self.is_functional:
            if operation is aten.lift_fresh.default:
                instruction = Instruction(aten.clone.default, *arguments, instruction.output)
            # A write through a view reaches tensors that it does not name, so nothing counts as constant.
            is_dynamic = is_dynamic or operation is not aten.lift_fresh.default
        elif not is_dynamic:
            return result
        elif (operation in _COPIES or operation in _RESHAPES) and _has_same_layout(result, args[0]):
            return self.add_alias(result, instruction.inputs[0])
        elif isinstance(result, torch.Tensor):
            existing = self.subexpressions.setdefault(f"{id(operation)}{arguments}", instruction.output)
            if existing != instruction.output:
                return self.add_alias(result, existing)
        self.instructions.append(instruction)
        output = self.add_variable(result, is_dynamic)
        if not isinstance(result, torch.Tensor):
            for index, part in enumerate(result):
                self.instructions.append(
                    Instruction(operator.getitem, (output, index), {}, self.add_variable(part, is_dynamic))
                )
        return result


def _find_expanded_axes(tensor: torch.Tensor) -> list[int]:
    return [axis for axis, length in enumerate(tensor.shape) if length > 1 and not tensor.stride(axis)]


def _can_view(tensor: torch.Tensor, shape: Sequence[int]) -> bool:
    return tensor.reshape(shape).data_ptr() == tensor.data_ptr()


def _has_same_layout(result: torch.Tensor, source: torch.Tensor) -> bool:
    return result.shape == source.shape and result.stride() == source.stride()


class _EscapeGuard(TorchFunctionMode):
    """Detects the ways of reading a tensor that bypass the dispatcher."""

    def __init__(self, recorder: _Recorder) -> None:
        self.recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function in _ESCAPES and self.recorder.variables.get(id(args[0])) in self.recorder.dynamic_variables:
            raise _EscapeError(function.__name__)
        return function(*args, **(kwargs or {}))
