"""Each family against another package on real data. tests/fixtures/README.md describes the reference values."""

import csv
from importlib.resources import files
from pathlib import Path

import pytest

from workbench.inference.problem import prepare_problem
from workbench.inference.runner import run_method
from workbench.modeling.isolation import isolate_global_state

DATA, EXAMPLES = Path(__file__).parents[1] / "fixtures", Path(str(files("workbench"))) / "examples"
CASES = {
    "galton equal": ("heights", EXAMPLES / "galton.csv", {"equal_variance": True}),
    "waiting equal": ("heights", EXAMPLES / "faithful.csv", {"column": "waiting", "equal_variance": True}),
    "galaxies equal": ("heights", DATA / "galaxies.csv", {"equal_variance": True}),
    "waiting unequal": ("heights", EXAMPLES / "faithful.csv", {"column": "waiting"}),
    "galaxies unequal": ("heights", DATA / "galaxies.csv", {}),
    **{
        f"{path.stem} {shape}": ("gaussian", path, {"covariance": shape})
        for path in (EXAMPLES / "faithful.csv", DATA / "iris.csv")
        for shape in ("full", "diagonal", "tied")
    },
    "notices": ("poisson", EXAMPLES / "death-notices.csv", {"column": "notices", "count": "days"}),
    "articles": ("poisson", DATA / "articles.csv", {"column": "art", "count": "students"}),
    "tones": ("regression", DATA / "tones.csv", {"column": "tuned", "predictor": "stretchratio"}),
    "ethanol": ("regression", DATA / "ethanol.csv", {"column": "Equivalence", "predictor": "NO"}),
    "petals": (
        "regression",
        DATA / "iris.csv",
        {"column": "petal_length", "predictor": ["sepal_length", "sepal_width"]},
    ),
    "titanic": ("latent-class", DATA / "titanic.csv", {"count": "Freq"}),
    "survey": ("latent-class", DATA / "survey.csv", {}),
    "whiskey": ("latent-class", DATA / "whiskey.csv", {"count": "buyers"}),
}
PEERS = [
    row for name in ("r", "stepmix") for row in csv.DictReader((DATA / f"peers-{name}.csv").read_text().split("\n"))
]
# EM finds a higher optimum than the peer here. A latent class likelihood is bounded, so it cannot be a spike, and the
# regression optimum is proper by the rule in peers.R: its smallest component has 30 rows.
HIGHER_OPTIMA = {"whiskey 5": -12863.460241, "petals 3": -120.498074}
# The peer's optimum here has a narrow component. EM lists it as spurious and selects one less than 0.2 nats lower.
PASSED_OVER_CASES = {"ethanol 3", "ethanol 4"}


def fit_case(peer, method):
    model, path, options = CASES[peer["case"]]
    problem = prepare_problem(model, path, components=int(peer["components"]), **options)
    fit = run_method(method, problem)
    assert fit.status == "converged", fit.reason
    with isolate_global_state():
        return problem.program.compute_log_likelihood(fit.parameters, problem.rows), fit.optima


def format_case_id(peer):
    return f"{peer['case']} {peer['components']}"


@pytest.mark.parametrize("peer", PEERS, ids=format_case_id)
def test_default_em_reaches_best_known_optimum(peer):
    """The comparison is two-sided, because a higher likelihood can be an undetected spike."""
    expected = max(float(peer["log_likelihood"]), HIGHER_OPTIMA.get(format_case_id(peer), -float("inf")))
    log_likelihood, optima = fit_case(peer, "em")
    if format_case_id(peer) in PASSED_OVER_CASES:
        assert expected - 0.2 < log_likelihood < expected
        log_likelihood = max(optimum.objective_value for optimum in optima if optimum.objective_value < expected + 0.01)
    assert log_likelihood == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("peer", [peer for peer in PEERS if peer["components"] == "2"], ids=format_case_id)
def test_pyro_program_has_same_maximum_as_peer(peer):
    """With two components the best optimum is unambiguous, so a higher likelihood would be an incorrect density."""
    assert fit_case(peer, "mle")[0] == pytest.approx(float(peer["log_likelihood"]), abs=1e-4)
