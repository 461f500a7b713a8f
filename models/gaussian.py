"""A mixture of multivariate normal distributions for several measurements.

Row i picks component k with probability wₖ, then draws d measurements xᵢ ~ N(μₖ, Σₖ).
The parameters are `weights` (w), `means` (μ) and `covariances` (Σ). With `covariance="tied"`, all components share
one Σ. With `covariance="diagonal"`, the parameter is `variances`, the diagonal of each Σₖ.
"""

from typing import Any, Literal

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from workbench.contract import Arrays, Tensors, adapt_to_clusters, moments, update_weights
from workbench.distributions import InverseWishart, cholesky

COLUMNS = {"x": "numbers"}

FORMULAS = {
    "Model": r"p(x_i) = \sum_k w_k \, \mathcal{N}(x_i \mid \mu_k, \Sigma_k)",
    "E-step": r"r_{ik} = \frac{w_k \, \mathcal{N}(x_i \mid \mu_k, \Sigma_k)}{p(x_i)}, \quad n_k = \sum_i r_{ik}",
    "M-step": r"w_k = \frac{n_k}{n}, \quad \mu_k = \frac{\sum_i r_{ik} x_i}{n_k}, \quad "
    r"\Sigma_k = \frac{\sum_i r_{ik} (x_i - \mu_k)(x_i - \mu_k)^T}{n_k}",
    "Prior": r"w \sim \text{Dirichlet}(c), \quad \Sigma_k \sim \text{InverseWishart}(\nu, \Lambda), \quad "
    r"\mu_k \sim \mathcal{N}(m, \Sigma_k / \kappa)",
    "MAP M-step": r"w_k = \frac{n_k + c - 1}{n + K(c - 1)}, \quad "
    r"\mu_k = \frac{\sum_i r_{ik} x_i + \kappa m}{n_k + \kappa}",
    "MAP M-step, continued": r"\Sigma_k = \frac{\sum_i r_{ik} (x_i - \mu_k)(x_i - \mu_k)^T "
    r"+ \kappa (\mu_k - m)(\mu_k - m)^T + \Lambda}{n_k + \nu + d + 2}",
}

CovarianceType = Literal["full", "diagonal", "tied"]


def default_prior(data: Arrays, counts: np.ndarray, components: int) -> dict[str, Any]:
    """Return c, ν, Λ, m and κ after Fraley and Raftery (2007). They scale with the data, so units have no effect."""
    mean, covariance = moments(data["x"], counts)
    d = len(mean)
    scale = covariance / components ** (2 / d)
    prior = {"concentration": 2, "dof": d + 2, "scale": scale, "centre": mean, "shrinkage": 0.01}
    return adapt_to_clusters(prior, data["x"], counts, components)  # reduces Λ and κ if the clusters are far apart


def model(data: Tensors, components: int, prior: Tensors, covariance: CovarianceType = "full") -> None:
    """Sample the weights, covariances and means, then a component z and d measurements for each row."""
    weights = pyro.sample("weights", dist.Dirichlet(prior["concentration"].expand(components)))
    covariance_plate = pyro.plate("distinct_covariances", 1 if covariance == "tied" else components)
    if covariance == "diagonal":
        with covariance_plate:
            variance_prior = dist.InverseGamma(prior["dof"][..., None] / 2, prior["scale"].diagonal(0, -2, -1) / 2)
            variances = pyro.sample("variances", variance_prior.to_event(1))
        covariances = pyro.deterministic("covariances", torch.diag_embed(variances))
    else:
        with covariance_plate:
            covariances = pyro.sample("covariances", InverseWishart(prior["dof"], prior["scale"]))
    scale_trils = cholesky(covariances).expand(components, -1, -1)
    with pyro.plate("components", components):
        mean_scale_trils = scale_trils / prior["shrinkage"].sqrt()[..., None, None]
        means = pyro.sample("means", dist.MultivariateNormal(prior["centre"], scale_tril=mean_scale_trils))
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
        pyro.sample("x", dist.MultivariateNormal(means[z], scale_tril=scale_trils[z]), obs=data["x"])


