"""A model file loads as a script would run, and cannot write to the results' output stream."""

import sys

import pytest

from workbench.catalog.models import get_builtin_models
from workbench.errors import ModelError, OptionError
from workbench.inference.problem import prepare_problem
from workbench.modeling.loader import load_model
from workbench.modeling.model_source import FileReference, parse_file_reference

SOURCE = """
import pyro, pyro.distributions as dist, torch
from sibling_module import LATENT_VALUE_COUNT
print("loading")

def model(data: NameForTypeCheckingOnly, components):
    print("running")
    means = pyro.sample("means", dist.Normal(torch.zeros(components), 5.0).to_event(1))
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(torch.ones(LATENT_VALUE_COUNT)))
        pyro.sample("x", dist.Normal(means[z], 1.0), obs=data["x"])
"""


@pytest.fixture
def model_path(tmp_path):
    (tmp_path / "sibling_module.py").write_text("LATENT_VALUE_COUNT = 3")
    (tmp_path / "mine.py").write_text(SOURCE)
    yield tmp_path / "mine.py"
    sys.modules.pop("sibling_module", None)


def test_model_file_imports_siblings_and_prints_to_stderr(model_path, capsys):
    original_path = list(sys.path)
    assert prepare_problem(model_path, [1.0, 2.0, 5.0], components=3).layout.size == 3
    output = capsys.readouterr()
    assert (output.out, set(output.err.split())) == ("", {"loading", "running"})
    assert sys.path == original_path


def test_oversized_latent_support_is_reported_in_place_of_index_error(model_path):
    with pytest.raises(ModelError, match="'z' takes 3 values, but there are 2 components"):
        prepare_problem(model_path, [1.0, 2.0, 5.0])


def test_literal_annotation_restricts_setting():
    model = load_model("gaussian")
    assert model.resolve_settings({"covariance": "tied"}) == {"covariance": "tied"}
    with pytest.raises(OptionError, match=r"^--covariance is full, diagonal or tied, not 'spherical'\.$"):
        model.resolve_settings({"covariance": "spherical"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"C:\models\mine.py", FileReference(r"C:\models\mine.py")),
        (r"C:\models\mine.py:gmm", FileReference(r"C:\models\mine.py", "gmm")),
        ("a.py:b/mine.py", FileReference("a.py:b/mine.py")),
        ("C:mine", None),
        ("mine.py:", None),
    ],
)
def test_file_reference_may_contain_colons(text, expected):
    assert parse_file_reference(text) == expected


def test_other_function_of_file_gets_prior_and_columns_but_no_em(tmp_path):
    source = get_builtin_models()["poisson"].path.read_text()
    path = tmp_path / "mine.py"
    path.write_text(
        f"{source}\ndef variant(data, prior):\n    model(data, 3, prior)\n"
        "def unrelated(y):\n    with pyro.plate('rows', len(y)):\n"
        "        pyro.sample('y', dist.Normal(pyro.sample('z', dist.Bernoulli(0.5)), 1.0), obs=y)\n"
    )
    models = [load_model(f"{path}{suffix}") for suffix in ("", ":model", ":variant", ":unrelated")]
    assert [model.has_em for model in models] == [True, True, False, False]
    assert ["default_prior" in model.hooks for model in models] == [True, True, True, False]
    assert [model.columns for model in models[2:]] == [models[0].columns, {"y": "number"}]
    assert len({model.checksum for model in models}) == 3


def test_file_without_model_lists_its_functions(tmp_path):
    (tmp_path / "mine.py").write_text("from math import sin\ndef gmm(x): pass\ndef guide(x): pass")
    with pytest.raises(ModelError, match=r"mine.py:FUNCTION. The file defines: gmm, guide\.$"):
        load_model(tmp_path / "mine.py")


def test_failing_script_code_is_located_and_explained(tmp_path):
    (tmp_path / "mine.py").write_text("def model(x): pass\nopen('absent.csv')")
    with pytest.raises(ModelError, match=r"mine.py, line 2: .*FileNotFoundError.*__main__"):
        load_model(tmp_path / "mine.py")


@pytest.mark.parametrize("name", ["coins", "gaussian", "heights", "latent-class", "poisson", "regression"])
def test_copy_of_builtin_file_has_the_same_interface(name):
    builtin, copy = load_model(name), load_model(get_builtin_models()[name].path)
    assert copy.interface.function.roles == builtin.interface.function.roles
    assert (copy.columns, copy.column_formats, copy.interface.widths) == (builtin.columns, {}, {})
