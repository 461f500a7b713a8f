"""The hand-written NumPy E-step, captured by TorchDynamo and compiled like any other tape."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from workbench.data.rows import Rows
from workbench.density.compiler import compile_tape, configure_compiler
from workbench.density.padding import pad_rows
from workbench.density.recorder import record_tape
from workbench.density.tape import TensorFunction
from workbench.inference.em.batching import EStep
from workbench.inference.em.closed_form import ClosedFormEM
from workbench.modeling.program import to_tensors
from workbench.utils.timing import measure_setup_time
from workbench.utils.typing import Array, Arrays

MAX_BLOCK_ELEMENTS = 1 << 15


class _Kernel(NamedTuple):
    function: TensorFunction  # returns the log likelihood, then the sums
    sum_names: list[str]


_kernel_caches: WeakKeyDictionary[ModuleType, dict[str, _Kernel | None]] = WeakKeyDictionary()


def compile_e_step(em: ClosedFormEM, rows: Rows) -> EStep | None:
    """Return an E-step that is bound to `rows`, or None if the formulas cannot be compiled, as when they call SciPy."""
    problem = em.problem
    block_size = 1 << min(MAX_BLOCK_ELEMENTS // em.elements_per_row, 2 * len(rows)).bit_length() - 1
    blocks = [
        _to_block_tensors(pad_rows(block, block_size))
        for block in problem.program.latent_structure.split_rows(rows, block_size)
    ]
    example_parameters = em.unpack_all_parameters(em.packing.pack(problem.program.prior_medians))
    shapes = [value.shape for value in (*example_parameters.values(), *problem.prior.values())]
    key = repr((em.settings, em.hard, list(example_parameters), shapes, [tensor.shape for tensor in blocks[0]]))
    cache = _kernel_caches.setdefault(problem.model.module, {})
    if key not in cache:
        with measure_setup_time():
            cache[key] = _compile_kernel(em, example_parameters, blocks[0])
    if (kernel := cache[key]) is None:
        return None

    def run_e_step(all_parameters: Arrays, constants: Arrays, *_: Any) -> tuple[Array, Arrays]:
        inputs = [*to_tensors(all_parameters).values(), *to_tensors(constants).values()]
        block_outputs = zip(*(kernel.function(*inputs, *block) for block in blocks), strict=True)
        log_likelihood, *sums = (torch.stack(outputs).sum(0).numpy() for outputs in block_outputs)
        return log_likelihood, dict(zip(kernel.sum_names, sums, strict=True))

    return run_e_step


def _to_block_tensors(rows: Rows) -> list[torch.Tensor]:
    """Return the counts and the columns, each with its rows on the last axis."""
    arrays = (rows.counts, *rows.columns.values())
    return [torch.from_numpy(np.require(array.T, requirements=("C", "W"))) for array in arrays]


def _compile_kernel(em: ClosedFormEM, all_parameters: Arrays, block: Sequence[torch.Tensor]) -> _Kernel | None:
    prior, column_names = em.problem.prior, list(em.problem.rows.columns)

    def run_e_step(*tensors: torch.Tensor) -> tuple[Array, Arrays]:
        arrays = iter([tensor.numpy() for tensor in tensors])
        parameters = {name: next(arrays) for name in all_parameters}
        constants, counts = {name: next(arrays) for name in prior}, next(arrays)
        return em.run_e_step(parameters, constants, {name: next(arrays).T for name in column_names}, counts)

    class EStepModule(torch.nn.Module):
        def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
            log_likelihood, sums = run_e_step(*tensors)
            return [torch.from_numpy(array) for array in (log_likelihood, *sums.values())]

    inputs = [*to_tensors(all_parameters).values(), *to_tensors(prior).values(), *block]
    log_likelihood, sums = run_e_step(*inputs)
    try:
        with configure_compiler(), torch.no_grad():
            tape = record_tape(torch.export.export(EStepModule(), tuple(inputs), strict=True).module(), inputs)
    except Exception:  # Dynamo's errors for unsupported code have no common base class
        return None
    if (function := compile_tape(tape, inputs)) is None:
        return None
    pairs = zip(function(*inputs), (log_likelihood, *sums.values()), strict=True)
    is_accurate = all(np.allclose(actual, expected, 1e-9, 1e-9 * np.abs(expected).max()) for actual, expected in pairs)
    return _Kernel(function, list(sums)) if is_accurate else None
