"""What known labels add: each fit's classification accuracy, and the complete-data maximum likelihood."""

import numpy as np

from workbench.data.rows import Rows, merge_duplicate_rows
from workbench.density.kernels import Objective
from workbench.inference.context import get_context
from workbench.inference.numerical_m_step import maximize_expected_objective
from workbench.inference.problem import Problem
from workbench.inference.relabeling import build_reporting_matcher, find_reporting_permutation, permute_components
from workbench.numerics.log_space import compute_hard_assignments
from workbench.results.comparison import LabeledFit
from workbench.utils.typing import Array, Arrays

LABEL_KEY = " label"  # the space keeps it distinct from the model's column keys


def compute_matched_accuracy(responsibilities: Array, labels: Array, counts: Array | None = None) -> float:
    """Return the fraction of observations whose most probable component is matched to their label.

    `responsibilities` is [components, rows], and `labels` holds indices, [rows]. The matching is the best one-to-one
    assignment, so the numbers of components and labels may differ.
    """
    counts = np.ones(len(labels)) if counts is None else counts
    _, matched_count = _match_labels(compute_hard_assignments(responsibilities) * counts, labels)
    return float(matched_count / counts.sum())


def _match_labels(expected_counts: Array, labels: Array) -> tuple[Array, float]:
    """Return the label index of each matched component, and the total count that the matching assigns correctly."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    confusion_matrix = np.array([np.bincount(labels, component_counts) for component_counts in expected_counts])
    component_indices, label_indices = linear_sum_assignment(confusion_matrix, maximize=True)
    return label_indices, confusion_matrix[component_indices, label_indices].sum()


class LabeledRows:
    """The rows of a problem that have a label, merged by value and label. Use inside isolation."""

    def __init__(self, problem: Problem) -> None:
        dataset, self.problem = problem.dataset, problem
        assert dataset.labels is not None
        row_indices = np.flatnonzero((dataset.labels >= 0) & (dataset.unmerged_rows.counts > 0))
        rows, labels = dataset.unmerged_rows.take(row_indices), dataset.labels[row_indices].astype(np.float64)
        rows = merge_duplicate_rows({**rows.columns, LABEL_KEY: labels}, rows.counts)
        distinct_labels, self.labels = np.unique(rows.columns[LABEL_KEY].astype(int), return_inverse=True)
        self.label_names = [dataset.label_names[label] for label in distinct_labels]
        self.rows = Rows({key: rows.columns[key] for key in dataset.columns}, rows.counts)

    def compute_accuracy(self, parameters: Arrays) -> float:
        responsibilities = self.problem.program.compute_posterior(parameters, self.rows).responsibilities
        return compute_matched_accuracy(responsibilities, self.labels, self.rows.counts)

    def fit_complete_data(self, reference_parameters: Arrays | None) -> LabeledFit:
        """Maximize the complete-data likelihood, with the components in the order of `reference_parameters`."""
        problem, program, rows = self.problem, self.problem.program, self.rows
        label_count, component_count = len(self.label_names), problem.component_count
        if label_count != component_count:
            largest_counts = np.sort(np.bincount(self.labels, rows.counts))[::-1][:component_count]
            return LabeledFit(
                None,
                reason=f"there are {label_count} labels but {component_count} components",
                max_accuracy=float(largest_counts.sum() / rows.total) if label_count > component_count else None,
            )
        component_labels, matcher = np.arange(component_count), None
        if reference_parameters is not None:
            responsibilities = program.compute_posterior(reference_parameters, rows).responsibilities
            component_labels, _ = _match_labels(responsibilities * rows.counts, self.labels)
            matcher = build_reporting_matcher(problem, reference_parameters)
        indicators = (self.labels == component_labels[:, None]).astype(np.float64)
        result, _ = maximize_expected_objective(
            problem, problem.create_density(rows), indicators, Objective.LIKELIHOOD, get_context(problem).pooled_vector
        )
        if not result.is_converged:
            return LabeledFit(None, reason="a label has too few distinct rows for its likelihood to have a maximum")
        parameters: Arrays = program.constrain_vector(result.vector)
        order = find_reporting_permutation(problem, parameters, matcher, has_prior=False)
        parameters = permute_components(problem, parameters, order)
        return LabeledFit(
            program.compute_reported_values(parameters),
            label_names=[self.label_names[label] for label in component_labels[order]],
            log_likelihood=program.compute_log_likelihood(parameters, problem.rows),
            accuracy=self.compute_accuracy(parameters),
        )
