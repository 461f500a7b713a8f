"""`workbench.demo`: three textbook examples and Galton's heights. Every number on its page is computed by the runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from workbench.api.compare import compare
from workbench.api.result_classes import Comparison, Results
from workbench.api.steps import steps
from workbench.catalog.methods import DEFAULT_METHODS
from workbench.evaluation.provenance import get_library_versions
from workbench.reporting.output import write_run
from workbench.reporting.pages.comparison_headline import summarize_agreement
from workbench.results.demo import DemoExample, DemoRecord, RidgePlot, RunLink
from workbench.results.plot_data import PlotData
from workbench.results.record import FORMAT_VERSION
from workbench.results.storage import OutputDirectory
from workbench.utils.progress import ProgressCallback, track_stage
from workbench.utils.serialization import from_json_value, to_json_value

RIDGE_STARTS = ((0.5, 0.5, 0.5), (0.4, 0.6, 0.7))  # (π, p, q)
RIDGE_DRAW_COUNT = 700
STOCK_METHODS = ("pyro-map", "pyro-svi")
# Until convergence, Pyro's NUTS would take several times as long as the rest of the demo.
SHORT_NUTS_LABEL, SHORT_NUTS_DRAW_COUNT = "pyro-nuts, short run", 100

Iterations = list[dict[str, Any]]  # `steps(...)["steps"]`


def demo(
    *, out: str | Path | OutputDirectory | None = None, seed: int = 0, progress: ProgressCallback | None = None
) -> Results:
    """Run the examples and save them in `out` or in a new directory under reports/.

    That directory, the result's `folder`, has `index.html` and a subdirectory for each run.
    """

    def run_examples(staging_directory: Path) -> dict[str, Any]:
        examples = []
        for title, run_example in EXAMPLES.items():
            with track_stage(title, progress):
                examples.append(run_example(_ExampleRunner(title, staging_directory, seed)))
        return to_json_value(DemoRecord(FORMAT_VERSION, "demo", seed, examples, get_library_versions()))

    output_directory = OutputDirectory.from_option(out, "demo")
    result = Results(write_run(output_directory, run_examples))
    result.folder = output_directory.path
    return result


@dataclass
class _ExampleRunner:
    """Saves each run of one example in a subdirectory `name` of `directory`, and collects the links to them."""

    title: str
    directory: Path
    seed: int
    run_links: list[RunLink] = field(default_factory=list)

    def run_compare(self, name: str, model: str, file_name: str, **options: Any) -> Comparison:
        self.run_links.insert(0, RunLink("Compare the methods", name))
        return compare(model, _find_example_file(file_name), seed=self.seed, out=self.directory / name, **options)

    def run_short_nuts(self, model: str, file_name: str, **options: Any) -> dict[str, Any]:
        """Return the fit of `pyro-nuts`, which has too few draws to converge and so gets no report."""
        options |= {"methods": "pyro-nuts", "chains": 2, "draws": SHORT_NUTS_DRAW_COUNT}
        return compare(model, _find_example_file(file_name), seed=self.seed, **options)["fits"]["pyro-nuts"]

    def run_steps(
        self, name: str, model: str, file_name: str, link_text: str = "EM step by step", **options: Any
    ) -> Iterations:
        self.run_links.append(RunLink(link_text, name))
        return steps(model, _find_example_file(file_name), seed=self.seed, out=self.directory / name, **options)[
            "steps"
        ]

    def build_example(self, comparison: Comparison, **fields: Any) -> DemoExample:
        severity, verdict = summarize_agreement(comparison.record) or ("note", "No two methods can be compared.")
        return DemoExample(title=self.title, severity=severity, verdict=verdict, run_links=self.run_links, **fields)


def _run_three_coins(runner: _ExampleRunner) -> DemoExample:
    rows, em_paths = [], []
    for number, (pi, p, q) in enumerate(RIDGE_STARTS, 1):
        label, init = f"EM from ({pi}, {p}, {q})", {"weights": [pi, 1 - pi], "probs": [p, q]}
        iterations = runner.run_steps(f"three-coins-steps-{number}", "three-coins", "three-coins.txt", label, init=init)
        start, end = (_get_coin_parameters(iterations[index]["estimate"]) for index in (0, -1))
        rows.append([label, *end, _compute_heads_probability(*end), iterations[-1]["log_likelihood"]])
        em_paths.append([start, end])
    heads_probability = _compute_heads_probability(*em_paths[0][-1])
    comparison = runner.run_compare("three-coins", "three-coins", "three-coins.txt")
    sorted_draws = {name: values.reshape(-1, 2).T for name, values in comparison.draws("mcmc").items()}
    # The saved draws have one labeling of coins B and C, and the ridge passes through both labelings.
    swapped_draws = {name: values[::-1] for name, values in sorted_draws.items()}
    draws = np.hstack([_get_coin_parameters(sorted_draws), _get_coin_parameters(swapped_draws)])
    plotted_draws = draws[:, np.random.default_rng(0).permutation(draws.shape[1])[:RIDGE_DRAW_COUNT]]
    return runner.build_example(
        comparison,
        paragraphs=[
            "Coin A lands heads with chance π and picks coin B or coin C, which land heads with chances p and q. "
            "Only the second toss is seen: 1, 1, 0, 1, 0, 0, 1, 0, 1, 1.",
            "EM gives two answers from two starts, at the same likelihood. One toss can show only the chance of "
            f"heads, πp + (1 − π)q, so every (π, p, q) that makes it {heads_probability:.1f} is a maximum. That is a "
            "ridge, and EM stops wherever it first meets it. MCMC spreads along it: the posterior standard deviations "
            f"of π, p and q are {draws[0].std():.2f}, {draws[1].std():.2f} and {draws[2].std():.2f}, and that of the "
            f"chance of heads is {_compute_heads_probability(*draws).std():.2f}.",
        ],
        header=["", "π", "p", "q", "πp + (1 − π)q", "log likelihood"],
        rows=rows,
        ridge_plot=RidgePlot(heads_probability, np.array(em_paths), plotted_draws.round(3)),
    )


def _run_two_coins(runner: _ExampleRunner) -> DemoExample:
    options: dict[str, Any] = {"column": "tosses", "init": {"probs": [0.2, 0.7]}}
    iterations = runner.run_steps("two-coins-steps", "two-coins", "two-coins.csv", max_iter=10, **options)
    comparison = runner.run_compare("two-coins", "two-coins", "two-coins.csv", labels="coin", **options)
    estimate = ", ".join(f"{value:.2f}" for value in comparison["fits"]["em"]["estimate"]["probs"])
    paragraphs = [
        "Five rounds of five tosses, each round with one of two coins: HHTHT, TTHHT, HTTTT, HTTHH and THHTT. "
        "The coins were A, B, A, B and A, but the fits are not told so.",
        "The first step moves from (0.2, 0.7) towards the labelled estimate, but EM does not end there. It ends at "
        f"({estimate}): the rounds vary less than one coin's would, so nothing in them calls for two.",
    ]
    return runner.build_example(comparison, paragraphs=paragraphs, **_tabulate_coins(comparison, iterations, [1]))


def _run_ten_tosses(runner: _ExampleRunner) -> DemoExample:
    init = {"probs": [0.6, 0.5]}
    iterations = runner.run_steps("ten-tosses-steps", "two-coins", "ten-tosses.csv", init=init, max_iter=10)
    methods = [*DEFAULT_METHODS, *STOCK_METHODS]
    comparison = runner.run_compare(
        "ten-tosses", "two-coins", "ten-tosses.csv", labels="coin", init=init, methods=methods
    )
    fits = {name: comparison["fits"][name] for name in ("map", "pyro-map", "svi", "pyro-svi", "mcmc")}
    fits[SHORT_NUTS_LABEL] = runner.run_short_nuts("two-coins", "ten-tosses.csv", init=init)
    paragraphs = [
        "The example of Do and Batzoglou (2008): five rounds of ten tosses with 5, 9, 8, 4 and 7 heads, from "
        "(0.6, 0.5). Here the rounds do differ, and EM comes close to the estimate made from the true coins.",
        "The last rows use the prior, and set stock Pyro beside the workbench's own methods. The short run of "
        f"pyro-nuts has {SHORT_NUTS_DRAW_COUNT} draws, too few to converge. With --methods all, it runs in full.",
    ]
    table = _tabulate_coins(comparison, iterations, [1, len(iterations) - 1])
    table["rows"] += [[label, *fit["estimate"]["probs"], fit["log_likelihood"]] for label, fit in fits.items()]
    return runner.build_example(comparison, paragraphs=paragraphs, **table)


def _run_heights(runner: _ExampleRunner) -> DemoExample:
    # The start is far from the optimum, so that the iterations differ visibly.
    init = {"weights": [0.5, 0.5], "means": [60, 72], "variances": [25, 25]}
    runner.run_steps("galton-steps", "heights", "galton.csv", column="height", init=init, max_iter=25)
    comparison = runner.run_compare(
        "galton", "heights", "galton.csv", labels="sex", methods=[*DEFAULT_METHODS, *STOCK_METHODS]
    )
    labeled_fit = comparison["labelled"]
    fits = {name: comparison["fits"][name] for name in ("em", "map", "pyro-map", "svi", "pyro-svi", "mcmc")}
    fits |= {SHORT_NUTS_LABEL: runner.run_short_nuts("heights", "galton.csv", labels="sex"), "labelled": labeled_fit}
    shorter, taller = labeled_fit["labels"]
    return runner.build_example(
        comparison,
        paragraphs=[
            f"The heights in inches of {comparison['data']['rows']} adults, collected by Galton (1886) and transcribed "
            "by Hanley (2004). Their sex is hidden from the fits, and then used to score them.",
            f"From height alone EM names the sex of {fits['em']['accuracy']:.1%}. The two distributions overlap so "
            f"much that the estimate made from the labels manages only {labeled_fit['accuracy']:.1%}.",
        ],
        header=["", f"share {shorter}", f"mean {shorter}", f"mean {taller}", "accuracy", "log likelihood"],
        rows=[
            [name, fit["estimate"]["weights"][0], *fit["estimate"]["means"], fit["accuracy"], fit["log_likelihood"]]
            for name, fit in fits.items()
        ],
        decimals=2,
        mixture_plot=from_json_value(comparison["views"], PlotData).mixture,
    )


EXAMPLES: dict[str, Callable[[_ExampleRunner], DemoExample]] = {
    "Three coins": _run_three_coins,
    "Two coins": _run_two_coins,
    "Ten tosses a round": _run_ten_tosses,
    "Galton's heights": _run_heights,
}


def _tabulate_coins(comparison: Comparison, iterations: Iterations, iteration_indices: list[int]) -> dict[str, Any]:
    """Return `header` and `rows` for the start, `iteration_indices`, the converged fit and the labeled fit."""
    fits = {"start": iterations[0], **{f"EM, step {index}": iterations[index] for index in iteration_indices}}
    fits["EM, converged"], labeled_fit = comparison["fits"]["em"], comparison["labelled"]
    rows = [[label, *fit["estimate"]["probs"], fit["log_likelihood"]] for label, fit in fits.items()]
    coins = sorted(zip(labeled_fit["labels"], labeled_fit["estimate"]["probs"], strict=True))
    rows.append(["labelled", *(probability for _, probability in coins), labeled_fit["log_likelihood"]])
    return {"header": ["", "coin A", "coin B", "log likelihood"], "rows": rows}


def _get_coin_parameters(parameters: Mapping[str, Any]) -> list[Any]:
    """Return [π, p, q]."""
    return [parameters["weights"][0], *parameters["probs"]]


def _compute_heads_probability(pi: Any, p: Any, q: Any) -> Any:
    return pi * p + (1 - pi) * q


def _find_example_file(name: str) -> Path:
    """Return the path relative to the working directory if possible, since reports print it in their command."""
    path = Path(str(files("workbench") / "examples" / name))
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
