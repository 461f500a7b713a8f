"""Simulation studies: EM's throughput against an mclust loop, and all six methods against a time limit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.cases import POPULATIONS, Arrays
from benchmarks.peers.rscript import require_r_package, run_r
from benchmarks.processes import run_in_new_process
from benchmarks.reference import TOLERANCE_NATS, WrongAnswerError
from benchmarks.reference.likelihood import run_e_step
from benchmarks.table import Row

ROW_COUNT = 200
START = {"weights": [0.5, 0.5], "means": [160, 180], "variances": [100, 100]}
TOLERANCES = (1e-7, 3e-8, 1e-8, 3e-9, 1e-9, 1e-10, 1e-11, 1e-12)  # mclust's, on the relative gain of a pass
PILOT_REPLICATES = 200  # replicates on which a tolerance is tried before it is timed
MAX_MISS_FRACTION = 0.03  # on so few rows a replicate may collapse, or end on another maximum
PRIOR_TOLERANCE_NATS = 10  # how far below the maximum a posterior mode or mean may lie


@dataclass(frozen=True)
class StudyTiming:
    call_seconds: float  # all of workbench.study: simulating, fitting, standard errors, held-out scores and the summary
    fit_seconds: float
    samples: np.ndarray  # [replicates, rows]
    estimates: Mapping[str, Arrays]  # by method, then [replicates, components]

    def compute_log_likelihoods(self, parameters: Arrays) -> np.ndarray:
        """Return the reference log likelihood of the first replicates. It is −∞ where a fit failed."""
        x = self.samples[: len(parameters["weights"]), None]
        return np.nan_to_num(run_e_step("heights", {"x": x}, parameters)[0].sum(-1), nan=-np.inf)


def measure_em_study(is_quick: bool) -> Iterator[Row]:
    require_r_package("mclust")
    replicates = 200 if is_quick else 2000
    timing = run_in_new_process(_run_study, {"methods": ["em"], "replicates": replicates, "init": START}, 1)
    workbench_scores = timing.compute_log_likelihoods(timing.estimates["em"])
    for tolerance in TOLERANCES:
        for count in dict.fromkeys((PILOT_REPLICATES, replicates)):
            actual = run_r(["replicates"], {"x": timing.samples[:count], **START, "tolerance": tolerance})
            peer_scores = timing.compute_log_likelihoods(actual)
            if _compute_miss_fraction(peer_scores, workbench_scores[:count]) > MAX_MISS_FRACTION:
                break
        else:
            miss_fractions = {
                "em": _compute_miss_fraction(workbench_scores, peer_scores),
                "mclust": _compute_miss_fraction(peer_scores, workbench_scores),
            }
            label = f"study, {replicates:,} EM replicates of {ROW_COUNT} heights, one start, one process"
            verification: dict[str, Any] = {
                "failed": _describe_excess_misses(miss_fractions),
                "details": {"tolerance": tolerance, "misses": miss_fractions},
            }
            yield Row(
                label,
                timing.fit_seconds,
                actual["seconds"].item(),
                "mclust",
                10,
                call_measurement=timing.call_seconds,
                **verification,
            )
            return
    raise WrongAnswerError("mclust does not reach the workbench's maxima at any tolerance")


def measure_all_methods(is_quick: bool) -> Iterator[Row]:
    replicates = 4 if is_quick else 200
    timing = run_in_new_process(_run_study, {"replicates": replicates}, None)
    log_likelihoods = {
        method: timing.compute_log_likelihoods(parameters) for method, parameters in timing.estimates.items()
    }
    best = np.maximum(log_likelihoods["em"], log_likelihoods["mle"])
    miss_fractions = {
        name: _compute_miss_fraction(group, best, TOLERANCE_NATS if name in ("em", "mle") else PRIOR_TOLERANCE_NATS)
        for name, group in log_likelihoods.items()
    }
    label = f"study, {replicates} replicates of {ROW_COUNT} heights by six methods, first call, all cores"
    yield Row(
        label,
        timing.call_seconds,
        limit=300,
        failed=_describe_excess_misses(miss_fractions),
        details={"misses": miss_fractions},
    )


def _compute_miss_fraction(actual: np.ndarray, expected: np.ndarray, nats: float = TOLERANCE_NATS) -> float:
    return float(np.mean(~np.isfinite(actual) | (actual < expected - nats)))


def _describe_excess_misses(miss_fractions: Mapping[str, float]) -> str | None:
    worst = max(miss_fractions, key=miss_fractions.__getitem__)
    return (
        f"{worst} missed the maximum in {miss_fractions[worst]:.1%} of the replicates"
        if miss_fractions[worst] > MAX_MISS_FRACTION
        else None
    )


def _run_study(options: Mapping[str, Any], workers: int | None) -> StudyTiming:
    from workbench import study

    weights, means, sds = POPULATIONS[""]
    truth = {"weights": weights, "means": means, "variances": np.square(sds).tolist()}
    design = {
        "model": "heights",
        "seed": 1,
        "scenario": [{"name": "heights", "rows": ROW_COUNT, "truth": truth}],
        **options,
    }
    if workers == 1:
        study(design, replicates=2, workers=1)  # imports, which mclust's clock leaves out too
    start_time = perf_counter()
    result = study(design, workers=workers)
    call_seconds = perf_counter() - start_time

    table, estimates = result.replicates, {}
    for method, group in table.groupby("method"):
        wide = group.pivot(index="replicate", columns="parameter", values="estimate")
        estimates[str(method)] = {name: wide[[f"{name}[0]", f"{name}[1]"]].to_numpy() for name in START}
    fit_seconds = table.drop_duplicates(["method", "replicate"])["seconds"].sum()

    samples = []

    def record_sample(data: Arrays) -> dict[str, Any]:
        """Every competitor sees the same replicates, so one that only records them yields the study's data."""
        samples.append(np.array(data["x"]))
        return truth

    study({**design, "methods": [], "init": {}, "competitor": {"keep": {"fit": record_sample}}}, workers=1)
    return StudyTiming(call_seconds, float(fit_seconds), np.array(samples[-options["replicates"] :]), estimates)
