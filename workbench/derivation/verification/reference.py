"""The reference EM of a check, on one row for each observation."""

from functools import cached_property

import numpy as np

from workbench.density.kernels import Objective
from workbench.inference.problem import Problem
from workbench.inference.reference_em import ReferenceEM


class CheckReference(ReferenceEM):
    """Its rows are those that the program does not mask, counted by their `poutine.scale`. A step gets all the rows."""

    def __init__(self, problem: Problem, objective: Objective, *, keeps_masked_rows: bool = False) -> None:
        rows = problem.dataset.unmerged_rows
        weights = np.ones(len(rows)) if keeps_masked_rows else problem.program.compute_row_weights(rows)
        self.row_indices = np.flatnonzero(weights)  # into the data set
        super().__init__(problem, rows.reweight(weights), objective)

    @cached_property
    def with_masked_rows(self) -> CheckReference | None:
        """The other valid EM of a program with masked rows, whose responsibilities are then the mixing weights."""
        if len(self.rows) == len(self.problem.dataset) or self.problem.is_scaled:
            return None
        return CheckReference(self.problem, self.objective, keeps_masked_rows=True)
