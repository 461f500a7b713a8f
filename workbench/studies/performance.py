"""Performance measures and their Monte Carlo standard errors, after Morris, White and Crowther (2019).

A measure holds its value and each replicate's influence on it. The standard error follows from the spread of the
influences, and that of a paired difference from the spread of their differences, so neither assumes normality.
NaN marks a replicate that contributes nothing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.results.study import MeasureName
from workbench.studies.method_results import MethodResults
from workbench.utils.typing import Array


@dataclass(frozen=True, eq=False)
class Measure:
    value: float
    influences: Array  # [contributing replicates]
    is_duration: bool = False  # durations are skewed, so they are compared by their ratio

    @property
    def mcse(self) -> float:
        count = len(self.influences)
        if count < 2 or not math.isfinite(self.value):
            return math.nan
        return float(self.influences.std(ddof=1) / math.sqrt(count))


Estimator = Callable[[Array], Measure]


class MeasureInput(NamedTuple):
    estimator: Estimator
    values: Array  # [replicates]

    def compute_measure(self) -> Measure:
        return self.estimator(self.values)


MeasureInputs = dict[MeasureName, MeasureInput]


def compute_mean(values: Array) -> Measure:
    values = values[~np.isnan(values)]
    return Measure(float(values.mean()) if len(values) else math.nan, values)


def compute_root_mean_square(values: Array) -> Measure:
    mean_square = compute_mean(values**2)
    root = math.sqrt(mean_square.value)
    return Measure(root, mean_square.influences / (2 * root or 1))


def compute_standard_deviation(values: Array) -> Measure:
    count = np.count_nonzero(~np.isnan(values))
    bessel_factor = math.sqrt(count / (count - 1)) if count > 1 else math.nan
    return compute_root_mean_square((values - compute_mean(values).value) * bessel_factor)


def compute_mean_duration(seconds: Array) -> Measure:
    """Average the durations. Replicates fitted as one block share a duration, so they count as one measurement."""
    mean = compute_mean(seconds)
    measurement_count = 1 + np.count_nonzero(np.diff(mean.influences))
    variance_inflation = (len(mean.influences) - 1) / (measurement_count - 1) if measurement_count > 1 else 0
    return Measure(mean.value, (mean.influences - mean.value) * math.sqrt(variance_inflation), is_duration=True)


def get_parameter_inputs(results: MethodResults, parameter_index: int) -> MeasureInputs:
    """Return the inputs of the measures of one parameter."""
    errors = results.errors[:, parameter_index]
    truth, estimates, std_errors = (
        results.statistics[name][:, parameter_index] for name in ("truth", "estimate", "std_error")
    )
    return {
        MeasureName.BIAS: MeasureInput(compute_mean, errors),
        # The errors have the spread of the estimates, unless the truth differs between replicates.
        MeasureName.EMPIRICAL_SE: MeasureInput(
            compute_standard_deviation, np.where(np.isnan(truth), estimates, errors)
        ),
        MeasureName.MODEL_SE: MeasureInput(compute_root_mean_square, std_errors),
        MeasureName.RMSE: MeasureInput(compute_root_mean_square, errors),
        MeasureName.COVERAGE: MeasureInput(compute_mean, results.coverage_indicators[:, parameter_index]),
        MeasureName.WIDTH: MeasureInput(compute_mean, results.interval_widths[:, parameter_index]),
    }


def get_score_inputs(results: MethodResults) -> MeasureInputs:
    """Return the inputs of the measures that average one score of each fit."""
    return {
        MeasureName.HELD_OUT_LOSS: MeasureInput(compute_mean, results.scores["held_out_loss"]),
        MeasureName.ACCURACY: MeasureInput(compute_mean, results.scores["accuracy"]),
        MeasureName.BEST_OPTIMUM: MeasureInput(compute_mean, results.scores["best_optimum"]),
        MeasureName.SECONDS: MeasureInput(compute_mean_duration, results.scores["seconds"]),
    }


class PooledScores(NamedTuple):
    """One method's results averaged over parameters, each [replicates]."""

    errors: Array
    coverages: Array


def compute_pooled_scores(methods: Sequence[MethodResults], free_names: Sequence[str]) -> dict[str, PooledScores]:
    """Pool over those of `free_names` that all methods estimate, and return the scores by method name.

    Each parameter's error is divided by its RMSE over all methods, so that its unit has no effect.
    """
    missing = np.full(len(methods[0].records), np.nan)
    pooled = {method.name: PooledScores(missing, missing) for method in methods}
    comparable = [method for method in methods if not np.isnan(method.errors).all()]
    shared_names = [name for name in free_names if all(name in method.parameter_names for method in comparable)]
    if not (comparable and shared_names):
        return pooled
    indices = {method: [method.parameter_names.index(name) for name in shared_names] for method in comparable}
    squared_errors = {method: method.errors[:, indices[method]] ** 2 for method in comparable}
    mean_squared_errors = np.nanmean(np.concatenate(list(squared_errors.values())), axis=0)
    for method in comparable:
        pooled[method.name] = PooledScores(
            errors=np.sqrt(np.nanmean(squared_errors[method] / mean_squared_errors, axis=1)),
            coverages=np.nanmean(method.coverage_indicators[:, indices[method]], axis=1),
        )
    return pooled
