"""The posterior of heights and coins under their default priors: its mode, its moments and a Gaussian's ELBO.

An unconstrained vector holds the log of each weight over the last, then the means and log variances, or the logits of
the coins. With two components these are the coordinates of Pyro's guides, so a guide is Gaussian here too.
"""

from functools import cache, cached_property

import numpy as np
from scipy import special, stats

from benchmarks.cases import Arrays, Case
from benchmarks.reference import WrongAnswerError
from benchmarks.reference.likelihood import compute_log_likelihood, run_reference_em, verify_objective

LOCATION_SITES = {"heights": "means", "coins": "probs"}
IMPORTANCE_DRAWS = 4096
PARTICLES = 512
BLOCK_ELEMENTS = 100_000
DIFFERENCE_STEP = 0.05  # the step of a finite difference, in standard deviations


def compute_prior_constants(case: Case) -> dict[str, float]:
    if case.model == "coins":
        return {"concentration": 2, "alpha": 2, "beta": 2}
    x, counts = case.columns["x"], case.counts
    center = float(np.average(x, weights=counts))
    scale = float(counts @ (x - center) ** 2 / (counts.sum() - 1)) / case.component_count**2
    return {"concentration": 2, "dof": 3, "scale": scale, "centre": center, "shrinkage": 0.01}


def sort_components(model: str, parameters: Arrays) -> Arrays:
    """Sort each draw's components by ascending location."""
    order = np.argsort(parameters[LOCATION_SITES[model]], -1)
    return {name: np.take_along_axis(value, order, -1) for name, value in parameters.items()}


