"""A mixture of linear regressions.

Row i picks component k with probability wₖ, then draws yᵢ ~ N(xᵢᵀβₖ, σₖ²), where xᵢ is 1 followed by the predictors.
The parameters are `weights` (w), `coefficients` (β, q for each component, intercept first) and `variances` (σ²).

The prior and the M-step center the predictors on `predictor_mean`. That changes only the intercept, and preserves
precision when the predictors lie far from zero.
"""

from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from workbench.contract import Arrays, Tensors, adapt_to_clusters, moments, update_weights
from workbench.distributions import Uncentre

COLUMNS = {"y": "number", "predictors": "predictors"}

FORMULAS = {
    "Model": r"p(y_i \mid x_i) = \sum_k w_k \, \mathcal{N}(y_i \mid x_i^T \beta_k, \sigma_k^2)",
    "E-step": r"r_{ik} = \frac{w_k \, \mathcal{N}(y_i \mid x_i^T \beta_k, \sigma_k^2)}{p(y_i \mid x_i)}, \quad "
    r"n_k = \sum_i r_{ik}",
    "M-step": r"w_k = \frac{n_k}{n}, \quad \beta_k = (X^T R_k X)^{-1} X^T R_k y, \quad "
    r"\sigma_k^2 = \frac{\sum_i r_{ik} (y_i - x_i^T \beta_k)^2}{n_k}",
    "Prior": r"w \sim \text{Dirichlet}(c), \quad \sigma_k^2 \sim \text{InverseGamma}(\nu / 2, s / 2), \quad "
    r"\beta_k \sim \mathcal{N}(m, \sigma_k^2 (\kappa G)^{-1})",
    "MAP M-step": r"w_k = \frac{n_k + c - 1}{n + K(c - 1)}, \quad "
    r"\beta_k = (X^T R_k X + \kappa G)^{-1} (X^T R_k y + \kappa G m)",
    "MAP M-step, continued": r"\sigma_k^2 = \frac{\sum_i r_{ik} (y_i - x_i^T \beta_k)^2 "
    r"+ \kappa (\beta_k - m)^T G (\beta_k - m) + s}{n_k + q + \nu + 2}",
}


def default_prior(data: Arrays, counts: np.ndarray, components: int) -> dict[str, Any]:
    """Return c, ν, s, m and κ, and the moments of the predictors, which define G = E[xxᵀ].

    This is Zellner's g-prior. It is worth κ rows on the pooled least-squares line m, whatever the units and origins.
    """
    mean, covariance = moments(np.column_stack([data["y"], data["predictors"]]), counts)
    slopes = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    intercept = mean[0] - slopes @ mean[1:]
    residual_variance = covariance[0, 0] - slopes @ covariance[1:, 0]
    prior = {
        "concentration": 2,
        "dof": 3,
        "scale": residual_variance / components**2,
        "centre": np.r_[intercept, slopes],
        "shrinkage": 0.01,
        "predictor_mean": mean[1:],
        "predictor_covariance": covariance[1:, 1:],
    }
    # This reduces s and κ if the lines are far apart.
    return adapt_to_clusters(prior, data["y"], counts, components, data["predictors"])


def model(data: Tensors, components: int, prior: Tensors) -> None:
    """Sample the weights, variances and coefficients, then a component z and a response for each row."""
    weights = pyro.sample("weights", dist.Dirichlet(prior["concentration"].expand(components)))
    # For centered predictors, G = diag(1, predictor_covariance). `uncenter` maps their coefficients to β.
    uncenter = Uncentre(prior["predictor_mean"])
    inverse_g_tril = torch.block_diag(torch.ones(1, 1), torch.linalg.cholesky(prior["predictor_covariance"].inverse()))
    with pyro.plate("components", components):
        variances = pyro.sample("variances", dist.InverseGamma(prior["dof"] / 2, prior["scale"] / 2))
        scale_trils = inverse_g_tril * (variances / prior["shrinkage"]).sqrt()[:, None, None]
        centered_prior = dist.MultivariateNormal(uncenter.inv(prior["centre"]), scale_tril=scale_trils)
        coefficients = pyro.sample("coefficients", dist.TransformedDistribution(centered_prior, [uncenter]))
    sds = pyro.deterministic("sds", variances.sqrt())
    with pyro.plate("rows", len(data["y"])):
        z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
        intercept, slopes = coefficients[z][..., 0], coefficients[z][..., 1:]
        pyro.sample("y", dist.Normal(intercept + (slopes * data["predictors"]).sum(-1), sds[z]), obs=data["y"])


