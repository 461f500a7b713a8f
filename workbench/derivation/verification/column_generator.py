"""Generate the columns of a synthetic data set from their kinds alone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from workbench.data.column_kinds import MISSING_CODE, ColumnKind, ColumnKinds
from workbench.utils.indexing import select_evenly_spaced
from workbench.utils.typing import Array


class Domain(Enum):
    """The range of the generated values, from the widest to the narrowest."""

    UNRESTRICTED = auto()
    POSITIVE = auto()
    UNIT_INTERVAL = auto()


class ColumnChoice(NamedTuple):
    """One of the forms of data that are tried until the program accepts one."""

    width: int  # of the columns whose width the program leaves free
    domain: Domain  # of the observed columns
    predictor_domain: Domain  # UNIT_INTERVAL gives 0 and 1


@dataclass(frozen=True)
class SyntheticDataSpec:
    """Weights, trials and variances are always unequal, and one row always occurs twice."""

    rows_per_component: int  # 0 means the minimum
    location: float
    scale: float  # the approximate standard deviation of a measurement
    separation: float  # between adjacent components, in units of `scale`
    max_trials: int
    weight_ratio: float = 0.5  # of each component to the previous one
    rate_range: tuple[float, float] = (1.69, 20)  # of counts; components are closer together if they would exceed it


class ColumnGenerator:
    def __init__(
        self,
        kinds: ColumnKinds,
        spec: SyntheticDataSpec,
        labels: Array,
        width: int,
        domain: Domain,
        rng: np.random.Generator,
    ) -> None:
        self.spec, self.labels, self.width, self.domain, self.rng = spec, labels, width, domain, rng
        self.kinds = kinds
        self.predictors: dict[str, Array] = {}
        self.positions = labels / max(labels.max(), 1) * 2 - 1  # from −1 in the first component to 1 in the last
        self.probabilities = 1 / (1 + np.exp(-0.4 * min(spec.separation, 10) * (self.positions - 0.25)))
        trials = rng.integers(max(2, spec.max_trials // 3), spec.max_trials + 1, len(labels))
        self.trials = np.ones_like(trials) if ColumnKind.TOSS in kinds.values() else trials
        self.base_predictors = self._generate_predictors(max(width - 1, 1))

    def generate_predictors(
        self, domain: Domain, fixed_widths: Mapping[str, int], binary_keys: Collection[str]
    ) -> None:
        for key in (key for key, kind in self.kinds.items() if kind is ColumnKind.PREDICTORS):
            values = self.base_predictors
            if self.predictors or key in fixed_widths:
                values = self._generate_predictors(fixed_widths.get(key, values.shape[1]))
            if key in binary_keys or domain is Domain.UNIT_INTERVAL:
                values = 1.0 * (values > np.quantile(values, 0.25, axis=0))
            self.predictors[key] = (
                np.abs(values) + 0.5 if domain is Domain.POSITIVE and key not in binary_keys else values
            )

    def _generate_predictors(self, width: int) -> Array:
        return np.round(3 + 2 * self.rng.normal(size=(len(self.labels), width)), 1)

    def generate_column(self, key: str) -> Array:
        match kind := self.kinds[key]:
            case ColumnKind.TRIALS:
                return self.trials
            case ColumnKind.PREDICTORS:
                return self.predictors[key]
            case ColumnKind.SUCCESSES | ColumnKind.TOSS:
                successes = self.rng.binomial(self.trials, self.probabilities)
                if kind is ColumnKind.TOSS:  # without both outcomes the maximum lies on the boundary
                    successes[[self.positions.argmin(), self.positions.argmax()]] = 0, 1
                return successes
            case ColumnKind.COUNT | ColumnKind.COUNTS:
                counts = self._generate_counts()
                if kind.is_multivariate:
                    counts = np.column_stack([counts, *(self._generate_counts() for _ in range(self.width - 1))])
                if self.domain is Domain.UNIT_INTERVAL:
                    return counts > np.median(counts)
                return counts + 1 if self.domain is Domain.POSITIVE else counts
            case ColumnKind.CATEGORIES:
                return self._generate_responses()
            case ColumnKind.NUMBER | ColumnKind.NUMBERS:
                measurements = self._generate_measurements()
                return measurements if kind.is_multivariate else measurements[:, 0]

    def _generate_counts(self) -> Array:
        """Return Poisson counts. `rate_range` keeps them so small that λˣ and x! do not overflow."""
        min_root, max_root = np.sqrt(self.spec.rate_range)
        spacing = min(0.5 * min(self.spec.separation, 18), (max_root - min_root) / max(self.labels.max(), 1))
        counts = self.rng.poisson((min_root + spacing * self.labels) ** 2)
        return np.minimum(counts, round(1.3 * self.spec.rate_range[1]))

    def _generate_measurements(self) -> Array:
        spec, positions, rng = self.spec, self.positions[:, None], self.rng
        noise = rng.normal(size=(len(positions), self.width)) @ np.triu(rng.uniform(0.4, 1, (self.width, self.width)))
        standardized = noise * (1.1 + 0.4 * positions) + spec.separation * self.labels[:, None]
        for predictors in self.predictors.values():
            standardized += (0.2 + 0.3 * positions) * predictors.sum(1, keepdims=True)
        decimals = 1 - int(np.floor(np.log10(spec.scale)))
        values = np.round(spec.location + spec.scale * standardized, decimals)
        if self.domain is not Domain.UNRESTRICTED:
            values = values - min(values.min() - spec.scale / 2, 0)
        if self.domain is Domain.UNIT_INTERVAL:
            values = np.clip(values / (values.max() + spec.scale), 1e-3, 1)
        return np.round(values, max(decimals, 3))

    def _generate_responses(self) -> Array:
        """Return five items. In a restricted domain they are binary and have no missing responses."""
        level_counts = np.array((2, 3, 2, 4, 3) if self.domain is Domain.UNRESTRICTED else (2,) * 5)
        responses = self.rng.binomial(level_counts - 1, self.probabilities[:, None])
        row_count, item_count = responses.shape
        if self.domain is Domain.UNRESTRICTED:
            responses[self.rng.integers(row_count, size=item_count), np.arange(item_count)] = MISSING_CODE
        # Every level occurs, so that no probability lies on the boundary.
        row_order = np.argsort(self.probabilities, kind="stable")
        for item_index, level_count in enumerate(level_counts):
            responses[row_order[select_evenly_spaced(row_count, level_count)], item_index] = range(level_count)
        return responses
