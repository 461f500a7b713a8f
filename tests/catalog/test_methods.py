"""Each registry entry is consistent with its module and its partners."""

from importlib import import_module
from inspect import signature

import pytest

from workbench.catalog.methods import METHODS, parse_method_names


@pytest.mark.parametrize("name", METHODS)
def test_entry_matches_its_module_and_partners(name):
    spec = METHODS[name]
    module = import_module(f"workbench.inference.methods.{spec.module}")
    assert spec.arguments.keys() <= signature(module.fit_problem).parameters.keys()
    assert hasattr(module, "fit_problems") == spec.supports_batching
    for partner in map(METHODS.__getitem__, spec.partners):
        assert partner.target is spec.target
        assert not partner.is_hand_written


def test_all_selects_each_registered_method_once():
    assert parse_method_names("all") == list(METHODS)
    assert parse_method_names(["mle", "ALL"]) == ["mle", *(name for name in METHODS if name != "mle")]
