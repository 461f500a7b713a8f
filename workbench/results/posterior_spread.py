"""Whether two saved posteriors report the same uncertainty."""

import math
from typing import NamedTuple

import numpy as np

from workbench.results.comparison import FitRecord
from workbench.utils.packing import format_element_name
from workbench.utils.typing import Arrays

MIN_WIDTH_FACTOR, MAX_WIDTH_FACTOR = 1.25, 2  # limits of the tolerated ratio of two 95% intervals' widths
# The relative Monte Carlo error of a width is 1 / √ESS for a normal posterior, and 1.7 / √ESS for an exponential one.
WIDTH_NOISE_MULTIPLIER = 6
MAX_STD_ERROR_FACTOR = 2


class SpreadRatio(NamedTuple):
    parameter_name: str
    ratio: float  # of the first fit's spread to the second's


def find_width_mismatch(first: FitRecord, second: FitRecord) -> SpreadRatio | None:
    """Return the parameter whose 95% intervals differ most in width, if that is beyond the tolerance.

    Unlike a standard deviation, a width does not depend on the most extreme 2.5% of the draws on either side.
    """
    if not (first.draw_count and second.draw_count and first.interval and second.interval):
        return None
    sample_sizes = [fit.ess_bulk_min or (fit.chain_count or 1) * (fit.draw_count or 1) for fit in (first, second)]
    noise_factor = math.exp(WIDTH_NOISE_MULTIPLIER * math.sqrt(sum(1 / max(1, size) for size in sample_sizes)))
    first_widths, second_widths = (
        {name: np.diff(np.asarray(limits, float))[..., 0] for name, limits in intervals.items()}
        for intervals in (first.interval, second.interval)
    )
    max_factor = min(MAX_WIDTH_FACTOR, max(MIN_WIDTH_FACTOR, noise_factor))
    return _find_extreme_ratio(first_widths, second_widths, second.estimate or {}, max_factor)


def find_std_error_mismatch(first: FitRecord, second: FitRecord) -> SpreadRatio | None:
    """Return the parameter whose posterior standard deviations differ most, if by over `MAX_STD_ERROR_FACTOR`."""
    if not (first.draw_count and second.draw_count and first.std_error and second.std_error):
        return None
    return _find_extreme_ratio(first.std_error, second.std_error, second.estimate or {}, MAX_STD_ERROR_FACTOR)


def _find_extreme_ratio(first: Arrays, second: Arrays, estimate: Arrays, max_factor: float) -> SpreadRatio | None:
    extreme_ratio = None
    for name, values in estimate.items():
        # A constant element has a spread of 0 or of rounding error, and gets a ratio near 1.
        floor = 1e-14 * np.abs(np.asarray(values, float)) + 1e-150
        ratios = (np.asarray(first[name], float) + floor) / (np.asarray(second[name], float) + floor)
        factors = np.nan_to_num(np.maximum(ratios, 1 / ratios))
        indices = tuple(map(int, np.unravel_index(factors.argmax(), factors.shape)))
        if factors[indices] > max_factor:
            max_factor = float(factors[indices])
            extreme_ratio = SpreadRatio(format_element_name(name, indices, ", "), float(ratios[indices]))
    return extreme_ratio
