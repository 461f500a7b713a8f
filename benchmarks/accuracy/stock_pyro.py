"""Compare `pyro-map`, `pyro-svi` and `pyro-nuts` with their partners, over families, units, options and seeds."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import workbench
from benchmarks.accuracy.problems import FAMILY_PROBABILITIES, sample_problem
from benchmarks.cases import Case

PARTNERS = {"pyro-map": "map", "pyro-svi": "svi", "pyro-nuts": "mcmc"}
OBJECTIVE_KEYS = {"pyro-map": "log_posterior", "pyro-svi": "elbo"}
MAX_ROW_COUNT = 3000
SETTINGS: dict[str, list[dict[str, Any]]] = {
    "heights": [{"equal_variance": True}],
    "gaussian": [{"covariance": "diagonal"}, {"covariance": "tied"}],
}

type Variant = Callable[[Case, np.random.Generator], tuple[Case, dict[str, Any]]]  # also returns keywords of `compare`


@dataclass
class PairResult:
    seed: int
    model: str
    variant: str
    method: str
    verdict: str  # the pair's, or the status of a method that has no pair
    objective_difference: float | None  # from the partner's
    seconds: float
    summary: str


def _change_units(case: Case, rng: np.random.Generator) -> tuple[Case, dict[str, Any]]:
    """Give each measurement a unit from 1e-8 to 1e8, and an offset of up to a million units."""
    if case.model not in ("heights", "gaussian", "regression"):
        return case, {}
    columns = {
        name: (column + 10 ** rng.uniform(2, 6, column.shape[1:])) * 10 ** rng.uniform(-8, 8, column.shape[1:])
        for name, column in case.columns.items()
    }
    return replace(case, columns=columns), {}


def _multiply_counts(case: Case, rng: np.random.Generator) -> tuple[Case, dict[str, Any]]:
    return replace(case, counts=case.counts * round(10 ** rng.uniform(1, 6))), {}


def _select_settings(case: Case, rng: np.random.Generator) -> tuple[Case, dict[str, Any]]:
    choices = SETTINGS.get(case.model, [{}])
    return case, choices[rng.integers(len(choices))]


VARIANTS: dict[str, Variant] = {
    "default": lambda case, _: (case, {}),
    "units": _change_units,
    "count": _multiply_counts,
    "settings": _select_settings,
    "fix": lambda case, _: (case, {"fix": {"weights": case.start["weights"]}}),
    "prior": lambda case, _: (case, {"prior": {"concentration": 50}}),
    "init": lambda case, _: (case, {"init": case.start}),
}


def evaluate_problem(seed: int, methods: Sequence[str]) -> list[PairResult]:
    """Fit the random problem `seed`. Consecutive seeds cycle through the variants."""
    variant = list(VARIANTS)[seed % len(VARIANTS)]
    case, options = VARIANTS[variant](sample_problem(seed, MAX_ROW_COUNT), np.random.default_rng(seed))
    data, keywords = case.to_compare_arguments()
    results = []
    for method in methods:
        comparison = workbench.compare(
            case.model, data, methods=[PARTNERS[method], method], seed=seed, **keywords, **options
        )
        partner_fit, fit = comparison["fits"].values()
        pair = next(iter(comparison["agreement"]), {"verdict": fit["status"], "summary": fit["reason"]})
        values = [item.get(OBJECTIVE_KEYS.get(method)) for item in (fit, partner_fit)]
        difference = None if None in values else values[0] - values[1]
        results.append(
            PairResult(seed, case.model, variant, method, pair["verdict"], difference, fit["seconds"], pair["summary"])
        )
    return results


def format_row(label: str, results: Sequence[PairResult]) -> str:
    verdicts = Counter(result.verdict for result in results)
    differences = [abs(r.objective_difference) for r in results if r.objective_difference is not None]
    cells = [f"`{results[0].method}`", label, len(results), verdicts.pop("agree", 0)]
    cells.append(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    cells += [f"{median(differences):.1g}" if differences else "", f"{median(r.seconds for r in results):.1f}"]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.stock_pyro", description=__doc__)
    parser.add_argument("--problems", type=int, default=70, help="the number of seeds, from 0")
    parser.add_argument("--methods", nargs="+", choices=PARTNERS, default=list(PARTNERS))
    parser.add_argument("--workers", type=int, help="default: one for each core")
    arguments, results = parser.parse_args(), []
    with ProcessPoolExecutor(arguments.workers) as pool:
        for problem_results in pool.map(
            partial(evaluate_problem, methods=arguments.methods), range(arguments.problems)
        ):
            results += problem_results
            print(*(json.dumps(asdict(result)) for result in problem_results), sep="\n", file=sys.stderr)
    print("| method | problems | count | agree | other verdicts | median gap, nats | median seconds |")
    print("|---|---|--:|--:|---|--:|--:|")
    for method in arguments.methods:
        method_results = [result for result in results if result.method == method]
        print(format_row("all", method_results))
        for label in (*FAMILY_PROBABILITIES, *VARIANTS):
            if group := [result for result in method_results if label in (result.model, result.variant)]:
                print(format_row(label, group))


if __name__ == "__main__":
    main()
