"""The starts, the acceleration and the stopping rule that every EM step is run with."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from workbench.data.rows import Rows
from workbench.inference.em.driver import Acceleration, EMStep, run_em
from workbench.inference.fit import Fit
from workbench.inference.local_optimizer import LocalOptimizer
from workbench.inference.multistart import run_multistart
from workbench.inference.problem import Problem
from workbench.numerics.active_set import OptimizationResult
from workbench.utils.typing import Array, Arrays


class EMOptimizer(LocalOptimizer, ABC):
    """A `LocalOptimizer` on packed parameters."""

    def __init__(self, problem: Problem, has_prior: bool, *, hard: bool = False, record_trace: bool = False) -> None:
        self.problem, self.has_prior, self.record_trace = problem, has_prior, record_trace
        self.packing = problem.layout.packing
        self.scales = self.packing.pack({site.name: site.prior_scale for site in problem.layout.free_sites})
        # `--max-iter` counts plain steps, and the step of hard EM is not smooth.
        self.acceleration = Acceleration.NONE if hard or problem.options.max_iter is not None else Acceleration.NEWTON

    @property
    @abstractmethod
    def search_step(self) -> EMStep:
        """The step with which starts are optimized."""

    def run_step(self, step: EMStep, starts: Array, scales: Array | None = None) -> list[OptimizationResult]:
        """Iterate `step` from packed `starts`. `scales` defaults to the prior scales of this problem."""
        return run_em(
            step,
            starts,
            self.acceleration,
            scales=self.scales if scales is None else scales,
            max_iterations=self.problem.options.max_iter,
            record_trace=self.record_trace,
        )

    def complete_search(self, results: Sequence[OptimizationResult]) -> Fit:
        """Return the fit from the results of the starts. `--init` and `--max-iter` both disable the restarts."""
        use_restarts = not self.problem.initial_parameters and self.problem.options.max_iter is None
        return run_multistart(self, results, use_restarts=use_restarts)

    def with_search_rows(self, rows: Rows) -> Self:
        optimizer = copy(self)
        optimizer.problem = self.problem.with_search_rows(rows)
        return optimizer

    def optimize_vectors(self, starts: Array) -> list[OptimizationResult]:
        return self.run_step(self.search_step, starts)

    def compute_search_objective(self, vectors: Array) -> Array:
        return self.search_step(vectors, np.arange(len(vectors)))[0]

    def to_parameters(self, vector: Array) -> Arrays:
        return self.packing.unpack(vector)

    def to_vector(self, parameters: Arrays) -> Array:
        return self.packing.pack(parameters)
