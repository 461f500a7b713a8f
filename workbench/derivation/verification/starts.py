"""The starts from which an update is tested."""

from collections.abc import Iterator, Sequence

import numpy as np

from workbench.density.kernels import Objective
from workbench.derivation.parameter_space import round_parameters
from workbench.derivation.verification.reference import CheckReference
from workbench.inference.reference_em import ReferenceEM
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Arrays

# For each row of synthetic data, so that a correct update does not have to work in log space.
MIN_ROW_LOG_LIKELIHOOD = -200


def generate_starts(reference: CheckReference, scales: Sequence[float], stream: RandomStream) -> Iterator[Arrays]:
    """Yield at most one rounded random start for each scale, at which no component is nearly empty."""
    problem, rng = reference.problem, reference.problem.create_rng(stream)
    min_expected_count = min(1 + problem.program.column_count / 2, len(reference.rows) / problem.component_count / 2)
    is_synthetic = problem.dataset.labels is not None
    for scale in scales:
        for shrinkage in 0.8 ** np.arange(10):
            start = round_parameters(reference, reference.sample_parameters(rng, scale * shrinkage))
            log_likelihoods, responsibilities = problem.program.compute_posterior(start, reference.rows)
            has_safe_likelihoods = not is_synthetic or log_likelihoods.min() > MIN_ROW_LOG_LIKELIHOOD
            if responsibilities.sum(1).min() > min_expected_count and has_safe_likelihoods:
                yield start
                break


def fit_true_components(reference: CheckReference) -> Arrays | None:
    """Fit each true component of synthetic data, or return None if that gives no usable start.

    The components are in descending order, which exposes an update that sorts them.
    """
    problem, component_count = reference.problem, reference.problem.component_count
    assert problem.dataset.labels is not None
    is_member = np.arange(component_count)[::-1, None] == problem.dataset.labels[reference.row_indices]
    responsibilities = is_member * (1 - 1e-9) + 1e-9 / component_count
    likelihood_reference = ReferenceEM(problem, reference.rows, Objective.LIKELIHOOD)
    start = likelihood_reference.run_m_step(responsibilities, reference.central_parameters)
    return start if start and reference.compute_log_joint(start).max(0).min() > MIN_ROW_LOG_LIKELIHOOD else None
