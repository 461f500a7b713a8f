"""The columns, kinds and component count that are inferred from a program's signature and from its sites."""

import functools

import cloudpickle
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import config_enumerate
from scipy import stats

from workbench.errors import InputError, ModelError
from workbench.inference.problem import prepare_problem
from workbench.modeling.loader import load_model

VALUES = np.array([-1.5, -0.2, 0.4, 2.0, 3.5])
PARAMETERS = {"weights": np.array([0.3, 0.7]), "locs": np.array([-1.0, 2.0])}


def observe(create_distribution, value, component_count=2):
    """Sample a mixture whose rows have the distribution that `create_distribution` makes from their location."""
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(component_count)))
    with pyro.plate("components", component_count):
        locs = pyro.sample("locs", dist.Normal(0.0, 3.0))
    with pyro.plate("rows", len(value)):
        distribution = create_distribution(locs[pyro.sample("z", dist.Categorical(weights))])
        if isinstance(distribution, torch.Tensor):
            pyro.factor("obs", distribution)
        else:
            pyro.sample("obs", distribution, obs=value)


def unit_normal(loc):
    return dist.Normal(loc, 1.0)


def tutorial(data):
    observe(unit_normal, data)


def decorate_without_wraps(function):
    return lambda *arguments: function(*arguments)


class Mixture(pyro.nn.PyroModule):
    def forward(self, data):
        observe(unit_normal, data)


class CallableMixture:
    def __call__(self, data):
        observe(unit_normal, data)


def execute_source(source):
    namespace = {"observe": observe, "unit_normal": unit_normal, "COLUMNS": ["unrelated"], "m_step": None}
    exec(source, namespace)
    return namespace["model"]


EQUIVALENT_PROGRAMS = {
    "tensor": tutorial,
    "dict": lambda data: observe(unit_normal, data["height"]),
    "dict with another name": lambda columns: observe(unit_normal, columns["height"]),
    "optional data": lambda data=None: observe(unit_normal, data),
    "optional column": lambda y=None, batch_size=None: observe(unit_normal, y),
    "positional only": lambda x, /, *, scale=1.0: observe(lambda loc: dist.Normal(loc, scale), x),
    "config_enumerate": config_enumerate(tutorial),
    "handler as decorator": poutine.scale(scale=1.0)(tutorial),
    "nested handlers": poutine.block(config_enumerate(tutorial), hide=["absent"]),
    "decorator without wraps": decorate_without_wraps(tutorial),
    "partial by position": functools.partial(observe, unit_normal),
    "partial by keyword": functools.partial(lambda x, K: observe(unit_normal, x, K), K=2),
    "partial of handler": functools.partial(poutine.scale(scale=1.0)(observe), unit_normal),
    "partial of decorator": functools.partial(decorate_without_wraps(observe), unit_normal),
    "module": Mixture(),
    "callable object": CallableMixture(),
    "method": CallableMixture().__call__,
    "no source file": execute_source("def model(x): observe(unit_normal, x)"),
    "column vector": lambda x: observe(unit_normal, x[:, 0]),
}


@pytest.mark.parametrize("program", EQUIVALENT_PROGRAMS.values(), ids=EQUIVALENT_PROGRAMS)
def test_each_signature_gives_the_same_likelihood(program):
    problem = prepare_problem(program, VALUES)
    expected = np.log(stats.norm.pdf(VALUES[:, None], PARAMETERS["locs"]) @ PARAMETERS["weights"]).sum()
    assert problem.program.compute_log_likelihood(PARAMETERS, problem.rows) == pytest.approx(expected)


def observe_vector(x, width):
    observe(lambda loc: dist.MultivariateNormal(loc[..., None] + torch.zeros(width), torch.eye(width)), x)


KIND_CASES = [
    (lambda x: observe(lambda loc: dist.Gamma(loc.exp(), 1.0), x), {"x": "number"}),
    (lambda x: observe(lambda loc: dist.Poisson(loc.exp()), x), {"x": "count"}),
    (lambda x: observe(lambda loc: dist.NegativeBinomial(3, logits=loc), x), {"x": "count"}),
    (lambda x: observe(lambda loc: dist.Binomial(10, logits=loc), x), {"x": "count"}),
    (lambda x: observe(lambda loc: dist.Categorical(logits=loc[..., None] * torch.arange(4)), x), {"x": "count"}),
    (lambda x: observe(lambda loc: dist.Bernoulli(logits=loc), x), {"x": "toss"}),
    (lambda x: observe(lambda loc: dist.Bernoulli(logits=loc), x - 1), {"x": "count"}),
    (lambda x: observe(lambda loc: dist.ZeroInflatedPoisson(loc.exp(), gate=torch.tensor(0.2)), x), {"x": "count"}),
    (lambda n, k: observe(lambda loc: dist.Binomial(n, logits=loc), k), {"k": "successes", "n": "trials"}),
    (lambda n, k: observe(lambda loc: dist.BetaBinomial(loc.exp(), 1.0, n), k), {"k": "successes", "n": "trials"}),
    (lambda x, y: observe(lambda loc: unit_normal(loc * x), y), {"y": "number", "x": "predictors"}),
    (lambda x, y=None: observe(lambda loc: unit_normal(loc * x), y), {"y": "number", "x": "predictors"}),
    (lambda t, y: observe(lambda loc: dist.Poisson(loc.exp() * t), y), {"y": "count", "t": "predictors"}),
    (lambda x: observe_vector(x, 4), {"x": "numbers"}),
    (lambda x: observe_vector(x, x.shape[-1]), {"x": "numbers"}),
    (lambda x: observe(lambda loc: dist.Poisson(loc.exp()).log_prob(x), x), {"x": "count"}),
    (lambda x, y: observe(lambda loc: unit_normal(loc * x).log_prob(y), y), {"y": "number", "x": "predictors"}),
]


