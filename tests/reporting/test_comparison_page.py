from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from workbench.catalog.methods import METHODS
from workbench.reporting.document import Paragraph
from workbench.reporting.figures.mixture import MIXTURE_FIGURES
from workbench.reporting.pages.comparison import build_comparison_page
from workbench.results.comparison import ComparisonRecord
from workbench.results.parameters import list_posterior_methods
from workbench.results.plot_data import MixturePlot
from workbench.results.storage import read_results
from workbench.utils.serialization import from_json_value

SAVED_RUN = Path(__file__).parents[1] / "fixtures" / "run-format-1"


@pytest.fixture
def record_with_new_methods(monkeypatch):
    """A saved comparison in which a new variational method and a new sampler have the draws of `mcmc`."""
    record = from_json_value(read_results(SAVED_RUN), ComparisonRecord)
    sampler_fit = record.fits.pop("mcmc")
    for name, template_name in (("cavi", "svi"), ("gibbs", "mcmc")):
        monkeypatch.setitem(METHODS, name, replace(METHODS[template_name], description=f"the {name} algorithm"))
        record.fits[name] = sampler_fit
    return record


def test_new_sampler_is_preferred_to_a_variational_method(record_with_new_methods):
    assert list_posterior_methods(record_with_new_methods.fits) == ["gibbs", "cavi"]


def test_methods_paragraph_describes_new_methods_by_kind(record_with_new_methods):
    blocks = build_comparison_page(record_with_new_methods).blocks
    text = " ".join(str(block.text) for block in blocks if isinstance(block, Paragraph))
    assert "approximated the posterior by the cavi algorithm" in text
    assert "sampled the posterior by the gibbs algorithm" in text


def test_every_mixture_plot_type_has_a_figure_function():
    assert set(MIXTURE_FIGURES) == set(get_args(MixturePlot))
