"""Run a program on generated columns, to observe how it uses them before any data is read."""

import io
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Distribution, biject_to

from workbench.data.column_kinds import ColumnKind
from workbench.errors import InputError, ModelError
from workbench.modeling.isolation import isolate_global_state, seed_torch, set_validation
from workbench.modeling.layout import ProgramForm
from workbench.modeling.normalization import Normalizer
from workbench.modeling.program_form import find_program_form
from workbench.modeling.program_signature import ProgramFunction
from workbench.modeling.traces import Message, compute_log_prob, is_deterministic, is_discrete, is_factor
from workbench.modeling.user_functions import UserFunction
from workbench.utils.typing import Array

# A prime that no other axis is likely to have.
PROBE_ROW_COUNT = 59
DECLARED_WIDTH = 3  # the first to be tried for a column that is declared multivariate


class ValueDomain(Enum):
    """The range of a generated column."""

    BINARY = auto()
    UNIT_INTERVAL = auto()
    SIMPLEX = auto()
    POSITIVE_INTEGER = auto()
    POSITIVE = auto()
    REAL = auto()


@dataclass(frozen=True)
class ColumnSpec:
    width: int | None = None  # None means the shape [rows]
    dtype: str = "float64"
    domain: ValueDomain = ValueDomain.BINARY
    seed: int = 0
    changes_last_row: bool = False

    def generate_column(self, key: str) -> Array:
        rng = np.random.default_rng([self.seed, zlib.crc32(str(key).encode())])
        values = rng.uniform(0.05, 0.95, (PROBE_ROW_COUNT,) if self.width is None else (PROBE_ROW_COUNT, self.width))
        if self.changes_last_row:
            values[-1] = 1 - values[-1]
        match self.domain:
            case ValueDomain.BINARY:
                return values.round()
            case ValueDomain.UNIT_INTERVAL:
                return values
            case ValueDomain.SIMPLEX:
                return values if self.width is None else values / values.sum(-1, keepdims=True)
            case ValueDomain.POSITIVE_INTEGER:
                return np.ceil(5 * values)
            case ValueDomain.POSITIVE:
                return 2 + 5 * values
            case ValueDomain.REAL:
                return 6 * values - 3


def create_column_spec(kind: ColumnKind) -> ColumnSpec:
    """Return the spec of a column whose kind is declared."""
    domain = ValueDomain.UNIT_INTERVAL if kind.is_real else ValueDomain.BINARY
    return ColumnSpec(
        DECLARED_WIDTH if kind.is_multivariate else None,
        domain=ValueDomain.POSITIVE_INTEGER if kind is ColumnKind.TRIALS else domain,
    )


class Observation(NamedTuple):
    distribution: Any
    value: Tensor


@dataclass
class ProbeResult:
    specs: dict[str, ColumnSpec] = field(default_factory=dict)  # of the columns that were requested
    sites: dict[str, Message] = field(default_factory=dict)  # the sample sites, up to the error if there is one
    axis_sizes: set[int] = field(default_factory=set)  # of the values of all sites
    log_prob_calls: list[Observation] = field(default_factory=list)  # the program's own, as for a factor
    error: Exception | None = None

    @property
    def observed_sites(self) -> list[Message]:
        """The observed sites and factors that have a term for each row."""
        return [
            site
            for site in self.sites.values()
            if site["is_observed"]
            and not is_deterministic(site)
            and PROBE_ROW_COUNT in (*site["value"].shape, *site["fn"].batch_shape)
        ]

    @property
    def observations(self) -> list[Observation]:
        """The values with a term for each row, and the distributions that score them."""
        sites = [Observation(site["fn"], site["value"]) for site in self.observed_sites if not is_factor(site)]
        return sites + [call for call in self.log_prob_calls if PROBE_ROW_COUNT in call.value.shape]

    @property
    def row_latents(self) -> list[Message]:
        return [
            site for site in self.sites.values() if not site["is_observed"] and PROBE_ROW_COUNT in site["value"].shape
        ]

    @property
    def has_valid_shapes(self) -> bool:
        """Whether the program ran, and each observation has the shape of its distribution and of its plates."""
        # With one value for each row, `x.shape[-1]` is the row count, and would size a parameter.
        has_row_sized_parameter = any(
            all(frame.size != PROBE_ROW_COUNT for frame in site["cond_indep_stack"]) for site in self.row_latents
        )
        has_run = self.error is None and bool(self.observed_sites)
        return has_run and not has_row_sized_parameter and all(map(_has_valid_shape, self.observed_sites))

    @property
    def is_valid(self) -> bool:
        latents = self.row_latents
        return self.has_valid_shapes and len(latents) <= 1 and all(site["fn"].has_enumerate_support for site in latents)

    def compute_row_terms(self) -> Array:
        """Return the log density of each row's observations. The shapes must be valid."""
        with isolate_global_state(), torch.no_grad():
            log_probs = [compute_log_prob(site) for site in self.observed_sites]
            terms = [
                item.movedim(item.shape.index(PROBE_ROW_COUNT), 0).reshape(PROBE_ROW_COUNT, -1) for item in log_probs
            ]
        return torch.cat(terms, 1).numpy()

    @property
    def component_count(self) -> int:
        for site in self.row_latents:
            if site["fn"].has_enumerate_support:
                return len(site["fn"].enumerate_support(expand=False))
        return 1


