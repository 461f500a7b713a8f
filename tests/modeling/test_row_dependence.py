"""A program whose likelihood would change when rows are sorted, merged or dropped is rejected with the cause."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy.special import logsumexp
from scipy.stats import norm
from support.construct_cases import observe_rows, plain, sample_parameters, sample_weights

from workbench import ModelError
from workbench.inference.problem import prepare_problem
from workbench.modeling import program

ROW_COUNT = 200
RNG = np.random.default_rng(0)
VALUES, MATRIX = RNG.normal(size=ROW_COUNT), RNG.normal(size=(ROW_COUNT, 2))
COVARIATE = torch.from_numpy(RNG.normal(size=ROW_COUNT))
LABELS = RNG.integers(-1, 2, ROW_COUNT)
IS_MISSING = np.arange(2 * ROW_COUNT).reshape(ROW_COUNT, 2) % 7 == 0


def change_point(x):
    before, after = (pyro.sample(name, dist.Normal(0.0, 10.0)) for name in ("before", "after"))
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.Normal(torch.where(torch.arange(len(x)) < 100, before, after), 1.0), obs=x)


def masked_by_index(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x)) as index, poutine.mask(mask=index != 150):
        observe_rows(x, *parameters)


def first_rows(x):
    plain(x[:150])


def differenced_rows(x):
    plain(x[1:] - x[:-1])


def indexed_covariate(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x)) as index:
        observe_rows(x - COVARIATE[index], *parameters)


def global_covariate(x):
    plain(x - COVARIATE)


def global_predictor(x):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.Normal(slope * COVARIATE, 1.0), obs=x)


def prior_of_large_row_count(x):
    pyro.sample("extra", dist.Normal(0.0, 1.0 if len(x) < 100 else 2.0))
    plain(x)


def random_jitter(x):
    plain(x + torch.randn(len(x)))


def counted_groups(y, g):
    with pyro.plate("groups", int(g.max()) + 1):
        effects = pyro.sample("effects", dist.Normal(0.0, 3.0))
    plain(y - effects[g])


def observe_cells(data, mask):
    weights = sample_weights()
    means = pyro.sample("means", dist.Normal(0.0, 10.0).expand([2, 2]).to_event(2))
    with pyro.plate("points", len(data), dim=-2):
        z = pyro.sample("z", dist.Categorical(weights))
        with pyro.plate("columns", 2, dim=-1), poutine.mask(mask=mask):
            pyro.sample("obs", dist.Normal(means[z.squeeze(-1)], 1.0), obs=data.nan_to_num())


def masked_nan(data):
    observe_cells(data, ~data.isnan())


def masked_code(data):
    observe_cells(data, data != -999)


def masked_nan_row(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x)), poutine.mask(mask=~x.isnan()):
        observe_rows(x.nan_to_num(), *parameters)


def thresholded_predictor(x, y):
    plain(y - torch.where(x > 0, 1.0, 0.0))


def partly_observed_latent(x, label):
    weights, means, sds = sample_parameters()
    with pyro.plate("points", len(x)):
        z = pyro.sample("z", dist.Categorical(weights), obs=label.clamp(max=1).long(), obs_mask=label < 2)
        pyro.sample("obs", dist.Normal(means[z], sds[z]), obs=x)


def label_factor(x, label):
    weights, means = sample_weights(), pyro.sample("means", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    with pyro.plate("points", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("obs", dist.Normal(means[z], 1.0), obs=x)
        pyro.factor("label", torch.where((label < 0) | (label == z), 0.0, -torch.inf))


@pytest.mark.parametrize("values", [VALUES, np.sort(VALUES), VALUES.round()], ids=["unsorted", "sorted", "tied"])
@pytest.mark.parametrize(
    ("model", "expected_message"),
    [
        (change_point, "'obs' depends on the row index"),
        (masked_by_index, "'obs' depends on the row index"),
        (indexed_covariate, "'obs' depends on the row index"),
        (first_rows, r"shape \(150,\) when the program is given 200 rows"),
        (differenced_rows, "slices or filters the rows"),
        (global_covariate, "a global tensor with a value for each row"),
        (global_predictor, "a global tensor with a value for each row"),
        (prior_of_large_row_count, "'extra' depends on the row count"),
        (random_jitter, "'obs' uses a random number"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_dependence_on_other_rows_names_its_cause(model, expected_message, values):
    with pytest.raises(ModelError, match=expected_message):
        prepare_problem(model, values)


@pytest.mark.parametrize("groups", [LABELS + 1, np.r_[2, LABELS[1:] > 0]], ids=["balanced", "rare maximum"])
def test_plate_sized_by_a_column_is_rejected(groups):
    with pytest.raises(ModelError, match=r"summary of the data.*g\.max\(\)"):
        prepare_problem(counted_groups, {"y": VALUES, "g": groups})


def test_data_above_the_memory_limit_is_thinned(monkeypatch):
    monkeypatch.setattr(program, "MAX_BLOCK_ELEMENTS", 1)
    row_counts = []

    def record_row_count(x):
        row_counts.append(len(x))
        plain(x)

    values = np.linspace(0, 1, 5000)
    prepare_problem(record_row_count, values)
    assert max(row_counts) == 64 * 64
    with pytest.raises(ModelError, match="row index"):
        prepare_problem(change_point, values)


def test_nan_mask_is_rejected_only_if_rows_are_dropped():
    with pytest.raises(ModelError, match=r"masks NaN cells of 'data'.*58 rows.*--missing NA"):
        prepare_problem(masked_nan, np.where(IS_MISSING, np.nan, MATRIX))
    assert prepare_problem(masked_nan, MATRIX).rows.total == ROW_COUNT


def test_dropped_rows_are_accepted_if_the_program_masks_no_single_cell():
    values = np.r_[np.nan, VALUES[1:]]
    assert prepare_problem(masked_nan_row, values).rows.total == ROW_COUNT - 1
    assert prepare_problem(thresholded_predictor, {"x": values, "y": MATRIX[:, 0]}).rows.total == ROW_COUNT - 1


def test_masked_code_keeps_the_observed_cells():
    problem = prepare_problem(masked_code, np.where(IS_MISSING, -999, MATRIX), missing="NA")
    weights, means = np.array([0.3, 0.7]), np.array([[-1.0, 0.5], [1.0, 0.0]])
    log_densities = np.where(IS_MISSING, 0, norm.logpdf(MATRIX, means[:, None])).sum(-1)
    actual = problem.program.compute_log_likelihood({"weights": weights, "means": means}, problem.rows)
    assert actual == pytest.approx(logsumexp(log_densities, 0, weights[:, None]).sum())


def test_partly_observed_latent_names_an_equivalent_factor():
    with pytest.raises(ModelError, match=r"'z' is a partly observed latent.*pyro\.factor"):
        prepare_problem(partly_observed_latent, {"x": VALUES, "label": LABELS + 1})
    problem = prepare_problem(label_factor, {"x": VALUES, "label": LABELS})
    weights, means = np.array([0.3, 0.7]), np.array([-1.0, 1.0])
    is_allowed = (LABELS < 0) | (np.arange(2)[:, None] == LABELS)
    expected = logsumexp(norm.logpdf(VALUES, means[:, None]), 0, weights[:, None] * is_allowed).sum()
    actual = problem.program.compute_log_likelihood({"weights": weights, "means": means}, problem.rows)
    assert actual == pytest.approx(expected)
