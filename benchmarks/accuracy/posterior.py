"""Default `mcmc` against exact sums over every assignment of rows to components.

The reference uses only NumPy and SciPy. Run it with `python -m benchmarks.accuracy.posterior`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, gammaln, softmax

import workbench
from workbench.utils.typing import Array

CONCENTRATION = 2.0
NORMAL_PRIOR = {"dof": 6.0, "scale": 1.0, "centre": 0.0, "shrinkage": 0.01}
MAX_ERROR = 0.13  # in posterior standard deviations: four Monte Carlo errors at the ESS of 1,000 that `mcmc` requires


class SubsetPosterior(NamedTuple):
    """One component's posterior given each subset of the rows. Every array is [subsets]."""

    log_evidence: Array  # up to factors of single rows, which all assignments share
    mean: Array  # of the tested parameter
    variance: Array


@dataclass(frozen=True)
class Case:
    label: str
    model: str
    data: Any
    row_count: int
    component_count: int
    compute_subset_posterior: Callable[[Array], SubsetPosterior]  # of [subsets, rows] indicators
    site_name: str  # the tested parameter is the first element of each component's value
    prior: Mapping[str, Any]
    fixed_weights: Sequence[float] | None = None  # unequal, so that they identify the labels
    options: Mapping[str, Any] = field(default_factory=dict)


class CaseResult(NamedTuple):
    status: str
    mode_count: int
    invariant_error: float  # the largest over the quantities, in posterior standard deviations
    labeled_error: float | None


def compute_linear_posterior(design: Array, y: Array, precision: Array, subsets: Array) -> SubsetPosterior:
    """Return the normal-inverse-Wishart regression of `y`, [rows, d], on `design`, for the first coefficient."""
    dimension, dof, counts = y.shape[1], NORMAL_PRIOR["dof"], subsets.sum(1)
    precisions = precision + np.einsum("sn,ni,nj->sij", subsets, design, design)
    cross_products = np.einsum("sn,ni,nj->sij", subsets, design, y)
    means = np.linalg.solve(precisions, cross_products)
    scales = NORMAL_PRIOR["scale"] * np.eye(dimension) + np.einsum("sn,ni,nj->sij", subsets, y, y)
    scales -= cross_products.mT @ means
    log_evidence = gammaln((dof + counts[:, None] - np.arange(dimension)) / 2).sum(1)
    log_evidence -= (dimension * np.linalg.slogdet(precisions)[1] + (dof + counts) * np.linalg.slogdet(scales)[1]) / 2
    variances = np.linalg.inv(precisions)[:, 0, 0] * scales[:, 0, 0] / (dof + counts - dimension - 1)
    return SubsetPosterior(log_evidence, means[:, 0, 0], variances)


def compute_gamma_posterior(x: Array, prior: Mapping[str, float], subsets: Array) -> SubsetPosterior:
    shapes, rates = prior["shape"] + subsets @ x, prior["rate"] + subsets.sum(1)
    return SubsetPosterior(gammaln(shapes) - shapes * np.log(rates), shapes / rates, shapes / rates**2)


def compute_beta_posterior(successes: Array, failures: Array, alpha: float, subsets: Array) -> SubsetPosterior:
    """Return the posterior of independent probabilities with counts of shape [rows, items], for the first item."""
    a, b = alpha + subsets @ successes, alpha + subsets @ failures
    means = a[:, 0] / (a + b)[:, 0]
    return SubsetPosterior(betaln(a, b).sum(1), means, means * (1 - means) / ((a + b)[:, 0] + 1))


def compute_quantities(values: Array, squares: Array, weights: Array) -> tuple[Array, Array]:
    """Return label-invariant and labeled quantities, each [n, quantities], from [n, components] arrays."""
    invariants = [values.sum(1), squares.sum(1), (weights * values).sum(1), (weights * squares).sum(1)]
    return np.column_stack(invariants), np.hstack([values, squares])