@pytest.mark.parametrize(("program", "expected_kinds"), KIND_CASES)
def test_kind_follows_from_use(program, expected_kinds):
    model = load_model(program)
    assert (model.columns, model.interface.notes) == (expected_kinds, ())


@pytest.mark.parametrize(
    ("program", "expected_note"),
    [
        (lambda x: observe(lambda loc: -((x - loc) ** 2) / 2, x), "Only a formula in pyro.factor uses 'x'"),
        (lambda x: observe(unit_normal, x.log()), "observes a function of 'x'"),
    ],
)
def test_assumption_is_reported(program, expected_note):
    assert expected_note in prepare_problem(program, VALUES + 2).dataset.notes[-1]


def test_index_and_scalar_predictors_reach_program_in_their_own_types():
    def program(y, group):
        observe(lambda loc: unit_normal(loc + torch.tensor([0.0, 10.0])[group]), y)

    group = np.array([0, 1, 1, 0, 1])
    problem = prepare_problem(program, {"y": VALUES + 10 * group, "group": group})
    expected = np.log(stats.norm.pdf(VALUES[:, None], PARAMETERS["locs"]) @ PARAMETERS["weights"]).sum()
    assert problem.program.compute_log_likelihood(PARAMETERS, problem.rows) == pytest.approx(expected)


def sum_weighted_predictors(x, y):
    slopes = pyro.sample("slopes", dist.Normal(torch.zeros(x.shape[-1]), 1.0).to_event(1))
    observe(lambda loc: unit_normal(loc + x @ slopes), y)


@pytest.mark.parametrize(
    "program", [sum_weighted_predictors, lambda x, y: observe(lambda loc: unit_normal(loc + x.sum(-1)), y)]
)
def test_reduction_over_last_axis_means_a_matrix_of_any_width(program):
    model = load_model(program)
    assert (model.columns["x"], model.column_formats, model.interface.widths) == ("predictors", {}, {})


def test_dict_program_that_needs_a_setting_keeps_its_dict():
    def program(data, scale=None):
        distribution = functools.partial(dist.Normal, scale=1.0 * scale)
        observe(distribution, data["x"])

    assert prepare_problem(program, VALUES, scale=2.0).dataset.kinds == {"x": "number"}


def test_optional_value_of_latent_is_not_a_column():
    def program(x, z=None):
        locs = pyro.sample("locs", dist.Normal(torch.zeros(2), 3.0).to_event(1))
        with pyro.plate("rows", len(x)):
            pyro.sample("x", unit_normal(locs[pyro.sample("z", dist.Categorical(torch.ones(2)), obs=z)]), obs=x)

    assert load_model(program).columns == {"x": "number"}


def test_setting_may_change_the_width():
    assert (
        prepare_problem(lambda x, D=2: observe_vector(x, D), np.outer(VALUES, [1, 2, 4]), D=3).program.column_count == 3
    )


def test_column_that_would_broadcast_against_fixed_width_is_rejected():
    with pytest.raises(InputError, match=r"takes 3 column.* gives 1"):
        prepare_problem(lambda x: observe_vector(x, 3), VALUES)


@pytest.mark.parametrize(
    ("program", "keywords", "expected_count"),
    [
        (lambda x: observe(unit_normal, x, 3), {}, 3),
        (lambda x, K=3: observe(unit_normal, x, K), {}, 3),
        (lambda x, K=3: observe(unit_normal, x, K), {"components": 4}, 4),
        (lambda x, K=3: observe(unit_normal, x, K), {"K": 4}, 4),
        (lambda x, n_clusters: observe(unit_normal, x, n_clusters), {"components": 4}, 4),
        (lambda x, components=3: observe(unit_normal, x, components), {}, 3),
        (lambda x, extra=1: observe(unit_normal, x, 2 + extra), {"extra": 2}, 4),
    ],
)
def test_component_count_comes_from_program_or_option(program, keywords, expected_count):
    assert prepare_problem(program, VALUES, **keywords).layout.sites["locs"].shape == (expected_count,)


@pytest.mark.parametrize(
    ("program", "keywords", "expected_message"),
    [
        (tutorial, {"components": 3}, "always has 2 component"),
        (lambda x, K=3: observe(unit_normal, x, K), {"components": 2, "K": 4}, "the setting K is 4"),
    ],
)
def test_conflicting_component_count_is_rejected(program, keywords, expected_message):
    with pytest.raises(InputError, match=expected_message):
        prepare_problem(program, VALUES, **keywords)


def test_error_in_tensor_program_is_its_own_and_not_that_of_a_dict():
    with pytest.raises(ModelError, match="raised ZeroDivisionError"):
        prepare_problem(lambda data: observe(lambda loc: unit_normal(data.abs() + 1 / 0), data), VALUES)


def test_probing_restores_global_state():
    initializer, rng_state = torch.distributions.Distribution.__init__, torch.get_rng_state()
    load_model(lambda x: observe(lambda loc: unit_normal(loc + pyro.param("shift", torch.randn(()))), x))
    assert torch.distributions.Distribution.__init__ is initializer
    assert "shift" not in pyro.get_param_store()
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_model_of_callable_survives_pickling():
    model = cloudpickle.loads(cloudpickle.dumps(load_model(lambda x, K=3: observe(unit_normal, x, K))))
    assert prepare_problem(model, VALUES).component_count == 3
