"""The result of `workbench study`. A field that ends in `_mcse` is a Monte Carlo standard error."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType, field

from workbench.results.record import Record
from workbench.utils.typing import Array

NOMINAL_COVERAGE = 0.95
MAX_FAILURE_RATE_EXCESS = 0.1  # a method that fails this much more often than another cannot beat it


class MeasureName(StrEnum):
    # Of one parameter
    BIAS = "bias"
    EMPIRICAL_SE = "empirical_se"
    MODEL_SE = "model_se"
    RMSE = "rmse"
    COVERAGE = "coverage"  # also of a whole fit
    WIDTH = "width"
    # Of a whole fit
    ERROR = "error"
    HELD_OUT_LOSS = "held_out_loss"
    ACCURACY = "accuracy"
    BEST_OPTIMUM = "best_optimum"
    SECONDS = "seconds"
    FAILURE_RATE = "failure_rate"


class RankingVerdict(StrEnum):
    DECIDED = "decided"  # the leaders beat the other methods, directly or through a chain of wins
    TIE = "tie"  # every pair was tested, and no difference is significant
    CYCLE = "cycle"  # significant differences contradict each other
    UNDECIDED = "undecided"  # two leaders have too few replicates in common for their comparison to count


class CalibrationVerdict(StrEnum):
    CALIBRATED = "calibrated"
    MISCALIBRATED = "miscalibrated"
    INCONCLUSIVE = "inconclusive"


class CellKey(NamedTuple):
    """One scenario at one sample size. The fields are the leading fields of `CellRow`."""

    scenario: str
    row_count: int
    trial_count: int | None


class CellRow(Record):
    scenario: str
    row_count: int = field(name="rows")
    trial_count: int | None = field(name="trials")

    @property
    def cell(self) -> CellKey:
        return CellKey(self.scenario, self.row_count, self.trial_count)


class MethodRow(CellRow):
    method: str


class ParameterSummary(MethodRow):
    parameter: str
    truth: float | None  # None if it is unknown or differs between replicates
    mean: float | None
    mean_mcse: float | None
    bias: float | None
    bias_mcse: float | None
    empirical_se: float | None
    empirical_se_mcse: float | None
    model_se: float | None
    model_se_mcse: float | None
    rmse: float | None
    rmse_mcse: float | None
    coverage: float | None
    coverage_mcse: float | None
    width: float | None
    width_mcse: float | None
    coverage_of_all: float | None  # counts a replicate without an interval as not covered
    coverage_of_all_mcse: float | None
    interval_count: int = field(name="intervals")
    replicate_count: int = field(name="replicates")
    failure_count: int = field(name="failures")  # fits without an estimate, including the degenerate ones
    degenerate_count: int = field(name="degenerate")
    not_converged_count: int = field(name="not_converged")


class MethodPerformance(MethodRow):
    error: float | None  # the RMSE over all parameters, relative to the cell's average method
    error_mcse: float | None
    coverage: float | None
    coverage_mcse: float | None
    held_out: float | None
    held_out_mcse: float | None
    held_out_loss: float | None
    held_out_loss_mcse: float | None
    accuracy: float | None
    accuracy_mcse: float | None
    best_optimum: float | None
    best_optimum_mcse: float | None
    seconds: float | None
    seconds_mcse: float | None
    failure_rate: float | None
    failure_rate_mcse: float | None
    replicate_count: int = field(name="replicates")
    failure_count: int = field(name="failures")
    degenerate_count: int = field(name="degenerate")
    not_converged_count: int = field(name="not_converged")
    missing_interval_count: int = field(name="without_interval")
    infinite_loss_count: int = field(name="impossible_held_out")
    setup_seconds: float
    is_identifiable: bool = field(name="identifiable")


class PairedDifference(MethodRow):
    """`method` minus `versus`, on the replicates in which both have a value."""

    versus: str
    measure: MeasureName
    parameter: str | None  # None for a measure of the whole fit
    difference: float | None
    difference_mcse: float | None
    pair_count: int = field(name="pairs")
    is_significant: bool = field(name="beyond_noise")


class Ranking(CellRow):
    """Both lists start with the best method."""

    criterion: MeasureName
    best_methods: list[str] = field(name="leaders")  # no method beats these; empty only in a cycle
    other_methods: list[str] = field(name="behind")
    # Release 1.0.0 did not write these.
    verdict: RankingVerdict | UnsetType = UNSET
    failing_methods: list[str] | UnsetType = field(default=UNSET, name="behind_by_failures")  # among `other_methods`

    def get_verdict(self) -> RankingVerdict:
        if self.verdict is not UNSET:
            return self.verdict
        return RankingVerdict.DECIDED if self.other_methods else RankingVerdict.TIE


class FailureGroup(MethodRow):
    """Fits that did not converge, with one status and one kind of reason."""

    status: str
    fit_count: int = field(name="count")
    first_replicate: int = field(name="example")  # counted from 1
    reason: str | None  # of that replicate


class RankTest(Record):
    """The uniformity test of one quantity's ranks."""

    name: str
    p_value: float
    is_inside_band: bool = field(name="inside")
    ecdf: Array  # [grid]


class Calibration(MethodRow):
    verdict: CalibrationVerdict
    p_value: float  # with the Bonferroni correction over the quantities
    fit_count: int = field(name="fits")
    replicate_count: int = field(name="replicates")
    level: float
    band: Array  # [2, grid]: the simultaneous lower and upper limits of the ECDF
    quantities: list[RankTest]


class ZipPlot(MethodRow):
    """Interval endpoints minus the truth. The intervals that cover it by the widest margin come first."""

    parameter: str
    lower: Array
    upper: Array


class StudyOptions(Record):
    """The arguments of the call. None means that the design's own value applies, or that there is no file."""

    file: str | None
    replicates: int | None
    methods: str | Sequence[str] | None
    seed: int | None


class StudyHeader(Record):
    format: int
    kind: str
    name: str
    model: str
    seed: int
    held_out: int
    methods: list[dict[str, Any]]  # these and the scenarios have the keys of the study file
    scenarios: list[dict[str, Any]]
    files: dict[str, str]  # checksums
    versions: dict[str, str]
    description: str
    replicates: int
    fingerprint: str
    options: StudyOptions

    @property
    def method_names(self) -> list[str]:
        return [method["name"] for method in self.methods]


class StudyRecord(StudyHeader):
    plotted_parameters: list[str] = field(name="plotted")
    summary: list[ParameterSummary]
    performance: list[MethodPerformance]
    differences: list[PairedDifference]
    rankings: list[Ranking] = field(name="standings")
    failure_groups: list[FailureGroup] = field(name="troubles")
    calibration: list[Calibration]
    zip_plots: list[ZipPlot] = field(name="zips")

    @property
    def ranks_by_failures(self) -> bool:
        """Whether failures count in the rankings. In those of release 1.0.0 they do not."""
        return all(ranking.verdict is not UNSET for ranking in self.rankings)
