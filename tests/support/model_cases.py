"""Small data sets for any model, generated from its column kinds. A new file in models/ is tested automatically."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import workbench
from workbench.catalog.models import get_builtin_models
from workbench.inference.problem import prepare_problem
from workbench.modeling.loader import load_model

OPTIMIZERS = "em,mle,em-map,map"
NONDEFAULT_SETTINGS = {"covariance": ("diagonal", "tied")}  # a Boolean setting needs no entry


@dataclass(frozen=True)
class ModelCase:
    model: str
    settings: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.model, *(name if value is True else value for name, value in self.settings.items())])

    @property
    def kinds(self):
        return load_model(self.model).columns

    def create_table(self, row_count=60, seed=0):
        """Return columns by name, sampled from two slightly overlapping components of unequal size."""
        rng, table = np.random.default_rng(seed), {}
        is_second = np.arange(row_count) % 3 == 0
        for name, kind in self.kinds.items():
            width = {"numbers": 2, "categories": 4}.get(kind, 1)
            if kind in ("number", "numbers"):
                block = rng.normal(size=(row_count, width)) * (1 + is_second[:, None] / 2) + 5 * is_second[:, None]
            elif kind == "predictors":
                block = rng.normal(size=(row_count, width))
            elif kind == "count":
                block = rng.poisson(2 + 8 * is_second)
            elif kind == "successes":
                block = rng.binomial(12, 0.25 + 0.5 * is_second)
            elif kind == "trials":
                block = 12 + np.arange(row_count) % 2
            else:
                block = rng.binomial(np.array([1, 1, 1, 2]), 0.25 + 0.5 * is_second[:, None])
            columns = block.reshape(row_count, width).T
            table |= {name if width == 1 else f"{name}{index}": column for index, column in enumerate(columns)}
        return table

    def get_keywords(self, table):
        """Return the keywords that select the model's columns in `table`, with the model's settings."""

        def find_columns(*kinds):
            keys = [key for key, kind in self.kinds.items() if kind in kinds]
            return [column for column in table if column.rstrip("0123456789") in keys] or None

        observed_columns = find_columns("number", "numbers", "count", "successes", "categories")
        return {"column": observed_columns, "predictor": find_columns("predictors"), **self.settings}

    def create_problem(self, table=None, **options):
        table = self.create_table() if table is None else table
        return prepare_problem(self.model, table, **self.get_keywords(table), **options)

    def run_comparison(self, table=None, methods=OPTIMIZERS, **options):
        table = self.create_table() if table is None else table
        return workbench.compare(self.model, table, methods=methods, **self.get_keywords(table), **options).results


FAMILY_CASES = [ModelCase(name) for name in get_builtin_models() if load_model(name).variant is None]
MODEL_CASES = FAMILY_CASES + [
    ModelCase(family.model, {name: value})
    for family in FAMILY_CASES
    for name, default in load_model(family.model).settings.items()
    for value in NONDEFAULT_SETTINGS.get(name, (not default,))
]
parametrize_families = pytest.mark.parametrize("model_case", FAMILY_CASES, ids=str)
parametrize_models = pytest.mark.parametrize("model_case", MODEL_CASES, ids=str)


def drop_timings(results):
    """Return the fits without their timings, and without `optima`, whose degeneracy messages contain row numbers."""
    return {
        name: {key: value for key, value in fit.items() if "seconds" not in key and key != "optima"}
        for name, fit in results["fits"].items()
    }


def assert_parameters_close(actual, expected, tolerance=1e-4):
    assert actual.keys() == expected.keys()
    for name in actual:
        np.testing.assert_allclose(actual[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name)