def compute_exact_means(case: Case) -> tuple[Array, Array]:
    """Return the posterior means of `compute_quantities`. Given an assignment, the parameters are independent."""
    row_count, component_count = case.row_count, case.component_count
    subsets = (np.arange(2**row_count)[:, None] >> np.arange(row_count) & 1).astype(np.float64)
    masks = np.zeros((1, component_count), dtype=np.int32)  # [assignments, components]: each component's rows, as bits
    for row_index in range(row_count):
        masks = (masks[:, None] + (np.eye(component_count, dtype=np.int32) << row_index)).reshape(-1, component_count)
    log_evidence, means, variances = (array[masks] for array in case.compute_subset_posterior(subsets))
    counts = subsets.sum(1)[masks]
    if case.fixed_weights is None:
        log_priors, weights = gammaln(CONCENTRATION + counts), CONCENTRATION + counts
    else:
        log_priors, weights = counts * np.log(case.fixed_weights), np.array([case.fixed_weights])
    probabilities = softmax((log_priors + log_evidence).sum(1))
    invariant, labeled = compute_quantities(means, means**2 + variances, weights / weights.sum(1, keepdims=True))
    return probabilities @ invariant, probabilities @ labeled


def run_case(case: Case, seed: int = 0) -> CaseResult:
    result = workbench.compare(
        case.model,
        case.data,
        components=case.component_count,
        methods="mcmc",
        prior={"concentration": CONCENTRATION, **case.prior},
        fix={} if case.fixed_weights is None else {"weights": case.fixed_weights},
        seed=seed,
        **case.options,
    )
    fit, draws = result["fits"]["mcmc"], result.draws("mcmc")
    weights = np.reshape(case.fixed_weights or draws["weights"], (-1, case.component_count))
    values = draws[case.site_name].reshape(fit["chains"] * fit["draws"], case.component_count, -1)[..., 0]
    invariant_error, labeled_error = (
        float((np.abs(sampled.mean(0) - expected) / sampled.std(0)).max())
        for sampled, expected in zip(
            compute_quantities(values, values**2, weights), compute_exact_means(case), strict=True
        )
    )
    return CaseResult(fit["status"], fit["modes"], invariant_error, labeled_error if case.fixed_weights else None)


def build_normal_case(label: str, x: Array, component_count: int, weights: Sequence[float] | None = None) -> Case:
    y = x.reshape(len(x), -1)
    posterior = partial(compute_linear_posterior, np.ones((len(y), 1)), y, np.array([[NORMAL_PRIOR["shrinkage"]]]))
    prior: dict[str, Any] = dict(NORMAL_PRIOR)
    if x.ndim > 1:
        prior |= {"centre": np.zeros(y.shape[1]), "scale": NORMAL_PRIOR["scale"] * np.eye(y.shape[1])}
    model = "gaussian" if x.ndim > 1 else "heights"
    return Case(label, model, x, len(x), component_count, posterior, "means", prior, weights)


def build_regression_case(label: str, x: Array, y: Array, weights: Sequence[float]) -> Case:
    design, precision = np.column_stack([np.ones(len(x)), x]), NORMAL_PRIOR["shrinkage"] * np.eye(2)
    posterior = partial(compute_linear_posterior, design, y[:, None], precision)
    prior = {**NORMAL_PRIOR, "centre": [0, 0], "predictor_mean": [0], "predictor_covariance": [[1]]}
    data, options = {"y": y, "x": x}, {"column": "y", "predictor": "x"}
    return Case(label, "regression", data, len(x), len(weights), posterior, "coefficients", prior, weights, options)


def build_poisson_case(label: str, x: Array, component_count: int, weights: Sequence[float] | None = None) -> Case:
    prior = {"shape": 2.0, "rate": 0.02}
    posterior = partial(compute_gamma_posterior, x, prior)
    return Case(label, "poisson", x, len(x), component_count, posterior, "rates", prior, weights)


