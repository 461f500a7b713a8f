"""The fast form of a program's density, for many parameter vectors and data sets at once."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import torch
from torch.distributions import biject_to

from workbench.data.rows import Rows
from workbench.density import kernels
from workbench.density.executor import KernelExecutor
from workbench.density.kernels import Objective
from workbench.density.low_rank import InterpolativeDecomposition, find_decomposition
from workbench.density.tracer import KernelSpec, Tracer
from workbench.modeling.latent_structure import LatentPosterior
from workbench.modeling.program import Program
from workbench.utils.indexing import select_evenly_spaced
from workbench.utils.subsample_sizes import LOW_RANK_ROW_COUNT
from workbench.utils.typing import Array

MAX_SIZE_FOR_DIRECT_HESSIAN = 16  # with more parameters, Louis's identity is faster on a low-rank density
LOW_RANK_BLOCK_ROWS = 1 << 13
VERIFICATION_ROWS = 53  # as in Program.example_rows: longer than any likely parameter axis
MAX_VERIFIED_VECTORS = 8
MAX_INTERIOR_LOGIT = 30  # Program.unconstrain_parameters clamps at this value


class ApproximationLevel(IntEnum):
    """The fastest form that a density may use. Each level falls back to the one below."""

    EAGER = 0
    TRACED = 1
    LOW_RANK = 2
    QUADRATURE = 3


@dataclass(eq=False)
class BatchedDensity:
    """The density of `tracer.program` on `rows`, or on several data sets with a prior each (`from_datasets`).

    `vectors` are unconstrained, or packed parameters if `packed`, with shape [..., size]. With several data sets, the
    first axis is the data set's. Results keep the leading axes. Call every method inside `isolate_global_state()`.
    """

    tracer: Tracer
    rows: Rows  # of the first data set
    _: KW_ONLY
    datasets: Sequence[Rows] = ()
    programs: Sequence[Program] = ()
    decomposition: InterpolativeDecomposition | None = None
    is_compiled: bool = False
    approximation_level: ApproximationLevel = ApproximationLevel.TRACED

    def __post_init__(self) -> None:
        self.program = self.tracer.program
        self.datasets, self.programs = self.datasets or [self.rows], self.programs or [self.program]
        if not self.tracer.is_enabled:
            self.approximation_level = ApproximationLevel.EAGER
        priors = [program.prior for program in self.programs]
        self._executor = KernelExecutor(self.tracer, self.datasets, priors, self.decomposition)
        self.element_count = self._executor.element_count  # the cost of one vector: components × rows × columns

    @classmethod
    def from_datasets(cls, tracer: Tracer, programs: Sequence[Program], datasets: Sequence[Rows]) -> Self:
        """Return the density of `programs`, which differ only in their prior's constants, each on its data set."""
        has_dataset_axis = len(programs) > 1
        # A separate tracer keeps a failure to trace with a batch of priors from slowing the single fits.
        if (tracer.program, tracer.has_dataset_axis) != (programs[0], has_dataset_axis):
            tracer = Tracer(programs[0], tracer.is_enabled, has_dataset_axis)
        return cls(tracer, datasets[0], datasets=datasets, programs=programs)

    def compute_objective(self, vectors: Array, objective: Objective, *, packed: bool = False) -> Array:
        return self._sum_rows(KernelSpec(kernels.compute_objective, objective, packed, self.is_compiled), vectors)[0]

    def compute_gradient(self, vectors: Array, objective: Objective) -> list[Array]:
        """Return the objective, [...], and its gradient, [..., size]."""
        return self._sum_rows(KernelSpec(kernels.compute_gradient, objective, False, self.is_compiled), vectors)

    def compute_expected_gradient(self, vectors: Array, objective: Objective, responsibilities: Array) -> list[Array]:
        """Return EM's Q and its gradient for responsibilities of shape [..., components, rows]."""
        return self._sum_rows(KernelSpec(kernels.compute_gradient, objective), vectors, responsibilities)

    def compute_information(
        self, vectors: Array, objective: Objective, bases: Array, responsibilities: Array | None = None
    ) -> Array:
        """Return the negative Hessian along the columns of `bases`, both [..., size, size].

        It is the Hessian of Q if responsibilities, [..., components, rows], are given.
        """
        size = vectors.shape[-1]
        # Autograd gives a Binomial no curvature at a logit of exactly 0, so the vectors are offset slightly.
        vectors = vectors + 1e-9 * bases @ np.cos(np.arange(size))
        has_louis_identity = self.decomposition and self.program.latent_structure.has_independent_rows
        if has_louis_identity and responsibilities is None and size > MAX_SIZE_FOR_DIRECT_HESSIAN:
            pairs = zip(vectors.reshape(-1, size), bases.reshape(-1, size, size), strict=True)
            return np.reshape([self._apply_louis_identity(objective, *pair) for pair in pairs], bases.shape)
        inputs = [np.broadcast_to(vectors[..., None, :], bases.shape), bases.mT]
        if responsibilities is not None:
            shape = bases.shape[:-1] + responsibilities.shape[-2:]
            inputs.append(np.broadcast_to(responsibilities[..., None, :, :], shape))
        hessian = self._sum_rows(KernelSpec(kernels.compute_hessian_products, objective), *inputs)[0] @ bases
        return -(hessian + hessian.mT) / 2

    def compute_log_joint(self, vectors: Array, *, packed: bool = False) -> Array:
        """Return [..., components, rows]. A data set shorter than the longest repeats its last row."""
        return _restore_batch_shape(np.concatenate(list(self._iterate_log_joint(vectors, packed))), vectors)

    def compute_posterior(self, vectors: Array, *, packed: bool = False) -> LatentPosterior[Array]:
        return self.program.latent_structure.compute_posterior(self.compute_log_joint(vectors, packed=packed))

    def compute_log_likelihoods(self, vectors: Array, *, packed: bool = False) -> Array:
        """Return each row's log likelihood, [..., rows], without holding the whole log joint in memory."""
        posteriors = map(self.program.latent_structure.compute_posterior, self._iterate_log_joint(vectors, packed))
        return _restore_batch_shape(np.concatenate([posterior.log_likelihoods for posterior in posteriors]), vectors)

    def compute_site_values(self, vectors: Array, *, packed: bool = False) -> dict[str, Array]:
        """Return every free, fixed and derived site, each [..., *site shape]."""
        (values,) = self._single_row_density._sum_rows(
            KernelSpec(kernels.compute_site_values, is_packed=packed), vectors
        )
        return self.program.layout.reported_packing.unpack(values)

    def compute_log_prior(self, packed_parameters: Array, dataset_indices: Array) -> Array:
        """Return the log prior of [vectors, size], each under the prior of its data set."""
        spec = KernelSpec(kernels.compute_log_prior, is_packed=True)
        indices = dataset_indices if self.tracer.has_dataset_axis else None
        return self._single_row_density._executor.sum_blocks(spec, [packed_parameters], indices)[0]

    def unconstrain_parameters(self, packed_parameters: Array) -> Array:
        """Return the unconstrained vectors, [..., size], of packed parameters."""
        layout, batch_shape = self.program.layout, packed_parameters.shape[:-1]
        if packed_parameters.size == layout.packing.size:
            vector = self.program.unconstrain_parameters(layout.packing.unpack(packed_parameters.ravel()))
            return vector.reshape(*batch_shape, -1)
        parameters = layout.packing.unpack(torch.tensor(packed_parameters))
        parts = [biject_to(site.support).inv(parameters[site.name]) for site in layout.free_sites]
        vectors = torch.cat([part.reshape(*batch_shape, -1) for part in parts], -1).numpy()
        # A value on the boundary, or a support that depends on other sites, needs an eager run.
        round_trip = layout.packing.pack(self.compute_site_values(vectors), batch_shape)
        is_interior = (np.abs(vectors[..., layout.constrained_mask]) < MAX_INTERIOR_LOGIT).all(-1)
        for index in np.argwhere(~(np.isclose(round_trip, packed_parameters, 1e-9, 0).all(-1) & is_interior)):
            program = self.programs[int(index[0]) if self.tracer.has_dataset_axis else 0]
            vectors[*index] = program.unconstrain_parameters(layout.packing.unpack(packed_parameters[*index]))
        return vectors

    def with_rows(self, rows: Rows) -> BatchedDensity:
        """Return the traced density of the first program on other rows."""
        return BatchedDensity.from_datasets(self.tracer, [self.program], [rows])

    def select_dataset(self, index: int) -> BatchedDensity:
        if not self.tracer.has_dataset_axis:
            return self
        return BatchedDensity.from_datasets(self.tracer, [self.programs[index]], [self.datasets[index]])

    def to_low_rank(self, test_vectors: Array) -> BatchedDensity:
        """Return this density with a decomposition, if it has one that is exact at [vectors, size] `test_vectors`."""
        latent_structure = self.program.latent_structure
        candidates = self.with_rows(latent_structure.subsample_rows(self.rows, LOW_RANK_ROW_COUNT))

        def iterate_log_joint(vectors: Array) -> Iterator[Array]:
            blocks = latent_structure.split_rows(self.rows, LOW_RANK_BLOCK_ROWS)
            return (self.with_rows(block).compute_log_joint(vectors) for block in blocks)

        decomposition = find_decomposition(
            candidates.rows, candidates.compute_log_joint, iterate_log_joint, test_vectors, len(self.rows)
        )
        return replace(self, decomposition=decomposition, approximation_level=ApproximationLevel.LOW_RANK)

    def to_compiled(self) -> Self:
        return self._compiled_density

    @cached_property
    def fallback(self) -> BatchedDensity | None:
        """The density at the next lower approximation level, or None if this one is eager."""
        if self.approximation_level is ApproximationLevel.EAGER:
            return None
        if self.approximation_level is ApproximationLevel.LOW_RANK:
            return replace(self, decomposition=None, approximation_level=ApproximationLevel.TRACED)
        return replace(self, tracer=Tracer(self.program, False, self.tracer.has_dataset_axis))

    def is_accurate_at(self, vectors: Array, *, packed: bool = False) -> bool:
        """Return whether the eager program gives the same log likelihoods on evenly spaced rows.

        Each check is an eager run, so of several data sets, or of more than MAX_VERIFIED_VECTORS vectors, only the
        first and the last are checked.
        """
        if self.approximation_level is ApproximationLevel.EAGER or not vectors.size:
            return True
        if self.tracer.has_dataset_axis:
            return all(self.select_dataset(index).is_accurate_at(vectors[index], packed=packed) for index in (0, -1))
        vectors, program = vectors.reshape(-1, vectors.shape[-1]), self.program
        density = self._verification_density
        for vector in vectors if len(vectors) <= MAX_VERIFIED_VECTORS else vectors[[0, -1]]:
            terms = program.evaluate(program.layout.packing.unpack(vector) if packed else vector, density.rows.columns)
            expected = program.latent_structure.compute_posterior(terms.log_joint.numpy()).log_likelihoods
            if not np.allclose(density.compute_log_likelihoods(vector, packed=packed), expected, 1e-9, 1e-8, True):
                return False
        return True

    @cached_property
    def _verification_density(self) -> BatchedDensity:
        indices, decomposition = np.unique(select_evenly_spaced(len(self.rows), VERIFICATION_ROWS)), self.decomposition
        if decomposition:
            decomposition = decomposition._replace(coefficients=decomposition.coefficients[:, indices])
        return BatchedDensity(self.tracer, self.rows.take(indices), decomposition=decomposition)

    @cached_property
    def _compiled_density(self) -> Self:
        return replace(self, is_compiled=True)

    @cached_property
    def _single_row_density(self) -> BatchedDensity:
        """For the kernels that do not depend on the rows."""
        return BatchedDensity.from_datasets(self.tracer, self.programs, [self.rows.take(slice(1))] * len(self.programs))

    def _apply_louis_identity(self, objective: Objective, vector: Array, basis: Array) -> Array:
        """Return the complete minus the missing information (Louis, 1982), in one pass over the rows."""
        assert self.decomposition is not None
        basis_rows, coefficients = self.decomposition
        density = self.with_rows(Rows(basis_rows.columns, np.ones(len(basis_rows))))
        log_joint = density.compute_log_joint(vector) @ coefficients
        responsibilities = self.program.latent_structure.compute_posterior(log_joint).responsibilities
        weights = responsibilities * self.rows.counts @ coefficients.T  # [components, basis rows]
        indicators = np.eye(weights.size).reshape(-1, *weights.shape)
        vectors = np.tile(vector, (weights.size, 1))
        scores = density.compute_expected_gradient(vectors, Objective.LIKELIHOOD, indicators)[1] @ basis
        scores = scores.reshape(*weights.shape, -1)
        information = density.compute_information(vector, objective, basis, weights)
        for first, second in combinations(range(len(weights)), 2):
            overlap = self.rows.counts * responsibilities[first] * responsibilities[second]
            weighted = coefficients[:, overlap > 1e-20] * np.sqrt(overlap[overlap > 1e-20])
            difference = scores[first] - scores[second]
            information -= difference.T @ (weighted @ weighted.T) @ difference
        return information

    def _sum_rows(self, spec: KernelSpec, vectors: Array, *inputs: Array) -> list[Array]:
        """Run a kernel on `vectors` and on further `inputs` with the same leading axes."""
        flat_inputs = [array.reshape(-1, *array.shape[vectors.ndim - 1 :]) for array in (vectors, *inputs)]
        outputs = self._executor.sum_blocks(spec, flat_inputs, self._get_dataset_indices(vectors))
        return outputs if vectors.ndim == 2 else [_restore_batch_shape(output, vectors) for output in outputs]

    def _iterate_log_joint(self, vectors: Array, packed: bool) -> Iterator[Array]:
        spec = KernelSpec(kernels.compute_log_joint, is_packed=packed)
        return self._executor.join_blocks(
            spec, vectors.reshape(-1, vectors.shape[-1]), self._get_dataset_indices(vectors)
        )

    def _get_dataset_indices(self, vectors: Array) -> Array | None:
        if not self.tracer.has_dataset_axis:
            return None
        return np.arange(len(self.datasets)).repeat(vectors[0, ..., 0].size)


def _restore_batch_shape(output: Array, vectors: Array) -> Array:
    return output.reshape(vectors.shape[:-1] + output.shape[1:])
