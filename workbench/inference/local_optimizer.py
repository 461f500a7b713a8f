"""The interface through which the multistart search uses EM and the gradient methods."""

from typing import Protocol, Self

from workbench.data.rows import Rows
from workbench.inference.problem import Problem
from workbench.numerics.active_set import OptimizationResult
from workbench.utils.typing import Array, Arrays


class LocalOptimizer(Protocol):
    """Vectors are in the optimizer's own coordinates: packed parameters for EM, and unconstrained ones otherwise."""

    problem: Problem
    has_prior: bool

    def with_search_rows(self, rows: Rows) -> Self:
        """Return a copy that searches on the subsample `rows`."""

    def fit_responsibilities(self, responsibilities: Array) -> Array:
        """Return the vectors from an M-step on [starts, components, search rows]. It may be approximate."""

    def optimize_vectors(self, starts: Array) -> list[OptimizationResult]:
        """Optimize `starts`, [starts, size], on the search rows."""

    def compute_search_objective(self, vectors: Array) -> Array:
        """Return the objective values on the search rows, [vectors]."""

    def refine_on_full_data(self, result: OptimizationResult) -> OptimizationResult:
        """Continue a result on the search rows to the maximum on the full data. Return it as is if it is final."""

    def compute_objective(self, vectors: Array) -> Array:
        """Return the objective values on the full data, [vectors]."""

    def compute_log_joint(self, vectors: Array, columns: Arrays) -> Array:
        """Return the log joint, [vectors, components, rows]."""

    def to_parameters(self, vector: Array) -> Arrays: ...

    def to_vector(self, parameters: Arrays) -> Array: ...