@dataclass(frozen=True)
class Probe:
    function: ProgramFunction  # without formats
    default_prior: UserFunction | None
    settings: Mapping[str, Any]
    component_count: int = 2
    specs: Mapping[str, ColumnSpec] = field(default_factory=dict)
    levels: tuple[int, ...] = ()

    def replace_spec(self, key: str, **changes: Any) -> Probe:
        return replace(self, specs={**self.specs, key: replace(self.specs[key], **changes)})

    def run(self) -> ProbeResult:
        """Run the program once, with the same parameter values for any columns. Its output is discarded."""
        result, stdout = ProbeResult(), io.StringIO()

        def generate_array(key: str) -> Array:
            return result.specs.setdefault(key, self.specs.get(key, ColumnSpec())).generate_column(key)

        def generate_tensor(key: str) -> Tensor:
            return torch.from_numpy(generate_array(key)).to(getattr(torch, result.specs[key].dtype))

        arguments = {**self.settings, "components": self.component_count, "levels": self.levels, "prior": {}}
        with (
            isolate_global_state(),
            seed_torch(0),
            _record_log_prob_calls(result.log_prob_calls),
            poutine.trace() as tracer,
        ):
            try:
                if hook := self.default_prior:
                    arrays = _LazyColumns(generate_array)
                    arrays.update({key: generate_array(key) for key in self.function.column_names})
                    hook_arguments = {"data": arrays, "counts": np.ones(PROBE_ROW_COUNT)}
                    constants = hook.call(hook.select_arguments(arguments | hook_arguments), stdout)
                    arguments["prior"] = {
                        name: torch.from_numpy(np.array(value, dtype=np.float64)) for name, value in constants.items()
                    }

                def call_program() -> None:
                    data = _LazyColumns(generate_tensor)
                    self.function.call(self.function.select_arguments(arguments | {"data": data}), stdout)

                form = ProgramForm()
                with suppress(ModelError):  # the run below records the sites up to the error
                    form = find_program_form(call_program, PROBE_ROW_COUNT)
                result.log_prob_calls.clear()
                with _ProbeMessenger(), Normalizer(form, PROBE_ROW_COUNT):
                    call_program()
            except (InputError, AttributeError, TypeError, ValueError) as error:
                result.error = error
        for name, site in dict[str, Any](tracer.trace.nodes).items():
            if isinstance(site.get("value"), Tensor) and not site_is_subsample(site):
                result.axis_sizes.update(site["value"].shape)
                if site["type"] == "sample":
                    result.sites[name] = site
                    result.axis_sizes.update(site["fn"].event_shape)
        return result


@contextmanager
def _record_log_prob_calls(calls: list[Observation]) -> Iterator[None]:
    """Record each `log_prob` through the hook by which it validates its value. Nothing is validated."""
    initialize = Distribution.__init__

    def initialize_without_validation(
        self: Any, batch_shape: Any = (), event_shape: Any = (), *_: Any, **__: Any
    ) -> None:
        initialize(self, torch.Size(batch_shape), torch.Size(event_shape), validate_args=False)
        self._validate_args = True

    def record_call(self: Any, value: Tensor) -> None:
        calls.append(Observation(self, value))

    with set_validation(False), ExitStack() as stack:
        for name, method in {"__init__": initialize_without_validation, "_validate_sample": record_call}.items():
            stack.callback(setattr, Distribution, name, getattr(Distribution, name))
            setattr(Distribution, name, method)
        yield


def _has_valid_shape(site: Message) -> bool:
    distribution, frames = site["fn"], [frame for frame in site["cond_indep_stack"] if frame.vectorized]
    plate_shape = [1] * max((-frame.dim for frame in frames), default=0)
    for frame in frames:
        plate_shape[frame.dim] = frame.size
    is_row_wise = plate_shape.count(PROBE_ROW_COUNT) == 1 and PROBE_ROW_COUNT not in distribution.event_shape
    has_batch_shape = list(distribution.batch_shape) == plate_shape
    # A value that only broadcasts against its distribution would be counted several times.
    return is_row_wise and has_batch_shape and (is_factor(site) or site["value"].shape == distribution.shape())


class _LazyColumns(dict[str, Any]):
    """Generates each column when it is first read."""

    def __init__(self, generate_column: Callable[[str], Any]) -> None:
        super().__init__()
        self._generate_column = generate_column

    def __missing__(self, key: str) -> Any:
        if not isinstance(key, str):  # the program expects a tensor
            raise KeyError(key)
        return self.setdefault(key, self._generate_column(key))


class _ProbeMessenger(Messenger):
    """Gives every latent site a value that does not depend on the data."""

    def _pyro_sample(self, msg: Message) -> None:
        distribution = msg["fn"]
        if msg["value"] is None and distribution.has_enumerate_support:
            support = distribution.enumerate_support(expand=False)
            # Alternating values let every component use the columns.
            indices = torch.arange(distribution.batch_shape.numel()).reshape(distribution.batch_shape) % len(support)
            msg["value"] = support.reshape(len(support), *distribution.event_shape)[indices]
        elif msg["value"] is None and not is_discrete(msg):
            try:
                transform = biject_to(distribution.support)
            except NotImplementedError:
                return
            msg["value"] = transform(0.3 * torch.randn(transform.inverse_shape(distribution.shape())))
