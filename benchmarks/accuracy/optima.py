"""Compare the default search of `em`, and the peers at their defaults, with plain EM started at the truth."""

import argparse
import json
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from typing import Any

import numpy as np

import workbench
from benchmarks.accuracy.problems import FAMILY_PROBABILITIES, MAX_ROW_COUNT, sample_problem
from benchmarks.accuracy.scoring import Outcome, classify_estimate, compute_coverage, run_em_from_truth
from benchmarks.cases import Arrays, Case
from benchmarks.peers.rscript import get_r_versions, run_r
from benchmarks.reference.fits import get_parameters

LOOSE_TOLERANCE_NATS = 1.0  # the peers stop early at their default tolerances
SUCCESSES = (Outcome.SAME, Outcome.HIGHER)


@dataclass
class ProblemResult:
    seed: int
    model: str
    outcomes: dict[str, tuple[Outcome, Outcome]] = field(default_factory=dict)  # by method: strict, then loose
    coverages: tuple[float, float] | None = None  # default, then from the truth; None unless the latter has intervals


def evaluate_problem(seed: int, max_row_count: int = MAX_ROW_COUNT, with_peers: bool = True) -> ProblemResult:
    """The result has no outcomes if EM from the truth itself collapses or ends on a spurious maximum."""
    case = sample_problem(seed, max_row_count)
    result = ProblemResult(seed, case.model)
    if (reference := run_em_from_truth(case)) is None:
        return result
    data, keywords = case.to_compare_arguments()
    fits = [
        workbench.compare(case.model, data, methods="em", init=init, **keywords)["fits"]["em"]
        for init in (None, reference)
    ]
    estimates = {"workbench": get_parameters(fits[0]) if fits[0]["status"] == "converged" else None}
    if with_peers and case.model in ("heights", "gaussian"):
        estimates |= {name: fit_peer(case) for name, fit_peer in _list_peers().items()}
    for name, estimate in estimates.items():
        loose_outcome = classify_estimate(case, estimate, reference, LOOSE_TOLERANCE_NATS)
        result.outcomes[name] = classify_estimate(case, estimate, reference), loose_outcome
    if fits[1]["interval"]:
        result.coverages = _compute_fit_coverage(case, fits[0]), _compute_fit_coverage(case, fits[1])
    return result


def _compute_fit_coverage(case: Case, fit: dict[str, Any]) -> float:
    """A fit without intervals covers nothing."""
    return compute_coverage(case, get_parameters(fit), get_parameters(fit, "interval")) if fit["interval"] else 0.0


def _list_peers() -> dict[str, Callable[[Case], Arrays | None]]:
    peers = {
        "mclust": (_fit_mclust, "mclust" in get_r_versions()),
        "scikit-learn": (_fit_scikit_learn, find_spec("sklearn")),
    }
    return {name: fit_peer for name, (fit_peer, is_installed) in peers.items() if is_installed}


def _fit_mclust(case: Case) -> Arrays | None:
    return run_r(["defaults"], {"x": case.columns["x"], "component_count": case.component_count}) or None


def _fit_scikit_learn(case: Case) -> Arrays:
    from sklearn.mixture import GaussianMixture

    with warnings.catch_warnings(action="ignore"):
        mixture = GaussianMixture(case.component_count, random_state=0).fit(
            case.columns["x"].reshape(len(case.counts), -1)
        )
    values = (mixture.weights_, mixture.means_, mixture.covariances_)
    return {name: value.reshape(truth.shape) for (name, truth), value in zip(case.start.items(), values, strict=True)}


def format_row(label: str, method: str, results: Sequence[ProblemResult]) -> str:
    outcomes = [result.outcomes[method] for result in results if method in result.outcomes]
    rates = np.isin(outcomes, SUCCESSES).mean(0)
    counts = Counter(strict for strict, _ in outcomes)
    coverages = np.mean([result.coverages for result in results if result.coverages], axis=0)
    cells = [label, method, len(outcomes), *(f"{rate:.1%}" for rate in rates)]
    cells += [counts[outcome] for outcome in (Outcome.LOWER, Outcome.SPURIOUS, Outcome.FAILED)]
    cells.append(f"{coverages[0]:.1%} ({coverages[1]:.1%})" if method == "workbench" else "")
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.optima", description=__doc__)
    parser.add_argument("--problems", type=int, default=520, help="the number of seeds, from 0")
    parser.add_argument("--workers", type=int, help="default: one for each core")
    arguments, results = parser.parse_args(), []
    with ProcessPoolExecutor(arguments.workers) as pool:
        for result in pool.map(evaluate_problem, range(arguments.problems)):
            results.append(result)
            print(json.dumps(asdict(result)), file=sys.stderr)
    print("| family | method | problems | reached | within 1 nat | lower | spurious | failed | coverage (from truth) |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    print(format_row("all", "workbench", results))
    for model in FAMILY_PROBABILITIES:
        model_results = [result for result in results if result.model == model]
        for method in dict.fromkeys(name for result in model_results for name in result.outcomes):
            print(format_row(f"`{model}`", method, model_results))


if __name__ == "__main__":
    main()
