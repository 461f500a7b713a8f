import pytest

from workbench.catalog.methods import METHODS, list_method_names
from workbench.reporting.styles import REFERENCE_STYLE, get_method_style


@pytest.mark.parametrize("attribute", ["color", "marker", "symbol", "dashes"])
def test_each_attribute_distinguishes_the_methods(attribute):
    assert len({getattr(get_method_style(name), attribute) for name in list_method_names()}) == len(METHODS) + 1


def test_registered_methods_get_distinct_styles(monkeypatch):
    for name in ("gibbs", "cavi", "smc"):
        monkeypatch.setitem(METHODS, name, METHODS["mcmc"])
    assert len({*map(get_method_style, METHODS), REFERENCE_STYLE}) == len(METHODS) + 1
