"""Membership, scores and simulation against SciPy and closed forms, and the `predict` command."""

import csv
import io
import json
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import workbench
from workbench import predict
from workbench.cli import main
from workbench.prediction.simulation import format_simulation_csv

FIXTURES = Path(__file__).parents[1] / "fixtures"
FAITHFUL = Path(str(files("workbench"))) / "examples/faithful.csv"


def fit_model(model, data, method="em", **options):
    return workbench.compare(model, data, methods=method, **options).fit()


def compute_joint_density(fit, x):
    estimate = fit.estimate
    return estimate["weights"] * stats.norm.pdf(np.asarray(x)[:, None], estimate["means"], estimate["sds"])


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "run"
    workbench.compare("heights", FAITHFUL, column="waiting", methods="em,svi", out=directory)
    return directory


@pytest.fixture(scope="module")
def waiting_fit(run_directory):
    return workbench.load(run_directory).fit("em")


def test_membership_preserves_input_order(waiting_fit):
    expected = compute_joint_density(waiting_fit, pd.read_csv(FAITHFUL)["waiting"])
    assert waiting_fit.membership() == pytest.approx(expected / expected.sum(1, keepdims=True))
    assert waiting_fit.score() == pytest.approx(np.log(expected.sum(1)).sum())


def test_prediction_accepts_single_and_extreme_rows(waiting_fit):
    assert waiting_fit.score([70.0]) == pytest.approx(np.log(compute_joint_density(waiting_fit, [70.0]).sum()))
    assert waiting_fit.membership([-1e6, 1e6]).sum(1) == pytest.approx([1, 1])