def compute_residuals(params: Arrays, data: Arrays) -> np.ndarray:
    """Return eᵢₖ = yᵢ − xᵢᵀβₖ, [components, rows]."""
    intercepts, slopes = params["coefficients"][..., :1], params["coefficients"][..., 1:, None]
    return data["y"] - intercepts - (data["predictors"] @ slopes)[..., 0]


def log_joint(params: Arrays, data: Arrays) -> np.ndarray:
    """E-step: return log wₖ + log N(yᵢ | xᵢᵀβₖ, σₖ²), [components, rows]. Its softmax over k is rᵢₖ."""
    weights, variances = params["weights"][..., None], params["variances"][..., None]
    return np.log(weights / np.sqrt(2 * np.pi * variances)) + compute_residuals(params, data) ** 2 * (-0.5 / variances)


def expected_sums(responsibilities: np.ndarray, params: Arrays, data: Arrays, constants: Arrays) -> Arrays:
    """Return nₖ = Σᵢ rᵢₖ, XᵀRₖX, XᵀRₖeₖ and eₖᵀRₖeₖ, for the centered X and the residuals eₖ of the old βₖ.

    Sums of y would lose precision far from zero. The βₖ in FORMULAS is the old βₖ plus the regression of eₖ on X.
    """
    centered_predictors = data["predictors"] - constants["predictor_mean"][..., None, :]
    x = np.concatenate([np.ones_like(centered_predictors[..., :1]), centered_predictors], -1)
    residuals = compute_residuals(params, data)
    weighted_residuals = responsibilities * residuals
    return {
        "rows": responsibilities.sum(-1),
        "gram": (responsibilities[..., None, :] * x.swapaxes(-1, -2)) @ x,
        "cross_products": (weighted_residuals[..., None, :] @ x)[..., 0, :],
        "squared_residuals": (weighted_residuals * residuals).sum(-1),
    }


def shift_origin(coefficients: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return the coefficients of the same line as a function of the predictors minus `origin`."""
    intercepts, slopes = coefficients[..., :1], coefficients[..., 1:]
    return np.concatenate([intercepts + (slopes * origin).sum(-1, keepdims=True), slopes], -1)


def add_prior_rows(sums: Arrays, old_coefficients: np.ndarray, prior: Arrays) -> Arrays:
    """Add the sums of κ pseudo-rows that lie on the line m and have the second moment G."""
    g = np.zeros_like(sums["gram"])
    g[..., 0, 0] = 1
    g[..., 1:, 1:] = prior["predictor_covariance"]
    gram = prior["shrinkage"][..., None, None] * g
    offset = shift_origin(prior["centre"] - old_coefficients, prior["predictor_mean"])  # m − βₖ
    cross_products = np.matvec(gram, offset)
    return {
        "gram": sums["gram"] + gram,
        "cross_products": sums["cross_products"] + cross_products,
        "squared_residuals": sums["squared_residuals"] + np.vecdot(offset, cross_products),
    }


def solve_least_squares(sums: Arrays, is_fixed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the change in the centered βₖ that solves the normal equations, and the new residual sum of squares."""
    if is_fixed:
        return np.zeros_like(sums["cross_products"]), sums["squared_residuals"]
    change = np.linalg.solve(sums["gram"], sums["cross_products"][..., None])[..., 0]
    return change, sums["squared_residuals"] - np.vecdot(change, sums["cross_products"])


def m_step(sums: Arrays, params: Arrays, prior: Arrays | None, fixed: Arrays, constants: Arrays) -> Arrays:
    """M-step: maximize Q if `prior` is None, and otherwise Q plus the log prior.

    `constants` is never None, and supplies the origin that expected_sums() used.
    """
    n, old_coefficients, is_fixed = sums["rows"], params["coefficients"], "coefficients" in fixed
    if prior is None:  # maximum likelihood
        change, sum_of_squares = solve_least_squares(sums, is_fixed)
        variances = sum_of_squares / n
    else:  # MAP
        q, nu, s = old_coefficients.shape[-1], prior["dof"], prior["scale"]
        change, sum_of_squares = solve_least_squares(add_prior_rows(sums, old_coefficients, prior), is_fixed)
        variances = (sum_of_squares + s) / (n + q + nu + 2)
    coefficients = old_coefficients + shift_origin(change, -constants["predictor_mean"])
    return {"weights": update_weights(n, prior), "coefficients": coefficients, "variances": variances}
