"""Score an estimate against plain EM started at the truth. Nothing here uses the workbench."""

from enum import StrEnum
from itertools import islice

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.cases import Arrays, Case
from benchmarks.reference.likelihood import compute_log_likelihood, iterate_em, run_e_step

TOLERANCE_NATS = 0.01
MAX_ROW_PASSES = 3e7  # rows × components × passes of the reference; it gives a lower bound if it stops early
SPURIOUS_SCALE_RATIO = 4


class Outcome(StrEnum):
    SAME = "same"
    HIGHER = "higher"
    SPURIOUS = "spurious"
    LOWER = "lower"
    FAILED = "failed"


def run_em_from_truth(case: Case) -> Arrays | None:
    """Return where plain EM ends, or None if it collapses or ends on a spurious maximum."""
    max_passes, previous_value = (
        int(np.clip(MAX_ROW_PASSES / len(case.counts) / case.component_count, 30, 5000)),
        -np.inf,
    )
    try:
        with np.errstate(all="ignore"):
            for value, parameters in islice(iterate_em(case, case.start), max_passes):  # noqa: B007
                if not value > previous_value + 1e-7:
                    break
                previous_value = value
    except np.linalg.LinAlgError, ValueError:
        return None
    # A probability of exactly 0 makes the reference's log likelihood NaN, although the fit is valid.
    if "probs" in parameters:
        return parameters | {"probs": parameters["probs"].clip(1e-14, 1 - 1e-14)}
    return parameters if np.isfinite(value) and not is_spurious(case, parameters) else None


def is_spurious(case: Case, parameters: Arrays) -> bool:
    """Return whether a component is, in some direction, four times narrower than any true component."""
    if "covariances" in parameters:
        actual, expected = (np.linalg.eigvalsh(p["covariances"]).min() for p in (parameters, case.start))
    elif "variances" in parameters:
        actual, expected = (p["variances"].min() for p in (parameters, case.start))
    else:
        return False
    return bool(actual < expected / SPURIOUS_SCALE_RATIO**2)


def classify_estimate(case: Case, estimate: Arrays | None, reference: Arrays, nats: float = TOLERANCE_NATS) -> Outcome:
    if estimate is None:
        return Outcome.FAILED
    if case.model == "latent-class":
        estimate = estimate | {"probs": estimate["probs"].clip(1e-14, 1 - 1e-14)}
    difference = compute_log_likelihood(case, estimate) - compute_log_likelihood(case, reference)
    if is_spurious(case, estimate):
        return Outcome.SPURIOUS
    return Outcome.HIGHER if difference > nats else Outcome.SAME if difference > -nats else Outcome.LOWER


def compute_coverage(case: Case, estimate: Arrays, intervals: Arrays) -> float:
    """Return the fraction of true values inside their intervals, with components matched by shared rows."""
    true_counts, responsibilities = (run_e_step(case.model, case.columns, p)[1] for p in (case.start, estimate))
    order = linear_sum_assignment(np.nan_to_num(true_counts * case.counts @ responsibilities.T), maximize=True)[1]
    limits = {name: np.moveaxis(intervals[name][order], -1, 0) for name in case.start}
    is_covered = [
        ((limits[name][0] <= truth) & (truth <= limits[name][1])).ravel() for name, truth in case.start.items()
    ]
    return float(np.concatenate(is_covered).mean())
