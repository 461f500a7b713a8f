"""The record of `compare`."""

import re
from enum import StrEnum
from itertools import takewhile

from msgspec import UNSET, UnsetType, field

from workbench.catalog.methods import Target
from workbench.results.plot_data import PlotData
from workbench.results.provenance import ProblemRecord
from workbench.results.record import Record
from workbench.results.severity import Severity
from workbench.utils.typing import Arrays


class OptimumRecord(Record):
    start_fraction: float = field(name="share")
    is_converged: bool = field(name="converged")
    degeneracy: str | None = field(name="flaw")  # why the optimum is not an estimate
    objective: float | None
    estimate: Arrays | None


class LooRecord(Record):
    elpd: float | None
    std_error: float | None = field(name="se")
    p_loo: float | None
    pareto_k_max: float | None
    unreliable_row_count: float = field(name="rows_above_0.7")
    subsample_row_count: int | None = field(name="subsample")  # None if every row was used
    is_guide_corrected: bool = field(default=False, name="guide_corrected")  # by the ratios of posterior to guide


class FitRecord(Record):
    target: Target
    status: str  # converged, not-converged, degenerate, skipped or failed
    reason: str | None
    estimate: Arrays | None
    std_error: Arrays | None
    interval: Arrays | None
    log_likelihood: float | None
    log_posterior: float | None
    iteration_count: int = field(name="iterations")
    seconds: float
    setup_seconds: float
    # Variational methods
    elbo: float | None = None
    elbo_mcse: float | None = None
    pareto_k: float | None = None
    # Samplers
    ess_bulk_min: float | None = None
    ess_tail_min: float | None = None
    r_hat_max: float | None = None
    divergence_count: int | None = field(default=None, name="divergences")
    trajectory_count: int | None = field(default=None, name="trajectories")
    warmup_count: int | None = field(default=None, name="warmup")
    mode_count: int | None = field(default=None, name="modes")
    # Optimizers
    optima: list[OptimumRecord] | None = None  # the selected one, then the highest of the others
    optimum_count: int | None = None  # of all distinct optima that are not degenerate, listed or not
    # (iteration, objective) pairs. For `pyro-svi`, each is the mean ELBO of the steps since the previous pair.
    objective_trace: tuple[tuple[int, float | None], ...] | None = field(default=None, name="climb")
    # Methods with draws
    chain_count: int | None = field(default=None, name="chains")
    draw_count: int | None = field(default=None, name="draws")  # per chain
    mean_log_likelihood: float | None = None
    loo: LooRecord | None = None
    # With `--labels`
    accuracy: float | None = None

    @property
    def divergence_rate(self) -> float | None:
        """The fraction of the trajectories that diverged. One trajectory of `mcmc` precedes several draws."""
        return (self.divergence_count or 0) / self.trajectory_count if self.trajectory_count else None


class Verdict(StrEnum):
    AGREE = "agree"
    DIFFER = "differ"
    DIFFERENT_WIDTHS = "different-widths"  # two posteriors agree in their means only
    DIFFERENT_OPTIMA = "different-optima"
    NOT_IDENTIFIABLE = "not-identifiable"
    NOT_CONVERGED = "not-converged"


class PairAgreement(Record):
    methods: tuple[str, str]
    is_agreement: bool = field(name="agree")
    verdict: Verdict
    summary: str


class LabeledFit(Record):
    """The complete-data maximum likelihood under `--labels`, or the `reason` that there is none."""

    estimate: Arrays | None
    label_names: list[str] | None = field(default=None, name="labels")  # by component
    log_likelihood: float | None = None
    accuracy: float | None = None
    reason: str | None = None
    max_accuracy: float | UnsetType | None = field(default=UNSET, name="ceiling")  # a number if labels > components


class Finding(Record):
    severity: Severity
    text: str
    methods: tuple[str, ...] = ()  # the method names with which `text` starts, in order


class ComparisonRecord(ProblemRecord, kw_only=True):
    is_identifiable: bool = field(name="identifiable")
    identified_parameter_count: int = field(name="identified_parameters")
    fits: dict[str, FitRecord]
    agreement: list[PairAgreement]
    labeled_fit: LabeledFit | None = field(name="labelled")
    findings: list[str]
    warnings: list[str]
    finding_details: list[Finding] | None = None  # `findings`, then `warnings`; release 1.0.0 did not write it
    derived_site_names: list[str] = field(name="derived")
    scaled_row_count: float | UnsetType = field(default=UNSET, name="scaled_rows")  # the sum of a poutine.scale
    plot_data: PlotData | None = field(default=None, name="views")

    def list_findings(self) -> list[Finding]:
        """Return the findings and then the warnings. Without `finding_details`, parse the saved sentences."""
        if self.finding_details is not None:
            return self.finding_details
        severities: dict[str, Severity] = {p.summary: "good" if p.is_agreement else "bad" for p in self.agreement}
        for text in self.findings:
            if text not in severities and (fit := self.fits.get(text.split(" ")[0])):
                severities[text] = get_status_severity(fit.status)
        return [
            *(Finding(severities.get(text, "note"), text, self._parse_leading_methods(text)) for text in self.findings),
            *(Finding("warning", text, self._parse_leading_methods(text)) for text in self.warnings),
        ]

    def _parse_leading_methods(self, text: str) -> tuple[str, ...]:
        return tuple(takewhile(self.fits.__contains__, re.split(", | and |: | ", text)))


def get_status_severity(status: str) -> Severity:
    return "good" if status == "converged" else "note" if status == "skipped" else "bad"
