"""Run a fixed number of passes of a peer's EM from the case's start, in float64, with its stopping rule disabled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from benchmarks.cases import Arrays, Case
from benchmarks.peers.rscript import require_r_package, run_r
from benchmarks.processes import require_modules
from benchmarks.timing import TimedResult, time_repeatedly

Fitter = Callable[[int], Arrays]


def _build_pomegranate_fitter(case: Case) -> Fitter:
    import torch
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

    torch.set_default_dtype(torch.float64)  # or some of its sums are kept in float32
    x = torch.tensor(case.columns["x"].reshape(len(case.counts), -1))
    counts = torch.tensor(case.counts) if case.is_frequency_table else None
    distribution_name, settings, names = {
        "heights": ("Normal", {"covariance_type": "diag"}, {"means": "means", "variances": "covs"}),
        "gaussian": ("Normal", {"covariance_type": "full"}, {"means": "means", "covariances": "covs"}),
        "poisson": ("Poisson", {}, {"rates": "lambdas"}),
        "latent-class": ("Bernoulli", {}, {"probs": "probs"}),
    }[case.model]
    start = {name: value[..., 1] if name == "probs" else value for name, value in case.start.items()}

    def fit(passes: int) -> Arrays:
        members = []
        for k in range(case.component_count):
            arguments = {peer_name: torch.tensor(np.atleast_1d(start[name][k])) for name, peer_name in names.items()}
            members.append(getattr(distributions, distribution_name)(**arguments, **settings, check_data=False))
        mixture = GeneralMixtureModel(members, torch.tensor(start["weights"]), max_iter=passes, check_data=False)
        mixture.tol = -np.inf  # at 0 it stops on the first rounding error
        mixture.fit(x, sample_weight=counts)
        parameters = {"weights": mixture.priors.numpy()}
        for name, peer_name in names.items():
            value = np.array([getattr(member, peer_name).numpy() for member in members]).reshape(start[name].shape)
            parameters[name] = np.stack([1 - value, value], -1) if name == "probs" else value
        return parameters

    return fit


def _build_scikit_learn_fitter(case: Case) -> Fitter:
    from sklearn.mixture import GaussianMixture

    x, start, is_full = case.columns["x"].reshape(len(case.counts), -1), case.start, case.model == "gaussian"
    settings = {
        "covariance_type": "full" if is_full else "spherical",
        "weights_init": start["weights"],
        "means_init": start["means"].reshape(case.component_count, -1),
        "precisions_init": np.linalg.inv(start["covariances"]) if is_full else 1 / start["variances"],
    }

    def fit(passes: int) -> Arrays:
        mixture = GaussianMixture(case.component_count, tol=0, reg_covar=0, max_iter=passes, **settings).fit(x)
        return {
            "weights": mixture.weights_,
            "means": mixture.means_.reshape(start["means"].shape),
            "covariances" if is_full else "variances": mixture.covariances_,
        }

    return fit


def _build_stepmix_fitter(case: Case) -> Fitter:
    from stepmix.stepmix import StepMix

    class InitializedStepMix(StepMix):
        """StepMix has no option for a given start."""

        def _initialize_parameters(self, *arguments: Any) -> None:
            super()._initialize_parameters(*arguments)
            self.weights_ = case.start["weights"].copy()
            self._mm.parameters["pis"] = case.start["probs"][..., 1].copy()

    def fit(passes: int) -> Arrays:
        mixture = InitializedStepMix(
            case.component_count, measurement="binary", max_iter=passes, abs_tol=0, rel_tol=0, progress_bar=0
        )
        outputs = mixture.fit(case.columns["x"], sample_weight=case.counts).get_parameters()
        success_probabilities = outputs["measurement"]["pis"]
        return {
            "weights": outputs["weights"],
            "probs": np.stack([1 - success_probabilities, success_probabilities], -1),
        }

    return fit


@dataclass(frozen=True)
class Peer:
    name: str
    models: tuple[str, ...]
    module: str | None = None  # None for an R package
    build_fitter: Callable[[Case], Fitter] | None = None

    def require_installation(self) -> None:
        require_modules(self.module) if self.module else require_r_package(self.name)

    def run(self, case: Case, passes: Sequence[int], budget_seconds: float) -> list[TimedResult]:
        """Return one result for each pass count. Converting the data to the peer's format is not timed."""
        if self.build_fitter is None:
            return self._run_in_r(case, passes, budget_seconds)
        fit, results = self.build_fitter(case), []
        for pass_count in passes:
            runs = time_repeatedly(lambda: fit(pass_count), budget_seconds)  # noqa: B023
            results.append(TimedResult(median(seconds for seconds, _ in runs), runs[-1][1]))
        return results

    def _run_in_r(self, case: Case, passes: Sequence[int], budget_seconds: float) -> list[TimedResult]:
        inputs = {**case.columns, **case.start, "passes": passes, "budget": budget_seconds}
        if self.name != "mclust":
            from benchmarks.reference.likelihood import run_e_step

            inputs |= {"counts": case.counts, "responsibilities": run_e_step(case.model, case.columns, case.start)[1]}
        outputs = run_r(["passes", self.name, case.model], inputs)
        return [
            TimedResult(outputs[f"{index}-seconds"].item(), {name: outputs[f"{index}-{name}"] for name in case.start})
            for index in range(len(passes))
        ]


PEERS = (
    Peer("pomegranate", ("heights", "gaussian", "poisson", "latent-class"), "pomegranate", _build_pomegranate_fitter),
    Peer("scikit-learn", ("heights", "gaussian"), "sklearn", _build_scikit_learn_fitter),
    Peer("StepMix", ("latent-class",), "stepmix", _build_stepmix_fitter),
    Peer("mclust", ("heights", "gaussian")),
    Peer("flexmix", ("coins", "poisson", "latent-class", "regression")),
    Peer("mixtools", ("coins", "regression")),
)
