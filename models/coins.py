"""A mixture of coins, each round tossed with one of them.

Round i picks coin k with probability wₖ, then counts hᵢ ~ Binomial(tᵢ, pₖ) heads in tᵢ tosses.
The parameters are `weights` (w) and `probs` (p).
"""

import numpy as np
import pyro
import pyro.distributions as dist
from scipy.special import gammaln, xlog1py, xlogy

from workbench.contract import Arrays, Tensors, update_weights

COLUMNS = {"heads": "successes", "trials": "trials"}

FORMULAS = {
    "Model": r"p(h_i) = \sum_k w_k \binom{t_i}{h_i} p_k^{h_i} (1 - p_k)^{t_i - h_i}",
    "E-step": r"r_{ik} = \frac{w_k \, p_k^{h_i} (1 - p_k)^{t_i - h_i}}{\sum_j w_j \, p_j^{h_i} (1 - p_j)^{t_i - h_i}}",
    "M-step": r"w_k = \frac{\sum_i r_{ik}}{n}, \quad p_k = \frac{\sum_i r_{ik} h_i}{\sum_i r_{ik} t_i}",
    "Prior": r"w \sim \text{Dirichlet}(c), \quad p_k \sim \text{Beta}(\alpha, \beta)",
    "MAP M-step": r"w_k = \frac{\sum_i r_{ik} + c - 1}{n + K(c - 1)}, \quad "
    r"p_k = \frac{\sum_i r_{ik} h_i + \alpha - 1}{\sum_i r_{ik} t_i + \alpha + \beta - 2}",
}


def default_prior() -> dict[str, float]:
    """Return c, α and β. Each adds one pseudo-count to the MAP estimate."""
    return {"concentration": 2, "alpha": 2, "beta": 2}


def model(data: Tensors, components: int, prior: Tensors) -> None:
    """Sample the weights and the coins, then a coin z and its heads for each round."""
    weights = pyro.sample("weights", dist.Dirichlet(prior["concentration"].expand(components)))
    with pyro.plate("components", components):
        probs = pyro.sample("probs", dist.Beta(prior["alpha"], prior["beta"]))
    with pyro.plate("rows", len(data["heads"])):
        z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
        pyro.sample("heads", dist.Binomial(data["trials"], probs[z]), obs=data["heads"])


def log_joint(params: Arrays, data: Arrays) -> np.ndarray:
    """E-step: return log wₖ + log Binomial(hᵢ | tᵢ, pₖ), [components, rows]. Its softmax over k is rᵢₖ."""
    weights, probs = params["weights"][..., None], params["probs"][..., None]
    heads, tails = data["heads"], data["trials"] - data["heads"]
    log_binomial_coefficients = gammaln(heads + tails + 1) - gammaln(heads + 1) - gammaln(tails + 1)
    return np.log(weights) + log_binomial_coefficients + xlogy(heads, probs) + xlog1py(tails, -probs)


def expected_sums(responsibilities: np.ndarray, data: Arrays) -> Arrays:
    """Return each coin's expected rounds Σᵢ rᵢₖ, heads Σᵢ rᵢₖ hᵢ and tails Σᵢ rᵢₖ (tᵢ − hᵢ)."""
    return {
        "rows": responsibilities.sum(-1),
        "heads": (responsibilities * data["heads"]).sum(-1),
        "tails": (responsibilities * (data["trials"] - data["heads"])).sum(-1),
    }


def m_step(sums: Arrays, prior: Arrays | None) -> Arrays:
    """M-step: maximize Q if `prior` is None, and otherwise Q plus the log prior."""
    heads, tails = sums["heads"], sums["tails"]
    if prior is not None:  # MAP: the prior adds α − 1 heads and β − 1 tails
        heads = heads + (prior["alpha"] - 1)
        tails = tails + (prior["beta"] - 1)
    return {"weights": update_weights(sums["rows"], prior), "probs": heads / (heads + tails)}
