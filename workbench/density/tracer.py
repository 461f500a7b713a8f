"""Turn a kernel and a program into a plain function of tensors.

The data and the prior's constants are inputs of every tape. A tape therefore serves any data of the same shape, so a
study traces once for each scenario.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from workbench.density.kernels import BatchTerms, Kernel, Objective, RowBlock
from workbench.density.recorder import UntraceableError, record_tape
from workbench.density.tape import Tape, TensorFunction
from workbench.errors import ModelError
from workbench.modeling.program import Program
from workbench.utils.timing import measure_setup_time

MAX_RECORDINGS_PER_MODEL = 400
_recordings: WeakKeyDictionary[ModuleType, dict[Hashable, Any]] = WeakKeyDictionary()


class KernelSpec(NamedTuple):
    kernel: Kernel
    objective: Objective = Objective.MAP
    is_packed: bool = False  # the first input holds packed parameters and not unconstrained vectors
    is_compiled: bool = False


class StagedKernel(NamedTuple):
    """A kernel split so that the work on its static inputs is done once."""

    prepare: TensorFunction  # takes the static inputs
    call: TensorFunction  # takes the dynamic inputs, then the outputs of `prepare`


class Tracer:
    """Records kernels on `program`. They run eagerly if `is_enabled` is false or the program cannot be traced.

    With `has_dataset_axis`, the counts, columns and prior constants have a leading batch axis.
    """

    def __init__(self, program: Program, is_enabled: bool = True, has_dataset_axis: bool = False) -> None:
        self.program, self.is_enabled, self.has_dataset_axis = program, is_enabled, has_dataset_axis
        self.failure_reason: str | None = None if is_enabled else "tracing is disabled"
        self._is_prior_frozen = False
        self._column_names = list(program.example_rows.columns)
        self._batch_axes = (0, *[0 if has_dataset_axis else None] * (len(self._column_names) + len(program.prior)))
        fixed_values = [(name, value.tobytes()) for name, value in program.layout.fixed.items()]
        self._program_key = repr(
            (program.component_count, program.settings, fixed_values, list(program.prior), program.layout.form)
        )

    def stage_kernel(
        self, spec: KernelSpec, dynamic_inputs: Sequence[Tensor], static_inputs: Sequence[Tensor]
    ) -> StagedKernel:
        """Return the kernel for inputs of these shapes.

        `static_inputs` are the counts, the prior weight, the coefficients if there is a decomposition, the columns and
        the prior's constants.
        """
        while self.failure_reason is None:
            try:
                key = (spec, *(tensor.shape for tensor in (*dynamic_inputs, *static_inputs)))
                return self._get_or_record(key, partial(self._record_kernel, spec, dynamic_inputs, static_inputs))
            except (UntraceableError, ModelError, RuntimeError) as error:
                # A program that branches only on its prior's constants can be traced with those frozen into the tape.
                if self._is_prior_frozen or self.has_dataset_axis:
                    self.failure_reason = f"it cannot be traced ({str(error).splitlines()[0][:80]})"
                self._is_prior_frozen = True
        return StagedKernel(lambda *inputs: inputs, partial(self._run_eagerly, spec, len(dynamic_inputs)))

    def _get_or_record[T](self, key: Hashable, record: Callable[[], T]) -> T:
        recordings = _recordings.setdefault(self.program.model.module, {})
        frozen_prior = self._is_prior_frozen and tuple(value.tobytes() for value in self.program.prior.values())
        if (key := (self._program_key, frozen_prior, key)) not in recordings:
            with measure_setup_time():
                recordings[key] = record()
            if len(recordings) > MAX_RECORDINGS_PER_MODEL:
                del recordings[next(iter(recordings))]
        return recordings[key]

    def _run_program(self, is_packed: bool, vector: Tensor, *inputs: Tensor) -> list[Tensor]:
        """Return the fields of `BatchTerms` for one vector. `inputs` are the columns and the prior's constants."""
        program, data = self.program, dict(zip(self._column_names, inputs, strict=False))
        is_frozen = self._is_prior_frozen and self.failure_reason is None
        prior = None if is_frozen else dict(zip(program.prior, inputs[len(data) :], strict=True))
        terms = program.compute_terms(program.layout.packing.unpack(vector) if is_packed else vector, data, prior)
        return [*terms[:3], torch.cat([value.reshape(-1) for value in terms.site_values.values()])]

    def _record_program(self, is_packed: bool, inputs: Sequence[Tensor]) -> Tape:
        """Record `_run_program`, and verify the tape on another vector and on the rows in reverse order."""
        run_program = partial(self._run_program, is_packed)
        tape = record_tape(run_program, inputs, defer_expansion=True)
        vector, prior_start = inputs[0], 1 + len(self._column_names)
        test_vector = vector if is_packed else vector + torch.arange(len(vector)).cos() / 4
        test_inputs = [test_vector, *(column.flip(0) for column in inputs[1:prior_start]), *inputs[prior_start:]]
        for actual, expected in zip(tape.function(*test_inputs), run_program(*test_inputs), strict=True):
            if actual.shape != expected.shape or not torch.allclose(actual, expected, 1e-10, 1e-12, equal_nan=True):
                raise UntraceableError("the trace differs from the eager program")
        return tape

    def _record_kernel(
        self, spec: KernelSpec, dynamic_inputs: Sequence[Tensor], static_inputs: Sequence[Tensor]
    ) -> StagedKernel:
        # vmap fails on Pyro's enumeration handler, so it maps the tape of one run.
        inputs = self._select_batch_element([dynamic_inputs[0], *static_inputs[1 - len(self._batch_axes) :]], 0)
        key = (spec.is_packed, *(tensor.shape for tensor in inputs))
        program_tape = self._get_or_record(key, partial(self._record_program, spec.is_packed, inputs))
        run_batch = torch.vmap(program_tape.function, self._batch_axes)
        run_kernel = partial(self._run_kernel, spec, len(dynamic_inputs), run_batch)
        static_tape, dynamic_tape = record_tape(run_kernel, [*dynamic_inputs, *static_inputs]).split(
            len(dynamic_inputs)
        )
        if spec.is_compiled:
            from workbench.density.compiler import compile_tape

            def prepare_contiguous(*inputs: Tensor) -> list[Tensor]:
                return [tensor.contiguous() for tensor in static_tape.function(*inputs)]

            if function := compile_tape(dynamic_tape, [*dynamic_inputs, *prepare_contiguous(*static_inputs)]):
                return StagedKernel(prepare_contiguous, function)
        return StagedKernel(*(torch.inference_mode()(tape.function) for tape in (static_tape, dynamic_tape)))

    def _run_kernel(
        self, spec: KernelSpec, dynamic_count: int, run_batch: TensorFunction, *inputs: Tensor
    ) -> Sequence[Tensor]:
        counts, prior_weight, *program_inputs = inputs[dynamic_count:]
        coefficients = program_inputs.pop(0) if len(program_inputs) == len(self._batch_axes) else None

        def compute_terms(vectors: Tensor) -> BatchTerms:
            return BatchTerms(*run_batch(vectors, *program_inputs))

        latent_structure, has_zero_densities = (
            self.program.latent_structure,
            self.program.layout.form.has_zero_densities,
        )
        block = RowBlock(compute_terms, latent_structure, counts, prior_weight, coefficients, has_zero_densities)
        return spec.kernel(block, spec.objective, *inputs[:dynamic_count])

    def _run_eagerly(self, spec: KernelSpec, dynamic_count: int, *inputs: Tensor) -> Sequence[Tensor]:
        def run_batch(*batch: Tensor) -> list[Tensor]:
            elements = (self._select_batch_element(batch, index) for index in range(len(batch[0])))
            results = [self._run_program(spec.is_packed, *element) for element in elements]
            return [torch.stack(terms) for terms in zip(*results, strict=True)]

        return [tensor.detach() for tensor in self._run_kernel(spec, dynamic_count, run_batch, *inputs)]

    def _select_batch_element(self, batch: Sequence[Tensor], index: int) -> list[Tensor]:
        return [tensor if axis is None else tensor[index] for tensor, axis in zip(batch, self._batch_axes, strict=True)]