def test_dropped_rows_keep_their_index(waiting_fit, tmp_path):
    (tmp_path / "new.csv").write_text("id,waiting\n1,80\n2,\n3,50\n4,NA\n")
    prediction = waiting_fit.predict(tmp_path / "new.csv")
    prediction.to_csv(tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    cells = [(row["line"], row["component"], row["note"]) for row in rows]
    assert cells == [("2", "1", ""), ("3", "", "dropped"), ("4", "0", ""), ("5", "", "dropped")]
    assert prediction.log_likelihood == pytest.approx(np.log(compute_joint_density(waiting_fit, [80, 50]).sum(1)).sum())
    assert prediction.to_frame()["component"].isna().tolist() == [False, True, False, True]
    assert np.isnan(waiting_fit.membership([np.nan, 60.0])).tolist() == [[True, True], [False, False]]


def test_polars_and_python_csv_writers_agree(waiting_fit):
    def write_and_read_table(repeat_count):
        rows = {"waiting": [50.0, np.nan, 80.0] * repeat_count, "n": [2, 1, 0] * repeat_count}
        return pd.read_csv(
            io.BytesIO(waiting_fit.predict(rows, count="n").format_csv()), dtype={"count": str, "component": str}
        )

    pd.testing.assert_frame_equal(write_and_read_table(1), write_and_read_table(4000).head(3))


def test_score_is_weighted_by_counts(waiting_fit):
    table = {"waiting": [50.0, 80.0, 65.0], "days": [3, 0, 2]}
    assert waiting_fit.score(table, count="days") == pytest.approx(waiting_fit.score([50.0] * 3 + [65.0] * 2))
    assert waiting_fit.membership(table, count="days").shape == (3, 2)


def test_columns_are_matched_by_name_or_position():
    fit, frame = fit_model("gaussian", FAITHFUL), pd.read_csv(FAITHFUL).head(5)
    components = zip(*(fit.estimate[name] for name in ("weights", "means", "covariances")), strict=True)
    density = sum(weight * stats.multivariate_normal.pdf(frame, mean, cov) for weight, mean, cov in components)
    expected = np.log(density).sum()
    assert fit.score(frame[["waiting", "eruptions"]].assign(other=1.5)) == pytest.approx(expected)
    assert fit.score(frame.to_numpy()) == pytest.approx(expected)
    renamed = frame.set_axis(["a", "b"], axis=1)
    assert fit.score(renamed, column=["a", "b"]) == pytest.approx(expected)
    for invalid_data in (renamed, frame[["waiting"]], np.ones((4, 3))):
        with pytest.raises(workbench.InputError):
            fit.score(invalid_data)


def test_responses_use_fitted_levels_and_missing_items_are_marginalized():
    fit = fit_model("latent-class", FIXTURES / "titanic.csv", count="Freq")
    responses = {"Class": ["Crew"], "Sex": ["Male"], "Age": ["Adult"]}
    probs = fit.estimate["probs"]
    expected = fit.estimate["weights"] * probs[:, 0, 3] * probs[:, 1, 1] * probs[:, 2, 0]
    assert fit.membership(responses | {"Survived": [None]})[0] == pytest.approx(expected / expected.sum())
    with pytest.raises(workbench.InputError, match="Maybe"):
        fit.score(responses | {"Survived": ["Maybe"]})
    rows = fit.simulate(20_000)
    assert (rows["Class"] == "Crew").mean() == pytest.approx(885 / 2201, abs=0.012)


def test_zero_probability_row_is_marked_impossible():
    fit = fit_model("poisson", [0, 0, 0], components=1)
    prediction = fit.predict([0, 2])
    assert prediction.log_likelihood == -np.inf
    assert prediction.format_csv().decode().splitlines()[2].endswith("impossible")
    assert json.loads(json.dumps(prediction.to_dict(), allow_nan=False))["components"] == [0, None]
    assert "no probability to 1 row" in repr(prediction)


def test_posterior_fit_uses_predictive_distribution():
    fit = fit_model("poisson", [3, 5], "mcmc", components=1, prior={"shape": 2, "rate": 1})
    exact = stats.nbinom(10, 3 / 4)
    assert fit.predict([0, 3, 7]).log_likelihoods == pytest.approx(exact.logpmf([0, 3, 7]), abs=0.1)
    assert fit.simulate(20_000).iloc[:, 0].var() == pytest.approx(exact.var(), rel=0.08)  # a point fit gives 3/4 of it


def test_loaded_fit_averages_membership_over_saved_draws(run_directory):
    result, x = workbench.load(run_directory), np.array([60.0, 67.0, 72.0])
    weights, means, sds = (result.draws("svi")[name].reshape(-1, 1, 2) for name in ("weights", "means", "sds"))
    expected = (weights * stats.norm.pdf(x[:, None], means, sds)).mean(0)
    assert result.fit("svi").membership(x) == pytest.approx(expected / expected.sum(1, keepdims=True), abs=0.01)


def test_simulated_rows_match_component_distributions(waiting_fit):
    rows, estimate = waiting_fit.simulate(5000, seed=1), waiting_fit.estimate
    assert rows.equals(waiting_fit.simulate(5000, seed=1))
    assert not rows.equals(waiting_fit.simulate(5000, seed=2))
    assert rows["component"].mean() == pytest.approx(estimate["weights"][1], abs=0.025)
    standardized = (rows["waiting"] - estimate["means"][rows["component"]]) / estimate["sds"][rows["component"]]
    assert stats.kstest(standardized, "norm").pvalue > 0.001


def test_simulation_takes_predictors_from_data():
    fit = fit_model("regression", FIXTURES / "ethanol.csv", column="Equivalence", predictor="NO")
    grid = np.linspace(0, 10, 2000)
    rows = fit.simulate(data={"NO": grid})
    coefficients, sds = (fit.estimate[name][rows["component"]] for name in ("coefficients", "sds"))
    assert (rows["NO"] == grid).all()
    residuals = rows["Equivalence"] - coefficients[:, 0] - coefficients[:, 1] * grid
    assert stats.kstest(residuals / sds, "norm").pvalue > 0.001


def test_simulation_csv_escapes_formulas():
    table = pd.DataFrame({"=a": ["=1+1", "-1", "yes"], "b": [-1.5, 0, 1]})
    assert format_simulation_csv(table).decode().split() == ["'=a,b", "'=1+1,-1.5", "-1,0.0", "yes,1.0"]


def test_saved_run_rejects_changed_data_and_unverified_model_file(tmp_path):
    model, data, marker = tmp_path / "mine.py", tmp_path / "counts.csv", tmp_path / "ran"
    shutil.copy(Path(str(files("workbench.builtin_models"))) / "poisson.py", model)
    data.write_text("x\n" + "1\n2\n9\n12\n" * 5)
    expected = workbench.compare(model, data, methods="em", out=tmp_path / "run")["fits"]["em"]["log_likelihood"]
    assert predict(tmp_path / "run", model=model).log_likelihood == pytest.approx(expected)

    data.write_text("x\n1\n2\n")
    with pytest.raises(workbench.InputError, match="does not hold the rows"):
        predict(tmp_path / "run", model=model)
    model.write_text(f"open({str(marker)!r}, 'w').close()")
    with pytest.raises(workbench.InputError, match="--model"):
        predict(tmp_path / "run", [3])
    with pytest.raises(workbench.InputError, match="changed"):
        predict(tmp_path / "run", [3], model=model)
    assert not marker.exists()


def test_command_writes_csv_and_never_overwrites(run_directory, waiting_fit, tmp_path, capsys):
    assert main(["predict", str(run_directory)]) == 0
    stdout = capsys.readouterr().out
    probabilities = pd.read_csv(io.StringIO(stdout))[["probability_0", "probability_1"]].to_numpy()
    assert probabilities == pytest.approx(waiting_fit.membership())
    assert main(["predict", str(run_directory), str(FAITHFUL), "--out", str(tmp_path / "out.csv"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log_likelihood"] == pytest.approx(-1034.00175, abs=1e-4)
    assert main(["predict", str(run_directory), "--simulate", "5", "--out", str(tmp_path / "out.csv")]) == 2
    assert (tmp_path / "out.csv").read_text() == stdout
    assert main(["predict", str(run_directory), "--simulate", "5"]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).shape == (5, 2)
    assert main(["predict", str(run_directory), "--bootstrap", "20", "--level", "0.8", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["interval"]["means"][0] == pytest.approx([53.7, 55.5], abs=0.8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "mcmc"], "mcmc is not a fit of this run. Choose one of: em, svi."),
        (["--components", "3"], "fits with 2 components only"),
        (["--level", "0.9"], "give --bootstrap N too"),
        (["--simulate", "0"], "--simulate must be a whole number from 1 to"),
        (["--bootstrap", "3"], "--bootstrap must be a whole number from 20 to"),
    ],
)
def test_command_rejects_invalid_options(run_directory, arguments, message, capsys):
    assert main(["predict", str(run_directory), *arguments]) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert message in output.err
