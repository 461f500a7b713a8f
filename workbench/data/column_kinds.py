"""The kinds of column that a model file's COLUMNS can declare, and the behavior that depends on the kind."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Self

import numpy as np

from workbench.utils.typing import Array

MISSING_CODE = -1  # a missing item response or label


class ColumnKind(StrEnum):
    """The value is the spelling in COLUMNS and in saved results."""

    is_observed: bool  # False for a column that the model conditions on
    is_real: bool  # False for a column of integers
    is_multivariate: bool  # the shape is [rows, width] and not [rows]

    # value, is_observed, is_real, is_multivariate
    NUMBER = "number", True, True, False  # one measurement
    NUMBERS = "numbers", True, True, True  # several measurements
    COUNT = "count", True, False, False  # a nonnegative integer
    COUNTS = "counts", True, False, True  # several nonnegative integers
    SUCCESSES = "successes", True, False, False  # heads in a round, from a numeric column or from a toss sequence
    TOSS = "toss", True, False, False  # 0 or 1; each toss of a sequence is a separate row
    TRIALS = "trials", False, False, False  # tosses in a round; accompanies SUCCESSES or TOSS
    CATEGORIES = "categories", True, False, True  # each response's index among its item's levels, or MISSING_CODE
    PREDICTORS = "predictors", False, True, True  # covariates, without an intercept

    def __new__(
        cls, value: str, is_observed: bool = True, is_real: bool = False, is_multivariate: bool = False
    ) -> Self:
        kind = str.__new__(cls, value)
        kind._value_ = value
        kind.is_observed, kind.is_real, kind.is_multivariate = is_observed, is_real, is_multivariate
        return kind

    @property
    def is_continuous(self) -> bool:
        """Whether the model gives this column a density, which can be unbounded."""
        return self.is_observed and self.is_real

    @property
    def is_binomial(self) -> bool:
        return self in (ColumnKind.SUCCESSES, ColumnKind.TOSS)

    @property
    def is_categorical(self) -> bool:
        return self is ColumnKind.CATEGORIES

    def get_shape(self, row_count: int, width: int) -> tuple[int, ...]:
        return (row_count, width) if self.is_multivariate else (row_count,)

    def create_placeholder(self, row_count: int, width: int) -> Array:
        """Return a constant column of valid values."""
        return np.full(self.get_shape(row_count, width), 0.0 if self.is_categorical else 1.0)

    def encode_features(self, column: Array, trials: Array | None) -> list[Array]:
        """Return clustering features, each [rows] or [rows, width]: one-hot codes, or values divided by `trials`."""
        if self.is_categorical:
            return [item[:, None] == np.arange(item.max() + 1) for item in column.T]
        if self is ColumnKind.TRIALS:
            return []
        return [column if trials is None else column / np.maximum(trials, 1)]

    def copy_missing_cells(self, template: Array, simulated: Array) -> Array:
        """Return `simulated` with the cells that are missing in `template` marked as missing."""
        return np.where(template < 0, MISSING_CODE, simulated) if self.is_categorical else simulated


ColumnKinds = Mapping[str, ColumnKind]


def find_column_key(kinds: ColumnKinds, *requested_kinds: ColumnKind) -> str | None:
    """Return the key of the first column that has one of `requested_kinds`, or None."""
    return next((key for key, kind in kinds.items() if kind in requested_kinds), None)
