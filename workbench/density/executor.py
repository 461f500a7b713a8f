"""Run a kernel on any number of vectors and rows, in cache-sized calls of a few fixed shapes."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from workbench.data.rows import Rows
from workbench.density import kernels
from workbench.density.low_rank import InterpolativeDecomposition
from workbench.density.padding import pad_rows, round_up_block_size, stack_rows
from workbench.density.tape import TensorFunction
from workbench.density.tracer import KernelSpec, Tracer
from workbench.utils.indexing import pad_indices
from workbench.utils.typing import Array, Arrays

MAX_CALL_ELEMENTS = 1 << 18  # batch × components × rows × columns in one call
OVERHEAD_ELEMENTS = 1 << 15  # a smaller call's time is all overhead, so padding its batch is free
MIN_BLOCK_ROWS = 256
MAX_EAGER_BATCH_SIZE = 16
BATCH_SIZES = (1, 4, 16, 32, 64, 128, 256, 1024)  # few, because each needs its own tape

# For each block of rows: the kernel, its prepared static inputs, and the block's row indices.
type BoundBlocks = list[tuple[TensorFunction, Sequence[Tensor], slice]]


class KernelExecutor:
    """Splits inputs of shape [vectors, ...] into batches, and the rows of `datasets` into blocks.

    `dataset_indices`, [vectors], selects each vector's rows and prior. It is None for a single data set.
    """

    def __init__(
        self,
        tracer: Tracer,
        datasets: Sequence[Rows],
        priors: Sequence[Arrays],
        decomposition: InterpolativeDecomposition | None = None,
    ) -> None:
        self.tracer, self.datasets, self.priors, self.decomposition = tracer, datasets, priors, decomposition
        self.row_count = max(map(len, datasets))
        self.elements_per_row = tracer.program.component_count * (1 if decomposition else tracer.program.column_count)
        self.element_count = self.elements_per_row * self.row_count
        self._bound_blocks: dict[tuple[KernelSpec, int, int], BoundBlocks] = {}

    def sum_blocks(self, spec: KernelSpec, inputs: Sequence[Array], dataset_indices: Array | None) -> list[Array]:
        """Return the kernel's outputs, each [vectors, ...], summed over the blocks of rows."""
        batches = []
        for vector_count, blocks in self._run_batches(spec, inputs, dataset_indices):
            totals = [output.numpy()[:vector_count] for output in next(blocks)]
            for outputs in blocks:
                totals = [total + output.numpy()[:vector_count] for total, output in zip(totals, outputs, strict=True)]
            batches.append(totals)
        return batches[0] if len(batches) == 1 else [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def join_blocks(self, spec: KernelSpec, vectors: Array, dataset_indices: Array | None) -> Iterator[Array]:
        """Yield each batch's output, [batch, components, rows], with the blocks of rows concatenated."""
        for vector_count, blocks in self._run_batches(spec, [vectors], dataset_indices):
            yield np.concatenate([output.numpy() for (output,) in blocks], axis=-1)[:vector_count, :, : self.row_count]

    def _run_batches(
        self, spec: KernelSpec, inputs: Sequence[Array], dataset_indices: Array | None
    ) -> Iterator[tuple[int, Iterator[Sequence[Tensor]]]]:
        """Yield each batch's size before padding, and the kernel's outputs on each block."""
        vector_count = len(inputs[0])
        batch_size = self._select_batch_size(spec, vector_count)
        for start in range(0, vector_count, batch_size):
            stop = start + batch_size
            index = slice(start, stop) if stop <= vector_count else pad_indices(start, batch_size, vector_count)
            batch = [array[index] for array in inputs]
            if dataset_indices is not None:
                blocks = self._bind_blocks(spec, batch, dataset_indices[index])
            elif not (blocks := self._bound_blocks.get(key := (spec, len(batch), batch_size), [])):
                blocks = self._bound_blocks[key] = self._bind_blocks(spec, batch, None)
            outputs = (call(*_slice_inputs(batch, rows), *prepared) for call, prepared, rows in blocks)
            yield min(stop, vector_count) - start, outputs

    def _select_batch_size(self, spec: KernelSpec, vector_count: int) -> int:
        if self.tracer.failure_reason:
            return min(vector_count, MAX_EAGER_BATCH_SIZE)
        max_size = MAX_CALL_ELEMENTS // self.element_count
        if spec.is_compiled:  # one size for each kernel, because each takes seconds to compile
            max_size = max(1, min(max_size, 32 if spec.kernel is kernels.compute_gradient else 256))
            return max(size for size in BATCH_SIZES if size <= max_size)
        min_size = max(vector_count, min(32, OVERHEAD_ELEMENTS // (2 * self.element_count)))
        return next((size for size in BATCH_SIZES if size >= min_size or 2 * size > max(16, max_size)), BATCH_SIZES[-1])

    def _bind_blocks(self, spec: KernelSpec, batch: Sequence[Array], dataset_indices: Array | None) -> BoundBlocks:
        max_block_size = max(MIN_BLOCK_ROWS, MAX_CALL_ELEMENTS // (len(batch[0]) * self.elements_per_row))
        block_size, blocks = round_up_block_size(self.row_count, max_block_size), []
        for start in range(0, self.row_count, block_size):
            rows = slice(start, start + block_size)
            counts, *arrays = self._slice_data(rows) if dataset_indices is None else self._gather(rows, dataset_indices)
            static_inputs = [_to_tensor(array) for array in (counts, np.array(float(start == 0)), *arrays)]
            prepare, call = self.tracer.stage_kernel(spec, _slice_inputs(batch, rows), static_inputs)
            blocks.append((call, prepare(*static_inputs), rows))
        return blocks

    def _slice_data(self, rows: slice) -> list[Array]:
        """Return a block's counts, any decomposition coefficients, the columns and the prior's constants."""
        block = pad_rows(self.datasets[0], rows.stop - rows.start, rows.start)
        if self.decomposition is None:
            return [block.counts, *block.columns.values(), *self.priors[0].values()]
        basis_rows, coefficients = self.decomposition
        return [block.counts, _slice_rows(coefficients, rows), *basis_rows.columns.values(), *self.priors[0].values()]

    def _gather(self, rows: slice, dataset_indices: Array) -> list[Array]:
        """Return the arrays of `_slice_data` with a leading axis over `dataset_indices`."""
        row_arrays, constants = self._stacked_data
        block = (array[dataset_indices, rows] for array in row_arrays)
        return [*block, *(constant[dataset_indices] for constant in constants)]

    @cached_property
    def _stacked_data(self) -> tuple[list[Array], list[Array]]:
        # Rounding the block size up pads the rows by less than a quarter, plus 8.
        stacked = stack_rows(self.datasets, self.row_count * 5 // 4 + 8)
        constants = [np.stack([prior[name] for prior in self.priors]) for name in self.priors[0]]
        return [stacked.counts, *stacked.columns.values()], constants


def _slice_inputs(batch: Sequence[Array], rows: slice) -> list[Tensor]:
    """Return the dynamic inputs for one block. An input with three axes has the rows on its last."""
    return [_to_tensor(array if array.ndim == 2 else _slice_rows(array, rows)) for array in batch]


def _slice_rows(array: Array, rows: slice) -> Array:
    """Slice the last axis, repeating its last entry past the end."""
    if rows.stop <= array.shape[-1]:
        return array[..., rows]
    return np.take(array, np.arange(rows.start, rows.stop), -1, mode="clip")


def _to_tensor(array: Array) -> Tensor:
    """Tapes are recorded on C-contiguous tensors, and torch requires writable memory."""
    return torch.from_numpy(array if array.flags.c_contiguous and array.flags.writeable else np.array(array, order="C"))
