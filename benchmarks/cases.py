"""Seeded data sets, each with the one start that both sides are given."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

# Weights, means and standard deviations.
POPULATIONS = {
    "": ([0.5, 0.5], [162, 177], [6, 7]),
    "close": ([0.35, 0.65], [164, 176], [5, 7]),
    "apart": ([0.2, 0.8], [140, 172], [7, 8]),
    "three": ([0.25, 0.4, 0.35], [140, 162, 181], [6, 5, 6]),
    "four": ([0.1, 0.2, 0.4, 0.3], [110, 137, 162, 183], [5, 7, 6, 6]),
}


@dataclass(frozen=True, eq=False)
class Case:
    label: str
    model: str
    columns: Arrays
    counts: np.ndarray  # how many observations each row stands for
    start: Arrays

    @property
    def component_count(self) -> int:
        return len(self.start["weights"])

    @property
    def is_frequency_table(self) -> bool:
        return bool(self.counts.max() > 1)

    def to_frequency_table(self) -> Case:
        """Merge identical rows, so that a peer that takes weights gains as much from them as the workbench."""
        stacked = np.column_stack(list(self.columns.values()))
        keys = np.ravel_multi_index(stacked.T.astype(np.int64), stacked.max(0).astype(np.int64) + 1)
        _, first_rows, counts = np.unique(keys, return_index=True, return_counts=True)
        columns = {name: column[first_rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, counts=counts.astype(float))

    def to_compare_arguments(self) -> tuple[Arrays, dict[str, Any]]:
        """Return the data and the keywords that name its columns, for `workbench.compare`."""
        table: Arrays = {}
        keywords: dict[str, Any] = {"components": self.component_count}
        for name, column in self.columns.items():
            parts = {name: column} if column.ndim == 1 else {f"{name}{j}": item for j, item in enumerate(column.T)}
            table |= parts
            option = {"predictors": "predictor", "trials": "trials"}.get(name, "column")
            keywords[option] = name if column.ndim == 1 else list(parts)
        if self.is_frequency_table:
            table["count"], keywords["count"] = self.counts, "count"
        return table, keywords


def _build_case(label: str, model: str, columns: Arrays, **start: np.ndarray) -> Case:
    row_count, component_count = len(next(iter(columns.values()))), len(next(iter(start.values())))
    weights = np.full(component_count, 1 / component_count)
    columns = {name: np.asarray(column, float) for name, column in columns.items()}
    return Case(f"{row_count:,} {label}", model, columns, np.ones(row_count), {"weights": weights, **start})


def simulate_heights(row_count: int, population: str = "", rounded: bool = False) -> Case:
    rng = np.random.default_rng(1)
    weights, means, sds = map(np.array, POPULATIONS[population])
    k = len(weights)
    z = rng.choice(k, row_count, p=weights)
    x = rng.normal(means[z], sds[z])
    label = "rounded heights" if rounded else "heights"
    label += "" if not population else f", K = {k}" if k > 2 else f", {population}"
    start = {"means": np.quantile(x, (np.arange(k) + 0.5) / k), "variances": np.full(k, x.var() / (k - 1))}
    return _build_case(label, "heights", {"x": x.round() if rounded else x}, **start)


def simulate_coins(row_count: int) -> Case:
    rng = np.random.default_rng(2)
    heads = rng.binomial(10, rng.choice([0.35, 0.7], row_count, p=[0.4, 0.6]))
    return _build_case(
        "coin rounds", "coins", {"heads": heads, "trials": np.full(row_count, 10)}, probs=np.array([0.45, 0.6])
    )


def simulate_poisson(row_count: int) -> Case:
    rng = np.random.default_rng(3)
    x = rng.poisson(rng.choice([2, 7, 15], row_count, p=[0.3, 0.45, 0.25]))
    return _build_case("counts, K = 3", "poisson", {"x": x}, rates=np.quantile(x, [0.25, 0.5, 0.75]))


def simulate_latent_class(row_count: int, items: int = 12) -> Case:
    rng = np.random.default_rng(4)
    success_probabilities = rng.uniform(0.15, 0.85, (3, items))
    x = rng.random((row_count, items)) < success_probabilities[rng.choice(3, row_count, p=[0.5, 0.3, 0.2])]
    start = rng.uniform(0.35, 0.65, success_probabilities.shape)
    return _build_case(f"× {items} items, K = 3", "latent-class", {"x": x}, probs=np.stack([1 - start, start], -1))


def simulate_gaussian(row_count: int, column_count: int, component_count: int) -> Case:
    rng = np.random.default_rng(5)
    means = rng.normal(0, 1, (component_count, column_count))
    covariance_roots = np.eye(column_count) + rng.normal(
        0, 0.5 / np.sqrt(column_count), (component_count, column_count, column_count)
    )
    z = rng.choice(component_count, row_count, p=rng.dirichlet(np.full(component_count, 10)))
    x = means[z] + np.einsum("icd,id->ic", covariance_roots[z], rng.normal(size=(row_count, column_count)))
    # One row of each component, so that every implementation converges to the same maximum.
    first_rows = x[np.unique(z, return_index=True)[1]]
    covariances = np.tile(np.cov(x.T), (component_count, 1, 1))
    return _build_case(
        f"× {column_count}, K = {component_count}", "gaussian", {"x": x}, means=first_rows, covariances=covariances
    )


def simulate_regression(row_count: int) -> Case:
    rng = np.random.default_rng(6)
    coefficients = np.array([[0, 1, -1, 0.5], [2, -0.5, 0.5, 1]])
    predictors, z = rng.normal(size=(row_count, 3)), rng.choice(2, row_count, p=[0.4, 0.6])
    y = rng.normal(coefficients[z, 0] + (coefficients[z, 1:] * predictors).sum(1), np.array([1, 1.5])[z])
    start = {"coefficients": np.array([[0.5, 0.3, 0, 0], [1.5, 0, 0, 0]]), "variances": np.full(2, y.var())}
    return _build_case("rows, 3 predictors", "regression", {"y": y, "predictors": predictors}, **start)
