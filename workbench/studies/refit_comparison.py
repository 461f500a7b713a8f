"""Compare saved fits with their refits: exactly, or for a method with random results, by a paired test."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from workbench.studies.outcomes import STATISTIC_NAMES, FitRecord, decode_payloads
from workbench.studies.paired_comparison import MIN_EFFECT_SIZE, MIN_PAIR_COUNT
from workbench.utils.typing import Array

RELATIVE_TOLERANCE = 1e-9
SHIFT_TEST_LEVEL = 1e-3  # family-wise over the quantities and the methods
COMPARED_SCORES = ("log_likelihood", "objective", "held_out")


class RefitPair(NamedTuple):
    saved: FitRecord
    refit: FitRecord


def have_same_data(pair: RefitPair) -> bool:
    """Compare the held-out log likelihood at the truth, which does not depend on the method, where both have it."""
    scores = np.array([[record.get_score(name) for name in ("held_out", "held_out_loss")] for record in pair])
    if not np.isfinite(scores).all():
        return True
    return math.isclose(*scores.sum(1), abs_tol=RELATIVE_TOLERANCE * np.abs(scores).max())


def describe_difference(
    pair: RefitPair, parameter_names: Sequence[str], tolerance: float = RELATIVE_TOLERANCE
) -> str | None:
    """Return a clause about the first difference above the relative `tolerance`, or None. Times are not compared."""
    if pair.saved.status != pair.refit.status:
        saved, refit = (f"{record.status} ({record.reason})" if record.reason else record.status for record in pair)
        return f"the status was {saved} and is now {refit}"
    for name, (saved_value, value) in _extract_quantities(pair, parameter_names).items():
        if not np.isclose(saved_value, value, tolerance, 0, equal_nan=True):
            return f"{name} was {saved_value:.10g} and is now {value:.10g}"
    return None


def describe_shift(pairs: Sequence[RefitPair], parameter_names: Sequence[str], test_count: int) -> str | None:
    """Return a clause about a quantity whose mean has changed, or None. `test_count` is the number of such calls.

    If nothing changed, a saved fit and its refit are exchangeable, so their difference is symmetric about zero.
    """
    saved, refits = (_extract_quantities(records, parameter_names) for records in zip(*pairs, strict=True))
    level = SHIFT_TEST_LEVEL / (test_count * len(saved))
    for name in saved:
        is_paired = np.isfinite(saved[name]) & np.isfinite(refits[name])
        if (pair_count := int(is_paired.sum())) < MIN_PAIR_COUNT:
            continue
        saved_values, values = saved[name][is_paired], refits[name][is_paired]
        differences = values - saved_values
        threshold = max(
            stdtrit(pair_count - 1, 1 - level / 2) * differences.std(ddof=1) / math.sqrt(pair_count),
            MIN_EFFECT_SIZE * saved_values.std(),
            RELATIVE_TOLERANCE * np.abs(saved_values).max(),
        )
        if abs(differences.mean()) > threshold:
            return f"{name} was {saved_values.mean():.6g} on average and is now {values.mean():.6g}"
    return None


def _extract_quantities(records: Sequence[FitRecord], parameter_names: Sequence[str]) -> dict[str, Array]:
    """Return each compared quantity, [records], by its name in a message."""
    scores, statistics, _ = decode_payloads(records, len(parameter_names))
    return {
        "the failure rate": np.array([not record.has_estimate for record in records], dtype=float),
        **{
            f"the {statistic} of {name}": statistics[statistic][:, index]
            for statistic in STATISTIC_NAMES
            for index, name in enumerate(parameter_names)
        },
        **{name: scores[name] for name in COMPARED_SCORES},
    }
