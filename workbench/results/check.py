"""The result of `workbench check`."""

from enum import StrEnum
from typing import Literal

from msgspec import field

from workbench.results.provenance import RunRecord
from workbench.results.record import Record
from workbench.utils.typing import Array


class CheckVerdict(StrEnum):
    EXACT = "exact"
    ASCENDING = "ascending"  # not the EM step, but monotone and with the same fixed points
    WRONG = "wrong"


class FaultLocation(StrEnum):
    CODE = "code"
    E_STEP = "E-step"
    M_STEP = "M-step"
    BOTH = "both"  # only for the check as a whole


class ErrorPattern(StrEnum):
    """A recognized kind of mistake. The values are saved as `slip`."""

    # In the code
    EXCEPTION = "raises"
    WRONG_KEYS = "keys"
    WRONG_SHAPE = "shape"
    NOT_SHARED = "not-shared"
    NOT_FINITE = "not-finite"
    OUTSIDE_SUPPORT = "outside"
    MUTATED_ARGUMENT = "changes-arguments"
    # In either step
    MISSING_WEIGHT = "missing-weight"
    SQUARED_WEIGHT = "weights-twice"
    HARD_ASSIGNMENT = "hard-assignment"
    PERMUTED_COMPONENTS = "order"
    SQUARE = "square"
    SQUARE_ROOT = "square-root"
    RECIPROCAL = "reciprocal"
    COMPLEMENT = "complement"
    WRONG_SIGN = "sign"
    # In the E-step
    POSTERIOR_FOR_PRIOR = "posterior-for-prior"
    PRIOR_FOR_POSTERIOR = "prior-for-posterior"
    UPDATED_WEIGHTS = "new-weights"
    MISSING_LOG = "log-missing"
    NOT_NORMALIZED = "not-normalised"
    WRONG_AXIS = "wrong-axis"
    OMITTED_ROW = "row-left-out"
    NORMALIZING_CONSTANT = "normalising-constant"
    TRIALS_FOR_FAILURES = "trials-for-failures"
    HALF = "half"
    DOUBLE = "double"
    LIKELIHOOD_OFFSET = "likelihood"
    # In the M-step
    FIXED_PARAMETER_CHANGED = "fixed"
    NOT_ADDITIVE = "not-a-sum"
    TWO_STEPS = "two-steps"
    PROPAGATED = "follows"  # the formula is correct, but one of its inputs is not
    OLD_VALUES = "old-values"
    UNCHANGED = "unchanged"
    ODDS = "odds"
    LOG = "log"
    INCREMENT = "change"
    NOT_DIVIDED = "not-divided"
    WRONG_DIVISOR = "wrong-count"
    BIAS_CORRECTION = "n-minus-1"
    ROUNDED = "rounded"
    UNIFORM = "uniform"
    EQUAL_TRIALS = "equal-trials"
    WEIGHTED_BY_TRIALS = "by-trials"
    POOLED = "pooled"
    PRIOR_INCLUDED = "prior-included"
    PRIOR_OMITTED = "prior-left-out"
    PRIOR_TWICE = "prior-twice"
    SMOOTHING = "smoothing"
    POSTERIOR_MEAN = "posterior-mean"
    STEP_LENGTH = "step-length"
    CONSTANT_FACTOR = "factor"
    CONSTANT_OFFSET = "offset"
    DIAGONAL = "diagonal"
    CLIPPED = "clipped"
    ONE_COMPONENT = "one-component"


class ViolationKind(StrEnum):
    """Why an update is not an ascent method."""

    INVALID_RESULT = "leaves"  # it raises an exception or leaves the parameter space
    FIXED_PARAMETER_CHANGED = "unfixes"
    OBJECTIVE_DECREASE = "falls"
    LEAVES_MAXIMUM = "moves"
    SPURIOUS_FIXED_POINT = "stalls"
    FROZEN_PARAMETER = "never-moves"
    LABEL_CYCLE = "swaps-labels"
    BOUNDED_PARAMETER = "bounded"  # by a floor, a cap or a clip


class CheckFinding(Record):
    location: FaultLocation | None = field(name="step")  # None if the two steps cannot be distinguished
    parameter_names: tuple[str, ...] = field(name="parameters")
    pattern: ErrorPattern | None = field(name="slip")  # None if no known pattern matches
    message: str

    @property
    def is_parameter_specific(self) -> bool:
        """Whether the finding concerns one parameter's formula. Its message then starts with that parameter's name."""
        is_about_whole_step = self.pattern in (ErrorPattern.TWO_STEPS, ErrorPattern.NOT_ADDITIVE)
        return self.location is FaultLocation.M_STEP and not is_about_whole_step


class Counterexample(Record):
    row_count: int = field(name="rows")
    data: dict[str, Array] | None  # None if there are too many rows to list
    prior: dict[str, Array] | None  # None for maximum likelihood
    start: dict[str, Array]
    responsibilities: Array | None  # [rows, components]
    expected_counts: Array
    actual: dict[str, Array] | None = field(name="yours")  # None if the update gave no result
    expected: dict[str, Array] = field(name="right")
    mismatch_masks: dict[str, Array] = field(name="wrong")


class ViolationRecord(Record):
    kind: ViolationKind
    objective_values: tuple[float | None, float | None] | None = field(name="heights")  # before and after a decrease
    example: Counterexample


class CheckRecord(RunRecord, kw_only=True):
    update_name: str = field(name="update")
    objective: Literal["mle", "map"]
    has_user_data: bool = field(name="own_data")
    component_count: int = field(name="components")
    verdict: CheckVerdict
    faulty_parameters: list[str] = field(name="faulty")
    fault_location: FaultLocation | None = field(name="blame")
    findings: list[CheckFinding]
    violation: ViolationRecord | None = field(name="objection")
    counterexample: Counterexample | None
    comparison_count: int = field(name="trials")
    failure_count: int = field(name="failed_trials")
    dataset_count: int = field(name="data_sets")
    max_scaled_error: float | None = field(name="largest_gap")
    notes: list[str]
