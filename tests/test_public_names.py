"""Every documented name exists, with its documented keywords."""

from inspect import signature
from pkgutil import iter_modules, resolve_name

import pytest

import workbench

DATA_KEYWORDS = "column predictor count trials missing encoding decimal header"
KEYWORDS = {
    "workbench:compare": f"model data {DATA_KEYWORDS} labels methods components fix prior init max_iter starts draws "
    "chains compile seed out progress update objective",
    "workbench:steps": f"model data {DATA_KEYWORDS} method components fix prior init max_iter seed out",
    "workbench:check": f"model data {DATA_KEYWORDS} update objective components fix prior init seed out",
    "workbench:select": f"model data {DATA_KEYWORDS} components criteria folds replicates alpha fix prior starts draws "
    "compile seed out progress",
    "workbench:predict": "run data method components model",
    "workbench:study": "design workers scheduler out",
    "workbench:report": "folder format out",
    "workbench:load": "folder",
    "workbench:demo": "out seed progress",
    "workbench:models": "",
    "workbench:new": "name",
    "workbench:Comparison.draws": "method",
    "workbench:Comparison.to_arviz": "method model",
    "workbench:Comparison.fit": "method model data",
    "workbench:Comparison.to_frame": "",
    "workbench:Comparison.tables": "",
    "workbench:Comparison.figures": "",
    "workbench:Comparison.save": "out",
    "workbench:Selection.fit": "components model data",
    "workbench:Fitted.membership": "data",
    "workbench:Fitted.score": "data",
    "workbench:Fitted.predict": "data",
    "workbench:Fitted.simulate": "rows data seed",
    "workbench:Fitted.bootstrap": "replicates level parametric",
    "workbench.prediction.membership:Prediction.to_frame": "",
    "workbench.prediction.membership:Prediction.to_csv": "path",
    "workbench.prediction.bootstrap:Bootstrap.to_frame": "",
    "workbench:Scenario": "name rows truth trials columns predictors levels prior fix init settings components starts "
    "max_iter draws chains simulate",
    "workbench:Study": "model scenarios methods replicates competitors seed held_out plot name",
    "workbench.testing:assert_em_step": "model update data allow_ascending",
    "workbench.contract:Variant": "description components fix columns",
    "workbench.contract:adapt_to_clusters": "prior values counts components predictors",
    "workbench.contract:moments": "columns counts",
}
OTHER_NAMES = """workbench:InputError workbench:ModelError workbench.errors:InputError workbench.contract:Arrays
    workbench.contract:Tensors workbench.distributions:InverseWishart workbench.distributions:ItemDirichlet
    workbench.distributions:Uncentre workbench.distributions:cholesky"""


@pytest.mark.parametrize("name", KEYWORDS)
def test_callable_takes_its_keywords(name):
    assert set(KEYWORDS[name].split()) - signature(resolve_name(name)).parameters.keys() == set()


@pytest.mark.parametrize("name", OTHER_NAMES.split())
def test_name_is_importable(name):
    assert resolve_name(name) is not None


def test_study_classes_keep_their_positional_order():
    assert list(signature(workbench.Scenario).parameters)[:3] == ["name", "rows", "truth"]
    assert list(signature(workbench.Study).parameters)[:4] == ["model", "scenarios", "methods", "replicates"]


def test_no_submodule_shadows_a_public_function():
    assert {module.name for module in iter_modules(workbench.__path__)} & set(workbench.__all__) == set()
