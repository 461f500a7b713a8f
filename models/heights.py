"""A mixture of normal distributions for one measurement.

Row i picks component k with probability wₖ, then draws xᵢ ~ N(μₖ, σₖ²).
The parameters are `weights` (w), `means` (μ) and `variances` (σ²). With `equal_variance`, all components share one σ².
"""

import numpy as np
import pyro
import pyro.distributions as dist

from workbench.contract import Arrays, Tensors, adapt_to_clusters, update_weights

COLUMNS = {"x": "number"}

FORMULAS = {
    "Model": r"p(x_i) = \sum_k w_k \, \mathcal{N}(x_i \mid \mu_k, \sigma_k^2)",
    "E-step": r"r_{ik} = \frac{w_k \, \mathcal{N}(x_i \mid \mu_k, \sigma_k^2)}{p(x_i)}, \quad n_k = \sum_i r_{ik}",
    "M-step": r"w_k = \frac{n_k}{n}, \quad \mu_k = \frac{\sum_i r_{ik} x_i}{n_k}, \quad "
    r"\sigma_k^2 = \frac{\sum_i r_{ik} (x_i - \mu_k)^2}{n_k}",
    "Prior": r"w \sim \text{Dirichlet}(c), \quad \sigma_k^2 \sim \text{InverseGamma}(\nu / 2, s / 2), \quad "
    r"\mu_k \sim \mathcal{N}(m, \sigma_k^2 / \kappa)",
    "MAP M-step": r"w_k = \frac{n_k + c - 1}{n + K(c - 1)}, \quad "
    r"\mu_k = \frac{\sum_i r_{ik} x_i + \kappa m}{n_k + \kappa}, \quad "
    r"\sigma_k^2 = \frac{\sum_i r_{ik} (x_i - \mu_k)^2 + \kappa (\mu_k - m)^2 + s}{n_k + \nu + 3}",
}


def default_prior(data: Arrays, counts: np.ndarray, components: int) -> dict[str, float]:
    """Return c, ν, s, m and κ after Fraley and Raftery (2007). They scale with the data, so its unit has no effect."""
    n = counts.sum()
    mean = counts @ data["x"] / n
    variance = counts @ (data["x"] - mean) ** 2 / (n - 1)
    prior = {"concentration": 2, "dof": 3, "scale": variance / components**2, "centre": mean, "shrinkage": 0.01}
    return adapt_to_clusters(prior, data["x"], counts, components)  # reduces s and κ if the clusters are far apart


def model(data: Tensors, components: int, prior: Tensors, equal_variance: bool = False) -> None:
    """Sample the weights, variances and means, then a component z and a measurement for each row."""
    weights = pyro.sample("weights", dist.Dirichlet(prior["concentration"].expand(components)))
    with pyro.plate("distinct_variances", 1 if equal_variance else components):
        variances = pyro.sample("variances", dist.InverseGamma(prior["dof"] / 2, prior["scale"] / 2))
    with pyro.plate("components", components):
        means = pyro.sample("means", dist.Normal(prior["centre"], (variances / prior["shrinkage"]).sqrt()))
    sds = pyro.deterministic("sds", variances.sqrt().expand(components))
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
        pyro.sample("x", dist.Normal(means[z], sds[z]), obs=data["x"])


def log_joint(params: Arrays, data: Arrays) -> np.ndarray:
    """E-step: return log wₖ + log N(xᵢ | μₖ, σₖ²), [components, rows]. Its softmax over k is rᵢₖ."""
    weights, means, variances = (params[name][..., None] for name in ("weights", "means", "variances"))
    return np.log(weights / np.sqrt(2 * np.pi * variances)) + (data["x"] - means) ** 2 * (-0.5 / variances)


def expected_sums(responsibilities: np.ndarray, params: Arrays, data: Arrays) -> Arrays:
    """Return nₖ = Σᵢ rᵢₖ, Σᵢ rᵢₖ dᵢₖ and Σᵢ rᵢₖ dᵢₖ², where dᵢₖ = xᵢ − μₖ is the deviation from the old mean.

    Sums of x and x² would lose precision far from zero. The mean in FORMULAS is the old mean plus Σᵢ rᵢₖ dᵢₖ / nₖ.
    """
    deviations = data["x"] - params["means"][..., None]
    weighted_deviations = responsibilities * deviations
    return {
        "rows": responsibilities.sum(-1),
        "deviations": weighted_deviations.sum(-1),
        "squared_deviations": (weighted_deviations * deviations).sum(-1),
    }


def compute_scatter(sums: Arrays, shift: np.ndarray) -> np.ndarray:
    """Return Σᵢ rᵢₖ (xᵢ − μₖ)² = Σᵢ rᵢₖ (dᵢₖ − shiftₖ)² about the new mean μₖ = old mean + shiftₖ."""
    return sums["squared_deviations"] - 2 * shift * sums["deviations"] + sums["rows"] * shift**2


def m_step(sums: Arrays, params: Arrays, prior: Arrays | None, fixed: Arrays, equal_variance: bool = False) -> Arrays:
    """M-step: maximize Q if `prior` is None, and otherwise Q plus the log prior. Variances use any `fixed` means."""

    def pool(terms: np.ndarray) -> np.ndarray:
        """Sum over the components that share a variance."""
        return terms.sum(-1, keepdims=True) if equal_variance else terms

    n, old_means = sums["rows"], params["means"]
    if prior is None:  # maximum likelihood
        means = fixed.get("means", old_means + sums["deviations"] / n)
        scatter = compute_scatter(sums, means - old_means)
        variances = pool(scatter) / pool(n)
    else:  # MAP
        m, kappa, nu, s = prior["centre"], prior["shrinkage"], prior["dof"], prior["scale"]
        means = fixed.get("means", old_means + (sums["deviations"] + kappa * (m - old_means)) / (n + kappa))
        scatter = compute_scatter(sums, means - old_means) + kappa * (means - m) ** 2
        variances = (pool(scatter) + s) / (pool(n + 1) + nu + 2)
    return {"weights": update_weights(n, prior), "means": means, "variances": variances}