class Posterior:
    def __init__(self, case: Case) -> None:
        self.case, self.prior, self.names = case, compute_prior_constants(case), list(case.start)

    def unconstrain_parameters(self, parameters: Arrays) -> np.ndarray:
        ratios = np.log(parameters["weights"][..., :-1] / parameters["weights"][..., -1:])
        if self.case.model == "coins":
            return np.concatenate([ratios, special.logit(parameters["probs"])], -1)
        return np.concatenate([ratios, parameters["means"], np.log(parameters["variances"])], -1)

    def constrain_vectors(self, vectors: np.ndarray) -> Arrays:
        k = self.case.component_count
        ratios, first, second = np.split(vectors, [k - 1, 2 * k - 1], -1)
        weights = special.softmax(np.concatenate([ratios, np.zeros_like(ratios[..., :1])], -1), -1)
        if self.case.model == "coins":
            return {"weights": weights, "probs": special.expit(first)}
        return {"weights": weights, "means": first, "variances": np.exp(second)}

    def compute_log_density(self, vectors: np.ndarray, jacobian: bool = True) -> np.ndarray:
        """Return the log joint density of [vectors, size], with every constant."""
        parameters, prior = self.constrain_vectors(vectors), self.prior
        total = stats.dirichlet.logpdf(
            parameters["weights"].T, np.full(self.case.component_count, prior["concentration"])
        )
        if self.case.model == "coins":
            log_priors = stats.beta.logpdf(parameters["probs"], prior["alpha"], prior["beta"])
            derivatives = parameters["probs"] * (1 - parameters["probs"])
        else:
            derivatives = parameters["variances"]
            log_priors = stats.invgamma.logpdf(derivatives, prior["dof"] / 2, scale=prior["scale"] / 2)
            log_priors += stats.norm.logpdf(
                parameters["means"], prior["centre"], np.sqrt(derivatives / prior["shrinkage"])
            )
        total = total + (log_priors + jacobian * np.log(derivatives * parameters["weights"])).sum(-1)
        blocks = np.array_split(vectors, min(len(vectors), 1 + len(vectors) * len(self.case.counts) // BLOCK_ELEMENTS))
        return total + np.concatenate(
            [compute_log_likelihood(self.case, self.constrain_vectors(block)) for block in blocks]
        )

    def compute_map_objective(self, parameters: Arrays) -> float:
        return float(self.compute_log_density(self.unconstrain_parameters(parameters)[None], jacobian=False)[0])

    @cached_property
    def mode(self) -> tuple[np.ndarray, np.ndarray]:
        """The mode, and a square root of the covariance there, by Newton's method from the likelihood's maximum."""
        vector = self.unconstrain_parameters(
            sort_components(self.case.model, run_reference_em(self.case).final_parameters)
        )
        axes = np.eye(len(vector)) * DIFFERENCE_STEP / 2
        whitening_matrix = np.eye(len(vector)) / np.sqrt(self.case.counts.sum())
        corners = np.array([a * axes[:, None] + b * axes for a in (1, -1) for b in (1, -1)])
        for _ in range(8):
            log_densities = self.compute_log_density(
                vector + corners.reshape(-1, len(vector)) @ whitening_matrix.T, jacobian=False
            )
            both, first, second, neither = log_densities.reshape(corners.shape[:-1])
            gradient = np.diag(both - neither) / (2 * DIFFERENCE_STEP)
            covariance = np.linalg.inv((first + second - both - neither) / DIFFERENCE_STEP**2)
            vector, whitening_matrix = (
                vector + whitening_matrix @ covariance @ gradient,
                whitening_matrix @ np.linalg.cholesky(covariance),
            )
        return vector, whitening_matrix

    @cached_property
    def importance_sample(self) -> tuple[Arrays, np.ndarray, float]:
        """Draws, their weights and the log evidence of one labelling. The second round is fitted to the first."""
        center, whitening_matrix = self.mode
        shape = whitening_matrix @ whitening_matrix.T
        for seed, draws in enumerate((IMPORTANCE_DRAWS // 4, IMPORTANCE_DRAWS)):
            proposal = stats.multivariate_t(center, shape, df=5, seed=seed)
            vectors = proposal.rvs(draws)
            ratios = self.compute_log_density(vectors) - proposal.logpdf(vectors)
            weights = special.softmax(ratios)
            center, shape = weights @ vectors, np.cov(vectors.T, aweights=weights)
        if 1 / np.square(weights).sum() < 400:
            raise WrongAnswerError("the reference importance sample has an effective size below 400")
        return (
            sort_components(self.case.model, self.constrain_vectors(vectors)),
            weights,
            special.logsumexp(ratios) - np.log(draws),
        )

    def compute_elbo(self, center: np.ndarray, covariance: np.ndarray) -> float:
        """Return the ELBO of a Gaussian guide. Every guide is scored on the same quasi-random particles."""
        half = stats.qmc.MultivariateNormalQMC(np.zeros(len(center)), seed=0).random(PARTICLES // 2)
        vectors = center + np.vstack([half, -half]) @ np.linalg.cholesky(covariance).T
        return float(
            np.mean(self.compute_log_density(vectors) - stats.multivariate_normal.logpdf(vectors, center, covariance))
        )

    def verify_mode(self, parameters: Arrays) -> None:
        verify_objective(
            self.compute_map_objective(parameters), self.compute_map_objective(self.constrain_vectors(self.mode[0]))
        )

    def verify_moments(self, means: Arrays, sds: Arrays, tolerance: float = 0.2) -> None:
        """Verify the posterior means and standard deviations to `tolerance` posterior standard deviations."""
        draws, weights, _ = self.importance_sample
        for name in self.names:
            mean = weights @ draws[name]
            sd = np.sqrt(weights @ (draws[name] - mean) ** 2)
            error = np.abs([(means[name] - mean) / sd, sds[name] / sd - 1]).max()
            if not error < tolerance:
                raise WrongAnswerError(
                    f"the posterior mean or standard deviation of {name} is off by {error:.2f} standard deviations"
                )

    def compute_verified_ess(self, draws: Arrays) -> float:
        """Verify [chains, draws, components] draws, and return their minimum bulk ESS by ArviZ."""
        import arviz

        draws = sort_components(self.case.model, {name: draws[name] for name in self.names})
        self.verify_moments({n: d.mean((0, 1)) for n, d in draws.items()}, {n: d.std((0, 1)) for n, d in draws.items()})
        series = np.moveaxis(np.concatenate(list(draws.values()), -1), -1, 0)
        if not (r_hat := max(float(arviz.rhat(chains)) for chains in series)) < 1.05:
            raise WrongAnswerError(f"R-hat is {r_hat:.3f}")
        return min(float(arviz.ess(chains, method="bulk")) for chains in series)


@cache
def get_posterior(case: Case) -> Posterior:
    return Posterior(case)
