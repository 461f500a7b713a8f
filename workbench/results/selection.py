"""The results of `select`."""

from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType, field

from workbench.results.provenance import DatasetRunRecord
from workbench.results.record import Record
from workbench.utils.typing import Array

# The key is absent if its criterion was not requested, and null if the criterion has no value.
type OptionalKey[T] = T | UnsetType | None


class Score(NamedTuple):
    """One criterion at one component count. An information criterion has only a `value`."""

    value: float | None = None
    std_error: float | None = None
    gap: float | None = None  # the value minus the highest value over the component counts
    gap_std_error: float | None = None  # from the paired differences of the rows
    warning: str | None = None  # why the value is missing or unreliable


class LooDiagnostics(Record):
    """Empty if the sampler produced no draws."""

    max_r_hat: OptionalKey[float] = field(name="r_hat_max", default=UNSET)
    min_bulk_ess: OptionalKey[float] = field(name="ess_bulk_min", default=UNSET)
    min_tail_ess: OptionalKey[float] = field(name="ess_tail_min", default=UNSET)
    divergence_count: OptionalKey[int] = field(name="divergences", default=UNSET)
    p_loo: OptionalKey[float] = UNSET
    pareto_k_max: OptionalKey[float] = UNSET
    subsample_row_count: OptionalKey[int] = field(name="subsample", default=UNSET)


class CandidateRecord(Record):
    """The maximum-likelihood fit with one component count. Without a fit, `log_likelihood` to `estimate` are None."""

    component_count: int = field(name="components")
    status: str
    reason: str | None
    parameter_count: int = field(name="parameters")
    is_identifiable: bool = field(name="identifiable")
    log_likelihood: float | None
    aic: float | None
    bic: float | None
    icl: float | None
    entropy: float | None  # 1 − mean entropy of the responsibilities / log K; None for one component
    min_expected_count: float | None = field(name="smallest_component")
    estimate: dict[str, Array] | None
    prior: dict[str, Array]
    fixed: dict[str, Array]
    notes: tuple[str, ...]
    seconds: float
    held_out: OptionalKey[float] = UNSET
    held_out_se: OptionalKey[float] = UNSET
    held_out_gap: OptionalKey[float] = UNSET
    held_out_gap_se: OptionalKey[float] = UNSET
    held_out_warning: OptionalKey[str] = field(name="held_out_doubt", default=UNSET)
    loo: OptionalKey[float] = UNSET
    loo_se: OptionalKey[float] = UNSET
    loo_gap: OptionalKey[float] = UNSET
    loo_gap_se: OptionalKey[float] = UNSET
    loo_warning: OptionalKey[str] = field(name="loo_doubt", default=UNSET)
    loo_diagnostics: LooDiagnostics | None = None

    def get_score(self, criterion: str) -> Score:
        """Return the score for `criterion`. It is empty if the criterion was not requested, and for `lrt`."""
        values: dict[str, tuple[Any, ...]] = {
            "aic": (self.aic,),
            "bic": (self.bic,),
            "icl": (self.icl,),
            "held_out": (
                self.held_out,
                self.held_out_se,
                self.held_out_gap,
                self.held_out_gap_se,
                self.held_out_warning,
            ),
            "loo": (self.loo, self.loo_se, self.loo_gap, self.loo_gap_se, self.loo_warning),
        }
        return Score(*(None if value is UNSET else value for value in values.get(criterion, ())))

    def set_held_out_score(self, score: Score) -> None:
        self.held_out, self.held_out_se, self.held_out_gap, self.held_out_gap_se, self.held_out_warning = score

    def set_loo_score(self, score: Score, diagnostics: LooDiagnostics) -> None:
        self.loo, self.loo_se, self.loo_gap, self.loo_gap_se, self.loo_warning = score
        self.loo_diagnostics = diagnostics


class LikelihoodRatioTest(Record):
    """`p_value`, `p_value_mcse` and `is_rejected` are None if too few replicates had a fit to reach the level."""

    null_component_count: int = field(name="null")
    alternative_component_count: int = field(name="alternative")
    statistic: float
    p_value: float | None
    p_value_mcse: float | None
    is_rejected: bool | None = field(name="rejected")
    replicate_count: int = field(name="replicates")
    failed_count: int = field(name="failed")
    null_statistics: Array = field(name="statistics")  # one for each replicate that had both fits


class SelectionRecord(DatasetRunRecord, kw_only=True):
    method: str
    selected_counts: dict[str, int | None] = field(name="best")  # for each requested criterion
    # For each criterion, every count that it cannot distinguish from its best, the selected one included.
    plausible_counts: dict[str, list[int]] = field(name="close")
    is_unanimous: bool = field(name="agree")
    candidates: list[CandidateRecord] = field(name="table")
    tests: list[LikelihoodRatioTest]
    findings: list[str]  # the verdict, then the remarks
    warnings: list[str]

    @property
    def verdict(self) -> str:
        return self.findings[0]

    @property
    def remarks(self) -> list[str]:
        return self.findings[1:]
