"""Each family's log likelihood, and textbook EM to find its maximum and count the passes that a peer will need."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
from scipy import stats

from benchmarks.cases import Arrays, Case
from benchmarks.reference import TOLERANCE_NATS, WrongAnswerError

MAX_PASSES = 20_000
STRIDE = 5  # passes over which the rate of convergence is measured, to keep it above rounding error


def build_design_matrix(case: Case) -> np.ndarray:
    return np.column_stack([np.ones(len(case.counts)), case.columns["predictors"]])


def compute_log_joint(model: str, columns: Arrays, parameters: Arrays) -> np.ndarray:
    """Return [components, rows]. Heights and coins also accept leading axes on `parameters`."""
    log_weights = np.log(parameters["weights"])[..., None]
    if model == "coins":
        return log_weights + stats.binom.logpmf(columns["heads"], columns["trials"], parameters["probs"][..., None])
    if model == "poisson":
        return log_weights + stats.poisson.logpmf(columns["x"], parameters["rates"][:, None])
    if model == "latent-class":
        log_failure, log_success = np.log(np.moveaxis(parameters["probs"], -1, 0))
        return log_weights + log_success @ columns["x"].T + log_failure @ (1 - columns["x"].T)
    if model == "gaussian":
        pairs = zip(parameters["means"], parameters["covariances"], strict=True)
        return log_weights + np.array([stats.multivariate_normal.logpdf(columns["x"], *pair) for pair in pairs])
    if model == "regression":
        coefficients = parameters["coefficients"]
        residuals = columns["y"] - coefficients[:, :1] - coefficients[:, 1:] @ columns["predictors"].T
    else:
        residuals = columns["x"] - parameters["means"][..., None]
    variances = parameters["variances"][..., None]
    residuals *= residuals
    residuals *= -0.5 / variances
    residuals += log_weights - np.log(2 * np.pi * variances) / 2
    return residuals


def run_e_step(model: str, columns: Arrays, parameters: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' log likelihoods and responsibilities. It works in place, for speed on a million rows."""
    responsibilities = compute_log_joint(model, columns, parameters)
    maximum = responsibilities.max(-2, keepdims=True)
    np.exp(np.subtract(responsibilities, maximum, out=responsibilities), out=responsibilities)
    total = responsibilities.sum(-2, keepdims=True)
    responsibilities /= total
    return (maximum + np.log(total))[..., 0, :], responsibilities


def compute_log_likelihood(case: Case, parameters: Arrays) -> np.ndarray:
    return (run_e_step(case.model, case.columns, parameters)[0] * case.counts).sum(-1)


def run_m_step(case: Case, responsibilities: np.ndarray) -> Arrays:
    responsibilities = responsibilities * case.counts
    expected_counts, columns = responsibilities.sum(1), case.columns
    responsibilities /= expected_counts[:, None]
    parameters = {"weights": expected_counts / expected_counts.sum()}
    if case.model == "coins":
        return parameters | {"probs": responsibilities @ columns["heads"] / (responsibilities @ columns["trials"])}
    if case.model == "regression":
        x, y = build_design_matrix(case), columns["y"]
        coefficients = np.array([np.linalg.solve(x.T * weights @ x, x.T * weights @ y) for weights in responsibilities])
        return parameters | {
            "coefficients": coefficients,
            "variances": (responsibilities * (y - coefficients @ x.T) ** 2).sum(1),
        }
    x = columns["x"]
    means = responsibilities @ x
    if case.model == "poisson":
        return parameters | {"rates": means}
    if case.model == "latent-class":
        return parameters | {"probs": np.stack([1 - means, means], -1)}
    if case.model == "gaussian":
        return parameters | {
            "means": means,
            "covariances": np.array([np.cov(x.T, aweights=s, ddof=0) for s in responsibilities]),
        }
    return parameters | {"means": means, "variances": responsibilities @ (x - x.mean()) ** 2 - (means - x.mean()) ** 2}


def iterate_em(case: Case, parameters: Arrays) -> Iterator[tuple[float, Arrays]]:
    """Yield the log likelihood and the parameters after 0, 1, 2, ... passes."""
    while True:
        row_log_likelihoods, responsibilities = run_e_step(case.model, case.columns, parameters)
        yield float((row_log_likelihoods * case.counts).sum()), parameters
        parameters = run_m_step(case, responsibilities)


@dataclass(frozen=True)
class EMTrace:
    log_likelihoods: list[float]  # after each number of passes
    maximum: float
    final_parameters: Arrays

    @property
    def passes(self) -> int:
        """The number of passes after which plain EM is within TOLERANCE_NATS of the maximum."""
        return int(np.argmax(np.array(self.log_likelihoods) >= self.maximum - TOLERANCE_NATS))


@cache
def run_reference_em(case: Case) -> EMTrace:
    """Run EM from the case's start until Aitken's estimate of the optimality gap is TOLERANCE_NATS / 10."""
    log_likelihoods: list[float] = []
    for log_likelihood, parameters in islice(iterate_em(case, case.start), MAX_PASSES):
        log_likelihoods.append(log_likelihood)
        if len(log_likelihoods) > 2 * STRIDE:
            previous_gain, gain = np.diff(log_likelihoods[-1 - 2 * STRIDE :: STRIDE])
            optimality_gap = 0 if gain <= 0 else gain**2 / (previous_gain - gain) if previous_gain > gain else np.inf
            if max(optimality_gap, gain) < TOLERANCE_NATS / 10:
                return EMTrace(log_likelihoods, log_likelihood + optimality_gap, parameters)
    raise WrongAnswerError(f"the reference EM found no maximum in {MAX_PASSES:,} passes")


def verify_objective(actual: float, expected: float, nats: float = TOLERANCE_NATS) -> None:
    if not actual >= expected - nats:
        raise WrongAnswerError(f"{expected - actual:.2g} nats below the expected objective")


def verify_maximum(case: Case, parameters: Arrays) -> None:
    verify_objective(float(compute_log_likelihood(case, parameters)), run_reference_em(case).maximum)


def verify_passes(case: Case, parameters: Arrays, passes: int) -> None:
    """Verify that `parameters` have the log likelihood of exactly `passes` plain EM passes from the start."""
    difference = float(compute_log_likelihood(case, parameters)) - run_reference_em(case).log_likelihoods[passes]
    if not abs(difference) < TOLERANCE_NATS:
        raise WrongAnswerError(f"{difference:+.2g} nats from where {passes} plain passes end")


def verify_stationary(case: Case, parameters: Arrays) -> None:
    """Verify that further passes gain nothing and that the start is lower, for data too large for a full run."""
    log_likelihoods = [log_likelihood for log_likelihood, _ in islice(iterate_em(case, parameters), STRIDE + 1)]
    verify_objective(
        log_likelihoods[0],
        max(log_likelihoods[-1], float(compute_log_likelihood(case, case.start))),
        TOLERANCE_NATS / 10,
    )
