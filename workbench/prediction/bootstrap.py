"""Percentile intervals from refits whose components are matched to those of the original fit."""

from __future__ import annotations  # inspect.signature would evaluate the names under TYPE_CHECKING

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.catalog.methods import METHODS, Target
from workbench.errors import InputError
from workbench.evaluation.identifiability import count_identified_parameters
from workbench.inference.fit import Status
from workbench.inference.problem import Problem
from workbench.inference.refitting import refit_samples, resample_rows, simulate_rows
from workbench.inference.relabeling import MIN_MATCH_CORRELATION, build_matcher, match_components
from workbench.inference.runner import select_optimizer
from workbench.reporting.display import SummaryDisplay
from workbench.reporting.document import Block
from workbench.reporting.pages.prediction import build_bootstrap_blocks
from workbench.results.prediction import INTERVAL_HEADER, BootstrapRecord
from workbench.utils.csv_writer import format_csv
from workbench.utils.progress import report_progress
from workbench.utils.serialization import to_json_value
from workbench.utils.typing import Array, Arrays

if TYPE_CHECKING:
    import pandas as pd

MIN_REPLICATES = 20


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(SummaryDisplay):
    method: str  # the method that fitted the replicates
    parametric: bool
    level: float
    replicates: int  # the requested number
    failed: int  # replicates without an estimate, which are excluded
    unmatched: int  # replicates whose components do not match those of the fit, which are included
    estimate: dict[str, Array]
    std_error: dict[str, Array] | None  # None if too few replicates have an estimate
    interval: dict[str, Array] | None  # [..., 2]
    samples: dict[str, Array]  # [replicates with an estimate, ...]
    warnings: tuple[str, ...]

    def build_summary(self) -> list[Block]:
        return build_bootstrap_blocks(self._to_record())

    def to_dict(self) -> dict[str, Any]:
        return to_json_value(self._to_record())

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._to_record().list_intervals(), columns=INTERVAL_HEADER)

    def format_csv(self) -> bytes:
        return format_csv(INTERVAL_HEADER, list(zip(*self._to_record().list_intervals(), strict=True)))

    def _to_record(self) -> BootstrapRecord:
        return BootstrapRecord(
            method=self.method,
            is_parametric=self.parametric,
            level=self.level,
            replicate_count=self.replicates,
            failed_count=self.failed,
            unmatched_count=self.unmatched,
            estimate=self.estimate,
            std_error=self.std_error,
            interval=self.interval,
            warnings=self.warnings,
        )


def run_bootstrap(
    problem: Problem,
    parameters: Arrays,
    method: str,
    replicate_count: int,
    level: float,
    is_parametric: bool,
    seed: int,
) -> Bootstrap:
    """Fit each replicate with the same multistart search and prior as the data. Call inside isolation."""
    warnings, rng, program = [], np.random.default_rng(seed), problem.program
    if METHODS[method].target is Target.POSTERIOR:
        method = select_optimizer(problem, Target.MAP)
        warnings.append(f"The replicates were fitted by {method}, so the intervals are those of the posterior mode.")
    if problem.is_scaled:
        warnings.append(
            "Each input row was resampled as one observation and then weighted by its poutine.scale, whereas the "
            "fit's standard errors count a row with scale s as s observations."
        )
    if count_identified_parameters(problem) < problem.layout.size:
        raise InputError(
            "The model is not identifiable on this data, so bootstrap intervals would be far too narrow. "
            "Use fewer components, --fix a parameter, or read the posterior intervals."
        )
    replicates = (
        simulate_rows(problem, parameters, rng) if is_parametric else resample_rows(problem.unscaled_rows, rng)
        for _ in range(replicate_count)
    )
    matcher = build_matcher(problem, parameters, METHODS[method].target.uses_prior)
    estimates, status_counts, unmatched_count = [], Counter[Status](), 0
    for _, fit in refit_samples(problem, replicates, method, replace(problem.options, prior=problem.prior)):
        status_counts[fit.status] += 1
        report_progress(status_counts.total() / replicate_count)
        if fit.parameters is not None:
            match = match_components(problem, fit.parameters, matcher)
            if problem.component_count > 1 and match.min_correlation < MIN_MATCH_CORRELATION:
                unmatched_count += 1
            estimates.append(
                program.compute_reported_values(program.layout.unwrap_angles(match.parameters, parameters))
            )

    estimate, failed_count = program.compute_reported_values(parameters), replicate_count - len(estimates)
    samples = {name: np.array([values[name] for values in estimates]) for name in estimate}
    has_intervals = len(estimates) >= max(MIN_REPLICATES, replicate_count / 2)
    std_error, interval = _summarize_samples(samples, level) if has_intervals else (None, None)
    consequence = " and are left out" if has_intervals else ", which is too many for intervals"
    for count, description in (
        (failed_count, f"gave no estimate{consequence}"),
        (status_counts[Status.NOT_CONVERGED], "did not converge, and their last iterates are used"),
        (unmatched_count, "found components unlike the fit's, so their labels are uncertain"),
    ):
        if count:
            warnings.append(f"{count:,} of {replicate_count:,} replicates {description}.")
    if has_intervals and (len(estimates) + 1) * (1 - level) < 2 - 1e-9:
        warnings.append(
            f"{len(estimates)} replicates are too few for a level of {level:g}, so the intervals are too narrow."
        )
    return Bootstrap(
        method=method,
        parametric=is_parametric,
        level=level,
        replicates=replicate_count,
        failed=failed_count,
        unmatched=unmatched_count,
        estimate=estimate,
        std_error=std_error,
        interval=interval,
        samples=samples,
        warnings=tuple(warnings),
    )


def _summarize_samples(samples: Arrays, level: float) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the standard errors, and the percentile intervals with a last axis of length 2."""
    std_error = {name: (array - array[0]).std(0, ddof=1) for name, array in samples.items()}
    # Weibull's plotting positions, (n + 1)p, prevent a small number of replicates from narrowing the interval.
    interval = {
        name: np.moveaxis(np.quantile(array, [(1 - level) / 2, (1 + level) / 2], 0, method="weibull"), 0, -1)
        for name, array in samples.items()
    }
    return std_error, interval
