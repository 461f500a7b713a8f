"""Paired differences between methods, and the rankings that follow from their significance."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from workbench.results.study import (
    MAX_FAILURE_RATE_EXCESS,
    NOMINAL_COVERAGE,
    CellKey,
    MeasureName,
    PairedDifference,
    Ranking,
    RankingVerdict,
)
from workbench.studies.method_results import MethodResults
from workbench.studies.performance import (
    Estimator,
    Measure,
    MeasureInputs,
    PooledScores,
    compute_mean,
    compute_mean_duration,
    compute_root_mean_square,
    get_parameter_inputs,
    get_score_inputs,
)
from workbench.utils.typing import Array

SIGNIFICANCE_LEVEL = 0.05  # family-wise over all pairs of methods, for one measure in one cell
MIN_PAIR_COUNT = 5
# In standard deviations between replicates. Two optimizers' tolerances differ consistently, but by far less.
MIN_EFFECT_SIZE = 0.005
MIN_DURATION_RATIO = 2  # other load on the machine can change a duration by this factor


class PairedTest(NamedTuple):
    """The fields are the trailing fields of `PairedDifference`."""

    difference: float
    difference_mcse: float
    pair_count: int
    is_significant: bool


def run_paired_test(estimator: Estimator, first: Array, second: Array, comparison_count: int) -> PairedTest:
    """Test `first` minus `second` on the replicates in which both have a value.

    The t test has a Bonferroni correction for `comparison_count` comparisons.
    """
    is_paired = ~(np.isnan(first) | np.isnan(second))
    first, second = first[is_paired], second[is_paired]
    first_measure, second_measure = estimator(first), estimator(second)
    difference = Measure(
        first_measure.value - second_measure.value, first_measure.influences - second_measure.influences
    )
    pair_count, mcse = len(first), difference.mcse

    def have_different_means(first_values: Array, second_values: Array) -> bool:
        return run_paired_test(compute_mean, first_values, second_values, comparison_count).is_significant

    if pair_count < MIN_PAIR_COUNT or np.isnan(difference.value):
        is_significant = False
    elif np.isinf(difference.value):  # it has no standard error, so compare the rates of infinite values
        is_significant = have_different_means(1.0 * np.isinf(first), 1.0 * np.isinf(second))
    elif first_measure.is_duration:
        shorter, longer = sorted((first_measure.value, second_measure.value))
        is_significant = longer > MIN_DURATION_RATIO * shorter and have_different_means(np.log(first), np.log(second))
    else:
        critical_value = stdtrit(pair_count - 1, 1 - SIGNIFICANCE_LEVEL / 2 / comparison_count)
        replicate_sd = min(first_measure.mcse, second_measure.mcse) * np.sqrt(pair_count)
        is_significant = bool(abs(difference.value) > max(critical_value * mcse, MIN_EFFECT_SIZE * replicate_sd))
    return PairedTest(difference.value, mcse, pair_count, is_significant)


def compute_differences(methods: Sequence[MethodResults]) -> Iterator[PairedDifference]:
    """Yield a difference for each pair of methods, parameter and measure that has paired replicates."""
    pairs = list(combinations(methods, 2))
    inputs = {method: _collect_inputs(method) for method in methods}
    for first, second in pairs:
        for parameter in filter(inputs[second].__contains__, inputs[first]):
            for measure, (estimator, values) in inputs[first][parameter].items():
                if measure is MeasureName.MODEL_SE:
                    continue
                test = run_paired_test(estimator, values, inputs[second][parameter][measure].values, len(pairs))
                if test.pair_count:
                    yield PairedDifference(*first.cell, first.name, second.name, measure, parameter, **test._asdict())
        if not (first.has_estimate & second.has_estimate).all():
            test = run_paired_test(compute_mean, 1.0 - first.has_estimate, 1.0 - second.has_estimate, len(pairs))
            yield PairedDifference(
                *first.cell, first.name, second.name, MeasureName.FAILURE_RATE, None, **test._asdict()
            )


def _collect_inputs(results: MethodResults) -> dict[str | None, MeasureInputs]:
    """Return the inputs by parameter name, with None for the measures of the whole fit."""
    parameter_inputs: dict[str | None, MeasureInputs] = {
        name: get_parameter_inputs(results, index) for index, name in enumerate(results.parameter_names)
    }
    return {None: get_score_inputs(results), **parameter_inputs}


def _compute_coverage_error(coverages: Array) -> Measure:
    mean = compute_mean(coverages)
    error = mean.value - NOMINAL_COVERAGE
    return Measure(abs(error), np.copysign(1, error) * mean.influences)


def _compute_negative_mean(values: Array) -> Measure:
    return compute_mean(-values)


# The loss by which each criterion ranks methods. Lower is better.
LOSS_ESTIMATORS: dict[MeasureName, Estimator] = {
    MeasureName.ERROR: compute_root_mean_square,
    MeasureName.COVERAGE: _compute_coverage_error,
    MeasureName.HELD_OUT_LOSS: compute_mean,
    MeasureName.ACCURACY: _compute_negative_mean,
    MeasureName.SECONDS: compute_mean_duration,
}


def compute_rankings(methods: Sequence[MethodResults], pooled: Mapping[str, PooledScores]) -> Iterator[Ranking]:
    """Yield a ranking for each criterion that applies to at least two methods, and on which one has values.

    A criterion does not apply to a method whose estimates never have it, such as coverage without intervals.
    """
    values_by_method = {
        method.name: {
            MeasureName.ERROR: pooled[method.name].errors,
            MeasureName.COVERAGE: pooled[method.name].coverages,
            MeasureName.HELD_OUT_LOSS: method.scores["held_out_loss"],
            MeasureName.ACCURACY: method.scores["accuracy"],
            # A fit that fails quickly must not count as fast.
            MeasureName.SECONDS: np.where(method.has_estimate, method.scores["seconds"], np.nan),
        }
        for method in methods
    }
    for criterion in LOSS_ESTIMATORS:
        values = {method.name: values_by_method[method.name][criterion] for method in methods}
        measured_names = {name for name in values if not np.isnan(values[name]).all()}
        names = [method.name for method in methods if method.name in measured_names or not method.has_estimate.any()]
        if measured_names and len(names) > 1:
            yield rank_methods(methods[0].cell, criterion, {name: values[name] for name in names})


class _PairResult(NamedTuple):
    sign: int  # −1 if the first method wins, 1 if the second does, and otherwise 0
    is_due_to_failures: bool = False
    is_conclusive: bool = True


def rank_methods(cell: CellKey, criterion: MeasureName, values: Mapping[str, Array]) -> Ranking:
    """Rank methods from their per-replicate `values` of `criterion`, in which NaN is a failure."""
    estimator = LOSS_ESTIMATORS[criterion]
    names = sorted(values, key=lambda name: np.nan_to_num(estimator(values[name]).value, nan=np.inf))
    pairs = list(combinations(names, 2))
    results = {pair: _compare_pair(estimator, values[pair[0]], values[pair[1]], len(pairs)) for pair in pairs}
    wins = {pair[:: -result.sign]: result for pair, result in results.items() if result.sign}  # by (winner, loser)
    loser_names = {loser for _, loser in wins}
    failing_names = {loser for (_, loser), result in wins.items() if result.is_due_to_failures}
    best_methods = [name for name in names if name not in loser_names]
    # Where fits failed, the pairs use different replicates, so a method can lose without any leader being ahead of it.
    reachable_names = set(best_methods)
    for _ in names:
        reachable_names |= {loser for winner, loser in wins if winner in reachable_names}
    if len(reachable_names) < len(names):
        verdict = RankingVerdict.CYCLE
    elif not all(results[pair].is_conclusive for pair in combinations(best_methods, 2)):
        verdict = RankingVerdict.UNDECIDED
    else:
        verdict = RankingVerdict.DECIDED if wins else RankingVerdict.TIE
    other_methods = sorted(filter(loser_names.__contains__, names), key=failing_names.__contains__)
    failing_methods = [name for name in other_methods if name in failing_names]
    return Ranking(*cell, criterion, best_methods, other_methods, verdict, failing_methods)


def _compare_pair(estimator: Estimator, first: Array, second: Array, comparison_count: int) -> _PairResult:
    """Decide by a large difference in failure rate, else by the loss on shared replicates, else by a small one.

    The shared replicates exclude those on which a method failed, which are usually the hard ones. They therefore
    cannot show that a method with many more failures is better.
    """
    failures = run_paired_test(compute_mean, 1.0 * np.isnan(first), 1.0 * np.isnan(second), comparison_count)
    losses = run_paired_test(estimator, first, second, comparison_count)
    has_large_excess = abs(failures.difference) > MAX_FAILURE_RATE_EXCESS + 1e-12
    if failures.is_significant and (has_large_excess or not losses.is_significant):
        return _PairResult(int(np.sign(failures.difference)), is_due_to_failures=True)
    if not losses.is_significant:
        return _PairResult(0, is_conclusive=losses.pair_count >= MIN_PAIR_COUNT)
    if has_large_excess and (failures.difference > 0) != (losses.difference > 0):
        return _PairResult(0, is_conclusive=False)
    return _PairResult(int(np.sign(losses.difference)))
