"""Latent classes behind several binary or categorical items.

Row i picks class k with probability wₖ, then answers each item j independently, with level l at probability pₖⱼₗ.
The parameters are `weights` (w) and `probs` (p). A missing answer, coded −1, is summed out. Item j has Lⱼ = levels[j]
levels, and its probabilities are padded with zeros to the largest Lⱼ.
"""

import numpy as np
import pyro
import pyro.distributions as dist

from workbench.contract import Arrays, Tensors, update_weights
from workbench.distributions import ItemDirichlet

COLUMNS = {"x": "categories"}

FORMULAS = {
    "Model": r"p(x_i) = \sum_k w_k \prod_{j \in A_i} p_{k j x_{ij}}, \quad A_i = \text{the items answered}",
    "E-step": r"r_{ik} = \frac{w_k \prod_{j \in A_i} p_{k j x_{ij}}}{p(x_i)}",
    "M-step": r"w_k = \frac{\sum_i r_{ik}}{n}, \quad "
    r"p_{kjl} = \frac{\sum_i r_{ik} [x_{ij} = l]}{\sum_i r_{ik} [j \in A_i]}",
    "Prior": r"w \sim \text{Dirichlet}(c), \quad p_{kj} \sim \text{Dirichlet}(\alpha) \text{ on } L_j \text{ levels}",
    "MAP M-step": r"w_k = \frac{\sum_i r_{ik} + c - 1}{n + K(c - 1)}, \quad "
    r"p_{kjl} = \frac{\sum_i r_{ik} [x_{ij} = l] + \alpha - 1}{\sum_i r_{ik} [j \in A_i] + L_j (\alpha - 1)}",
}

# Replaces a probability of exactly 0 inside a logarithm, so that 0 × log 0 is 0 and not NaN.
MIN_PROBABILITY = 1e-300


def default_prior() -> dict[str, float]:
    """Return c and α. Each adds one pseudo-count to the MAP estimate."""
    return {"concentration": 2, "alpha": 2}


def model(data: Tensors, components: int, prior: Tensors, levels: tuple[int, ...]) -> None:
    """Sample the weights and the answer probabilities, then a class z and the answers for each row."""
    weights = pyro.sample("weights", dist.Dirichlet(prior["concentration"].expand(components)))
    with pyro.plate("components", components):
        probs = pyro.sample("probs", ItemDirichlet(prior["alpha"], levels))
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
        is_answered = data["x"] >= 0
        pyro.sample("x", dist.Categorical(probs[z]).mask(is_answered).to_event(1), obs=data["x"].clamp(min=0))


def encode_one_hot(answers: np.ndarray, levels: tuple[int, ...]) -> np.ndarray:
    """Return the indicators [xᵢⱼ = l] as [items × levels, rows]. Those of a missing answer are all 0.

    They turn the sums of both steps into matrix products, which are faster than indexing by the answers.
    """
    indicators = answers.swapaxes(-1, -2)[..., None, :] == np.arange(float(max(levels)))[:, None]
    return indicators.reshape(*answers.shape[:-2], -1, answers.shape[-2]).astype(np.float64)


def log_joint(params: Arrays, data: Arrays, levels: tuple[int, ...]) -> np.ndarray:
    """E-step: return log wₖ + Σⱼₗ [xᵢⱼ = l] log pₖⱼₗ, [components, rows]. Its softmax over k is rᵢₖ."""
    weights, probs = params["weights"], params["probs"]
    log_probs = np.log(np.where(probs == 0, MIN_PROBABILITY, probs))
    log_likelihoods = log_probs.reshape(*weights.shape, 1, -1) @ encode_one_hot(data["x"], levels)
    return np.log(weights)[..., None] + log_likelihoods[..., 0, :]


def expected_sums(responsibilities: np.ndarray, data: Arrays, levels: tuple[int, ...]) -> Arrays:
    """Return each class's expected rows Σᵢ rᵢₖ and answer counts Σᵢ rᵢₖ [xᵢⱼ = l], [components, items, levels]."""
    answer_counts = encode_one_hot(data["x"], levels) @ responsibilities[..., None]
    return {
        "rows": responsibilities.sum(-1),
        "answers": answer_counts.reshape(*answer_counts.shape[:-2], len(levels), -1),
    }


def m_step(sums: Arrays, prior: Arrays | None, levels: tuple[int, ...]) -> Arrays:
    """M-step: maximize Q if `prior` is None, and otherwise Q plus the log prior."""
    answer_counts = sums["answers"]
    if prior is not None:  # MAP: the prior adds α − 1 answers to each level that the item has
        has_level = np.arange(max(levels)) < np.array(levels)[:, None]
        answer_counts = answer_counts + (prior["alpha"][..., None, None] - 1) * has_level
    probs = answer_counts / answer_counts.sum(-1, keepdims=True)
    return {"weights": update_weights(sums["rows"], prior), "probs": probs}
