"""The registry of fitting methods. A new method is one module in `workbench.inference.methods` and one entry here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any

from workbench.errors import InputError


class MethodKind(Enum):
    OPTIMIZER = auto()  # returns a point estimate
    SAMPLER = auto()  # returns Markov chains with consistent component labels
    VARIATIONAL = auto()  # returns independent draws from a fitted approximation


class Target(StrEnum):
    """What a method estimates. The values are saved as `target`."""

    MLE = "mle"
    MAP = "map"
    POSTERIOR = "posterior"
    CLASSIFICATION = "classification"

    @property
    def uses_prior(self) -> bool:
        return self in (Target.MAP, Target.POSTERIOR)


@dataclass(frozen=True)
class MethodSpec:
    description: str
    kind: MethodKind
    target: Target
    module: str  # in workbench.inference.methods; defines fit_problem(problem, **arguments)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    partners: tuple[str, ...] = ()  # it is compared with the first of these that has an estimate
    is_default: bool = True
    is_hand_written: bool = False  # uses the model file's formulas, and never Pyro's gradients
    supports_batching: bool = False  # its module also defines fit_problems(problems, **arguments)


# The order sets each method's plot style, and the first optimizer with an estimate sets the component labels.
METHODS = {
    "em": MethodSpec(
        "hand-written closed-form EM for the maximum likelihood",
        MethodKind.OPTIMIZER,
        Target.MLE,
        module="em",
        partners=("mle",),
        is_hand_written=True,
        supports_batching=True,
    ),
    "mle": MethodSpec(
        "the Pyro program's likelihood maximised by gradients", MethodKind.OPTIMIZER, Target.MLE, module="gradient"
    ),
    "em-map": MethodSpec(
        "hand-written closed-form EM for the posterior mode",
        MethodKind.OPTIMIZER,
        Target.MAP,
        module="em",
        arguments={"with_prior": True},
        partners=("map", "pyro-map"),
        is_hand_written=True,
        supports_batching=True,
    ),
    "map": MethodSpec(
        "the posterior mode through Pyro's AutoDelta",
        MethodKind.OPTIMIZER,
        Target.MAP,
        module="gradient",
        arguments={"with_prior": True},
    ),
    "svi": MethodSpec(
        "Pyro's full-rank Gaussian guide, fitted to the ELBO",
        MethodKind.VARIATIONAL,
        Target.POSTERIOR,
        module="svi",
        partners=("mcmc", "pyro-nuts"),
    ),
    "mcmc": MethodSpec(
        "adaptive Hamiltonian Monte Carlo on the traced Pyro program",
        MethodKind.SAMPLER,
        Target.POSTERIOR,
        module="mcmc",
        partners=("pyro-nuts",),
    ),
    "pyro-nuts": MethodSpec(
        "Pyro's own NUTS, as a slow reference", MethodKind.SAMPLER, Target.POSTERIOR, module="nuts", is_default=False
    ),
    "hard-em": MethodSpec(
        "EM with each row given wholly to its likeliest component",
        MethodKind.OPTIMIZER,
        Target.CLASSIFICATION,
        module="em",
        arguments={"hard": True},
        is_default=False,
        is_hand_written=True,
        supports_batching=True,
    ),
    "pyro-map": MethodSpec(
        "Pyro's own SVI loop with AutoDelta, as a slow reference",
        MethodKind.OPTIMIZER,
        Target.MAP,
        module="stock_map",
        partners=("map",),
        is_default=False,
    ),
    "pyro-svi": MethodSpec(
        "Pyro's own SVI loop with AutoMultivariateNormal, as a slow reference",
        MethodKind.VARIATIONAL,
        Target.POSTERIOR,
        module="stock_svi",
        partners=("svi", "mcmc", "pyro-nuts"),
        is_default=False,
    ),
}
DEFAULT_METHODS = tuple(name for name, spec in METHODS.items() if spec.is_default)
ALL_METHODS = "all"
# The user's step. It has no entry in `METHODS`, because its function and its target belong to one comparison.
UPDATE_METHOD = "update"


def list_method_names() -> list[str]:
    """Return every name that a comparison's fits can have, in the order of the registry."""
    return [*METHODS, UPDATE_METHOD]


def build_update_spec(step: Any, target: Target) -> MethodSpec:
    """Return the entry for the user's bound `step`. Its partners are the Pyro optimizers with the same `target`."""
    key = (MethodKind.OPTIMIZER, target, False)
    return MethodSpec(
        "a user-supplied EM step",
        MethodKind.OPTIMIZER,
        target,
        module="update",
        arguments={"step": step, "with_prior": target.uses_prior},
        partners=tuple(name for name, spec in METHODS.items() if (spec.kind, spec.target, spec.is_hand_written) == key),
        is_hand_written=True,
    )


def parse_method_names(requested: str | Iterable[str] | None) -> list[str]:
    """Return the distinct method names in `a,b` or in a list. None means the defaults, and `all` the registry."""
    if requested is None:
        return list(DEFAULT_METHODS)
    words = requested.split(",") if isinstance(requested, str) else requested
    names = list(dict.fromkeys(filter(None, (str(word).strip().lower().replace("_", "-") for word in words))))
    unknown_names = [name for name in names if name not in (*list_method_names(), ALL_METHODS)]
    if unknown_names or not names:
        choices = ", ".join([*METHODS, ALL_METHODS])
        raise InputError(f"There is no method {(unknown_names or [''])[0]!r}. Choose from: {choices}.")
    return list(dict.fromkeys(name for word in names for name in (METHODS if word == ALL_METHODS else [word])))


def find_optimizer(target: Target, *, is_hand_written: bool) -> str:
    """Return the name of the first optimizer for `target`: EM if `is_hand_written`, else the gradient method."""
    key = (MethodKind.OPTIMIZER, target, is_hand_written)
    return next(name for name, spec in METHODS.items() if (spec.kind, spec.target, spec.is_hand_written) == key)