def compute_deviations(params: Arrays, data: Arrays) -> np.ndarray:
    """Return eᵢₖ = xᵢ − μₖ, [components, columns, rows]."""
    return data["x"].swapaxes(-1, -2) - params["means"][..., None]


def log_joint(params: Arrays, data: Arrays, covariance: CovarianceType = "full") -> np.ndarray:
    """E-step: return log wₖ + log N(xᵢ | μₖ, Σₖ), [components, rows]. Its softmax over k is rᵢₖ."""
    d = data["x"].shape[-1]
    covariances = params["variances"][..., None] * np.eye(d) if covariance == "diagonal" else params["covariances"]
    scale_trils = np.linalg.cholesky(covariances)  # Σₖ = LₖLₖᵀ
    whitened = np.linalg.inv(scale_trils) @ compute_deviations(params, data)
    squared_distances = np.einsum("...ji,...ji->...i", whitened, whitened)  # eᵢₖᵀ Σₖ⁻¹ eᵢₖ
    log_normalizers = np.log(np.sqrt(2 * np.pi) * scale_trils.diagonal(0, -2, -1)).sum(-1)  # ½ log |2πΣₖ|
    return (np.log(params["weights"]) - log_normalizers)[..., None] - squared_distances / 2


def expected_sums(responsibilities: np.ndarray, params: Arrays, data: Arrays) -> Arrays:
    """Return nₖ = Σᵢ rᵢₖ, Σᵢ rᵢₖ eᵢₖ and Σᵢ rᵢₖ eᵢₖeᵢₖᵀ, where eᵢₖ is the deviation from the old mean.

    Sums of x and xxᵀ would lose precision far from zero. The mean in FORMULAS is the old mean plus Σᵢ rᵢₖ eᵢₖ / nₖ.
    """
    deviations = compute_deviations(params, data)
    weighted_deviations = responsibilities[..., None, :] * deviations
    return {
        "rows": responsibilities.sum(-1),
        "deviations": weighted_deviations.sum(-1),
        "outer_products": weighted_deviations @ deviations.swapaxes(-1, -2),
    }


def compute_outer_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left[..., :, None] * right[..., None, :]


def compute_scatter(sums: Arrays, shift: np.ndarray) -> np.ndarray:
    """Return Σᵢ rᵢₖ (xᵢ − μₖ)(xᵢ − μₖ)ᵀ about the new mean μₖ = old mean + shiftₖ, [components, d, d]."""
    correction = compute_outer_product(shift, 2 * sums["deviations"] - sums["rows"][..., None] * shift)
    scatter = sums["outer_products"] - correction
    return (scatter + scatter.swapaxes(-1, -2)) / 2


def m_step(
    sums: Arrays, params: Arrays, prior: Arrays | None, fixed: Arrays, covariance: CovarianceType = "full"
) -> Arrays:
    """M-step: maximize Q if `prior` is None, and otherwise Q plus the log prior. Covariances use any `fixed` means."""

    def pool(terms: np.ndarray) -> np.ndarray:
        """Sum [components, :, :] over the components that share a covariance."""
        return terms.sum(-3, keepdims=True) if covariance == "tied" else terms

    n, old_means = sums["rows"][..., None], params["means"]
    if prior is None:  # maximum likelihood
        means = fixed.get("means", old_means + sums["deviations"] / n)
        scatter = compute_scatter(sums, means - old_means)
        covariances = pool(scatter) / pool(n[..., None])
    else:  # MAP; a diagonal covariance has a prior with d = 1 for each column
        m, kappa, nu = prior["centre"], prior["shrinkage"][..., None], prior["dof"][..., None, None]
        d = 1 if covariance == "diagonal" else old_means.shape[-1]
        means = fixed.get("means", old_means + (sums["deviations"] + kappa * (m - old_means)) / (n + kappa))
        scatter = compute_scatter(sums, means - old_means)
        scatter = scatter + kappa[..., None] * compute_outer_product(means - m, means - m)
        covariances = (pool(scatter) + prior["scale"]) / (pool(n[..., None] + 1) + nu + d + 1)

    weights = update_weights(sums["rows"], prior)
    if covariance == "diagonal":
        return {"weights": weights, "means": means, "variances": covariances.diagonal(0, -2, -1)}
    return {"weights": weights, "means": means, "covariances": covariances}
