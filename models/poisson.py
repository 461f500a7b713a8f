"""A mixture of Poisson distributions for one count.

Row i picks component k with probability wₖ, then draws xᵢ ~ Poisson(λₖ).
The parameters are `weights` (w) and `rates` (λ).
"""

import numpy as np
import pyro
import pyro.distributions as dist
from scipy.special import gammaln, xlogy

from workbench.contract import Arrays, Tensors, update_weights

COLUMNS = {"x": "count"}

FORMULAS = {
    "Model": r"p(x_i) = \sum_k w_k \, \frac{\lambda_k^{x_i} e^{-\lambda_k}}{x_i!}",
    "E-step": r"r_{ik} = \frac{w_k \, \lambda_k^{x_i} e^{-\lambda_k}}{\sum_j w_j \, \lambda_j^{x_i} e^{-\lambda_j}}",
    "M-step": r"n_k = \sum_i r_{ik}, \quad w_k = \frac{n_k}{n}, \quad \lambda_k = \frac{\sum_i r_{ik} x_i}{n_k}",
    "Prior": r"w \sim \text{Dirichlet}(c), \quad \lambda_k \sim \text{Gamma}(a, b)",
    "MAP M-step": r"w_k = \frac{n_k + c - 1}{n + K(c - 1)}, \quad "
    r"\lambda_k = \frac{\sum_i r_{ik} x_i + a - 1}{n_k + b}",
}


def default_prior(data: Arrays, counts: np.ndarray) -> dict[str, float]:
    """Return c, a and b. The mode of the Gamma prior, (a − 1) / b, is the sample mean.

    b is smaller if a count lies far in the prior's tail, since b rows of exposure would bias a rare, high rate.
    """
    rate = counts.sum() / max(counts @ data["x"], 1)
    if (excess := data["x"].max() - 10) > 0:
        rate = min(rate, 10 / excess)
    return {"concentration": 2, "shape": 2, "rate": rate}


def model(data: Tensors, components: int, prior: Tensors) -> None:
    """Sample the weights and the rates, then a component z and a count for each row."""
    weights = pyro.sample("weights", dist.Dirichlet(prior["concentration"].expand(components)))
    with pyro.plate("components", components):
        rates = pyro.sample("rates", dist.Gamma(prior["shape"], prior["rate"]))
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
        pyro.sample("x", dist.Poisson(rates[z]), obs=data["x"])


def log_joint(params: Arrays, data: Arrays) -> np.ndarray:
    """E-step: return log wₖ + log Poisson(xᵢ | λₖ), [components, rows]. Its softmax over k is rᵢₖ."""
    weights, rates = params["weights"][..., None], params["rates"][..., None]
    return np.log(weights) - rates + xlogy(data["x"], rates) - gammaln(data["x"] + 1)


def expected_sums(responsibilities: np.ndarray, data: Arrays) -> Arrays:
    """Return each component's expected rows nₖ = Σᵢ rᵢₖ and events Σᵢ rᵢₖ xᵢ."""
    return {"rows": responsibilities.sum(-1), "events": (responsibilities * data["x"]).sum(-1)}


def m_step(sums: Arrays, prior: Arrays | None) -> Arrays:
    """M-step: maximize Q if `prior` is None, and otherwise Q plus the log prior."""
    events, exposure = sums["events"], sums["rows"]
    if prior is not None:  # MAP: the prior adds a − 1 events in b rows
        events = events + (prior["shape"] - 1)
        exposure = exposure + prior["rate"]
    return {"weights": update_weights(sums["rows"], prior), "rates": events / exposure}