def build_coin_case(
    label: str, heads: Array, trial_count: int, component_count: int, weights: Sequence[float] | None = None
) -> Case:
    posterior = partial(compute_beta_posterior, heads[:, None], trial_count - heads[:, None], 2.0)
    data, prior = {"heads": heads, "trials": np.full(len(heads), trial_count)}, {"alpha": 2, "beta": 2}
    return Case(label, "coins", data, len(heads), component_count, posterior, "probs", prior, weights)


def build_latent_class_case(label: str, answers: Array, component_count: int) -> Case:
    posterior = partial(compute_beta_posterior, 1 - answers, answers, 1.0)
    return Case(label, "latent-class", answers, len(answers), component_count, posterior, "probs", {"alpha": 1})


def build_cases(seed: int = 0) -> dict[str, Case]:
    """Return seeded problems whose clusters outnumber the components, or can be labeled in many ways."""
    rng, four_weights, three_weights = np.random.default_rng(seed), [0.19, 0.23, 0.27, 0.31], [0.28, 0.33, 0.39]

    def sample_clusters(centers: Any, size: int) -> Array:
        return rng.normal(np.repeat(centers, size, axis=0), 0.3)

    angles, x = 2 * np.pi * np.arange(5) / 5, np.tile([-1.5, -0.5, 0.5, 1.5], 3)
    pentagon = 5 * np.column_stack([np.cos(angles), np.sin(angles)])
    y = rng.normal(np.repeat([-5, 0, 5], 4) + np.repeat([1, -1, 0], 4) * x, 0.3)
    counts, heads = (
        rng.poisson(np.repeat([10, 50, 120, 220], 2)),
        rng.binomial(80, np.repeat([0.1, 0.37, 0.63, 0.9], 2)),
    )
    return {
        "normal-fixed": build_normal_case("normal, 4 clusters", sample_clusters([-9, -3, 3, 9], 2), 4, four_weights),
        "normal-free": build_normal_case("normal, 3 clusters", sample_clusters([-6, 0, 6], 5), 2),
        "normal-both": build_normal_case("normal, 4 clusters", sample_clusters([-9, -3, 3, 9], 3), 3, three_weights),
        "pentagon": build_normal_case("bivariate normal, 5 clusters", sample_clusters(pentagon, 2), 3),
        "regression": build_regression_case("regression, 3 lines", x, y, three_weights),
        "poisson-fixed": build_poisson_case("Poisson, 4 clusters", counts, 4, four_weights),
        "poisson-free": build_poisson_case("Poisson, 4 clusters", np.repeat([25, 64, 121, 196], 3), 3),
        "coins-fixed": build_coin_case("binomial, 4 clusters", heads, 80, 4, four_weights),
        "coins-free": build_coin_case("binomial, 3 clusters", np.repeat([12, 30, 48], 5), 60, 2),
        "latent-class": build_latent_class_case(
            "latent class, 3 patterns", np.eye(3, dtype=int).repeat(5, 0).repeat(2, 1), 2
        ),
    }


def main() -> int:
    """Print the table. Return 1 if a converged fit is further than MAX_ERROR from the exact answer."""
    print("| data | rows | K | weights | modes | status | label-invariant error | labeled error |")
    print("|---|--:|--:|---|--:|---|--:|--:|")
    has_wrong_answer = False
    for case in build_cases().values():
        status, mode_count, invariant_error, labeled_error = run_case(case)
        has_wrong_answer |= status == "converged" and max(invariant_error, labeled_error or 0) > MAX_ERROR
        labeled_text = "–" if labeled_error is None else f"{labeled_error:.3f}"
        print(
            f"| {case.label} | {case.row_count} | {case.component_count} | {'fixed' if case.fixed_weights else 'free'} "
            f"| {mode_count} | {status} | {invariant_error:.3f} | {labeled_text} |",
            flush=True,
        )
    print("\nAn error is the largest difference from an exact posterior mean, in posterior standard deviations.")
    return int(has_wrong_answer)


if __name__ == "__main__":
    raise SystemExit(main())
