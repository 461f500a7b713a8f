"""Each family's densities computed with SciPy alone, as the expected values for the Pyro programs."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp


def compute_component_log_densities(model, estimate, data):
    """Return each component's log density at each row, [components, rows]."""
    parameters = {name: np.asarray(value) for name, value in estimate.items()}
    if model == "coins":
        return stats.binom.logpmf(data["heads"], data["trials"], parameters["probs"][:, None])
    if model == "poisson":
        return stats.poisson.logpmf(data["x"], parameters["rates"][:, None])
    if model == "heights":
        return stats.norm.logpdf(data["x"], parameters["means"][:, None], np.sqrt(parameters["variances"])[:, None])
    if model == "gaussian":
        moments = zip(parameters["means"], parameters["covariances"], strict=True)
        return np.array([stats.multivariate_normal.logpdf(data["x"], *pair) for pair in moments])
    if model == "regression":
        means = parameters["coefficients"][:, :1] + parameters["coefficients"][:, 1:] @ data["predictors"].T
        return stats.norm.logpdf(data["y"], means, np.sqrt(parameters["variances"])[:, None])
    assert model == "latent-class", f"add the reference density of {model}"
    responses = data["x"].astype(int)
    probabilities = parameters["probs"][:, np.arange(responses.shape[1]), responses]
    with np.errstate(divide="ignore"):
        return np.log(np.where(responses >= 0, probabilities, 1)).sum(-1)


def compute_log_likelihood(model, estimate, data, counts=1):
    log_joint = compute_component_log_densities(model, estimate, data) + np.log(estimate["weights"])[:, None]
    return float((counts * logsumexp(log_joint, axis=0)).sum())


def compute_log_prior(model, parameters, prior, settings):
    """Return the log prior density. `parameters` holds a shared parameter only once."""
    weights = parameters["weights"]
    total = stats.dirichlet.logpdf(weights, np.full(len(weights), prior["concentration"]))
    if model == "coins":
        return total + stats.beta.logpdf(parameters["probs"], prior["alpha"], prior["beta"]).sum()
    if model == "poisson":
        return total + stats.gamma.logpdf(parameters["rates"], prior["shape"], scale=1 / prior["rate"]).sum()
    if model == "latent-class":
        items = [item[:n] for probs in parameters["probs"] for item, n in zip(probs, settings["levels"], strict=True)]
        return total + sum(stats.dirichlet.logpdf(item, np.full(len(item), prior["alpha"])) for item in items)

    if "covariances" in parameters:
        covariances = parameters["covariances"]
        total += sum(stats.invwishart.logpdf(matrix, float(prior["dof"]), prior["scale"]) for matrix in covariances)
    else:
        scale = np.diag(prior["scale"]) if model == "gaussian" else prior["scale"]
        total += stats.invgamma.logpdf(parameters["variances"], prior["dof"] / 2, scale=scale / 2).sum()
        covariances = [np.diag(np.atleast_1d(variance)) for variance in parameters["variances"]]
    if model == "regression":
        design = np.r_[1, prior["predictor_mean"]]
        moment = np.outer(design, design) + np.pad(prior["predictor_covariance"], (1, 0))
        covariances = [matrix * np.linalg.inv(moment) for matrix in covariances]
    locations = parameters["coefficients" if model == "regression" else "means"]
    covariances = [matrix / prior["shrinkage"] for matrix in covariances]
    return total + sum(
        stats.multivariate_normal.logpdf(location, prior["centre"], covariances[index % len(covariances)])
        for index, location in enumerate(locations)
    )


def compute_hessian(function, vector, step_sizes):
    """Return the Hessian of `function` at `vector` by central differences."""
    steps = np.diag(step_sizes)
    corners = [
        [[s * t * function(vector + s * a + t * b) for s in (1, -1) for t in (1, -1)] for b in steps] for a in steps
    ]
    return np.sum(corners, -1) / (4 * np.outer(step_sizes, step_sizes))
