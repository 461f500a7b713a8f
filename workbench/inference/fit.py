"""The result that every method returns."""

from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum, auto
from typing import Self

from workbench.errors import InputError, ModelError
from workbench.numerics.active_set import ObjectiveTrace
from workbench.utils.typing import Array, Arrays


class Status(StrEnum):
    """The values are saved as `status`."""

    CONVERGED = "converged"
    NOT_CONVERGED = "not-converged"
    DEGENERATE = "degenerate"
    SKIPPED = "skipped"
    FAILED = "failed"


class ReasonCode(StrEnum):
    """The cause of a status other than `CONVERGED`."""

    # Degenerate
    EMPTY_COMPONENT = auto()
    COLLAPSE = auto()
    SPURIOUS_MAXIMUM = auto()
    UNBOUNDED_PRIOR = auto()
    NONFINITE_LIKELIHOOD = auto()
    # Not converged
    ITERATION_LIMIT = auto()
    POOR_MIXING = auto()
    INCOMPLETE_MODE_COVERAGE = auto()
    SADDLE_POINT = auto()
    BOUNDARY_POINT = auto()
    NONSTATIONARY = auto()
    REPORTED_BY_FUNCTION = auto()
    # Skipped
    UNAVAILABLE = auto()
    # Failed
    OBJECTIVE_DECREASE = auto()
    DENSITY_MISMATCH = auto()
    INVALID_INPUT = auto()
    MODEL_ERROR = auto()
    INTERNAL_ERROR = auto()


@dataclass(frozen=True)
class Degeneracy:
    """The reason that an optimum is not a valid estimate."""

    kind: ReasonCode
    message: str


@dataclass(frozen=True, eq=False)
class Optimum:
    """A distinct end point of one or more starts. The iteration count and the trace are those of one of them."""

    parameters: Arrays
    objective_value: float
    start_fraction: float
    is_converged: bool
    iteration_count: int = 0
    objective_trace: ObjectiveTrace = ()
    degeneracy: Degeneracy | None = None


@dataclass(frozen=True)
class SamplerDiagnostics:
    min_bulk_ess: float
    min_tail_ess: float
    max_r_hat: float
    divergence_count: int
    trajectory_count: int  # after warm-up, over all chains
    warmup_count: int = 0  # draws per chain
    mode_count: int | None = None  # None for a sampler that does not move between modes


@dataclass(frozen=True)
class VariationalDiagnostics:
    elbo: float
    elbo_mcse: float
    pareto_k: float


@dataclass(frozen=True, eq=False)
class Fit:
    status: Status
    reason: str | None = None
    reason_code: ReasonCode | None = None
    _: KW_ONLY
    parameters: Arrays | None = None  # an optimizer's estimate of the free sites, before relabeling
    draws: Array | None = None  # a posterior method's unconstrained vectors, [chains, draws, size]
    optima: tuple[Optimum, ...] = ()  # best first
    iteration_count: int = 0
    objective_trace: ObjectiveTrace = ()
    diagnostics: SamplerDiagnostics | VariationalDiagnostics | None = None
    draw_statistics: Arrays = field(default_factory=dict)  # each [chains, draws]
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    setup_seconds: float = 0.0

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        match error:
            case ModelError():
                reason_code = ReasonCode.MODEL_ERROR
            case InputError():
                reason_code = ReasonCode.INVALID_INPUT
            case _:
                reason_code = ReasonCode.INTERNAL_ERROR
        return cls(Status.FAILED, describe_error(error), reason_code)

    @classmethod
    def from_degeneracy(cls, degeneracy: Degeneracy, optima: tuple[Optimum, ...] = ()) -> Self:
        return cls(Status.DEGENERATE, degeneracy.message, degeneracy.kind, optima=optima)

    @property
    def has_estimate(self) -> bool:
        return self.parameters is not None or self.draws is not None

    def with_failure(self, reason: str | None, reason_code: ReasonCode | None) -> Self:
        """Return a failed copy without the estimate."""
        return replace(self, status=Status.FAILED, reason=reason, reason_code=reason_code, parameters=None, draws=None)


def describe_error(error: Exception) -> str:
    """Return the message of an error in the user's input or code, and label any other as internal."""
    return str(error) if isinstance(error, InputError) else f"internal error ({type(error).__name__}: {error})"
