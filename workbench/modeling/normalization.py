"""One effect handler that rewrites a Pyro program into the normal form that the rest of the code expects.

In that form each parameter is a sample site outside the plate over rows. That plate holds every row, one enumerated
latent and the observed sites. Its `poutine.scale` is divided out, because it weights a row's marginal likelihood.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any, Self

import pyro.distributions as dist
import torch
from pyro.poutine.indep_messenger import CondIndepStackFrame
from pyro.poutine.messenger import Messenger
from pyro.poutine.reparam_messenger import ReparamMessenger
from pyro.poutine.runtime import _PYRO_STACK, apply_stack
from pyro.poutine.subsample_messenger import SubsampleMessenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Independent, constraints

from workbench.distributions import get_bijective_constraint
from workbench.errors import ModelError
from workbench.modeling.guarded_density import GuardedDistribution, requires_guard
from workbench.modeling.layout import ProgramForm
from workbench.modeling.site_distributions import (
    CircularUniform,
    ConstantDensity,
    Wrapper,
    get_base_distribution,
    split_log_sum,
    split_mixture,
)
from workbench.modeling.tensor_modes import DoublePrecisionMode, FiniteGradientMode, LogSumRecorder
from workbench.modeling.traces import Message, is_deterministic, is_discrete, is_in_plate

IMPLICIT_PLATE_NAME = "_rows"
_apply_reparam = ReparamMessenger._pyro_sample


class Normalizer(Messenger):
    """Normalizes one run of a program on `row_count` rows. It must be entered directly around the program."""

    def __init__(self, form: ProgramForm, row_count: int, permutes_imputed_values: bool = False) -> None:
        """`permutes_imputed_values` changes what a site with `obs_mask` returns, to test whether that is used."""
        super().__init__()
        self.form, self.row_count, self.permutes_imputed_values = form, row_count, permutes_imputed_values
        self.plate_sizes: dict[str, int | None] = {}  # as the program declares them
        self.imputed_site_names: list[str] = []
        self.uses_reparam = False
        self.log_sums = LogSumRecorder()
        self._values: dict[str, Tensor] = {}  # of the pyro.params and the observed sites
        self._row_scale: Tensor | float | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.enter_modes())
            if "logsumexp" in self.form.implicit_latents.values():
                stack.enter_context(self.log_sums)
            # A plate checks the length of its indices against its arguments, so no handler can change its size.
            _replace_attribute(stack, SubsampleMessenger, "_subsample", staticmethod(self._size_plate))
            # poutine.reparam changes a site before any handler outside the program sees it.
            _replace_attribute(stack, ReparamMessenger, "_pyro_sample", lambda *pair: self._reparameterize_site(*pair))
            self._exit_stack = stack.pop_all()
        return super().__enter__()

    def __exit__(self, *exception_info: Any) -> None:
        with self._exit_stack:
            super().__exit__(*exception_info)

    @contextmanager
    def enter_modes(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.form.has_zero_densities:
                stack.enter_context(FiniteGradientMode())
            if self.form.has_low_precision:
                stack.enter_context(DoublePrecisionMode())
            yield

    def _size_plate(self, name: str, size: int | None = None, *_: Any) -> tuple[int, int, Tensor | None]:
        """Return a plate's size, subsample size and indices, without subsampling."""
        self.plate_sizes[name] = size = None if size is None else int(size)
        size = self.row_count if name == self.form.row_plate_name else size
        return (-1, -1, None) if size is None else (size, size, torch.arange(size))

    def _reparameterize_site(self, handler: ReparamMessenger, msg: Message) -> None:
        self.uses_reparam = True
        if msg["name"] in self.form.hierarchical_site_names:
            # Pyro stores state on the reparameterizer, which would change the checksum of a callable model.
            reparam = handler.config.get(msg["name"]) if isinstance(handler.config, dict) else handler.config(msg)
            handler = copy(handler)
            handler.config = {msg["name"]: copy(reparam)}
            _apply_reparam(handler, msg)

    def _pyro_param(self, msg: Message) -> None:
        """Replace a pyro.param by a sample site with a flat prior, and never touch the parameter store."""
        name, (_, *initializers) = msg["name"], msg["args"]
        if name not in self._values:
            if "$$$" in name:
                raise ModelError(f"Site {name!r} belongs to a pyro.module. Declare each tensor with pyro.param.")
            if not initializers:
                raise ModelError(f"Site {name!r} is a pyro.param without an initial value. Pass one to pyro.param.")
            value = initializers[0]() if callable(initializers[0]) else initializers[0]
            value = torch.as_tensor(value).detach().double()
            # LocScaleReparam's learnable degree of centering changes the coordinates, and not the model.
            if not (name.endswith("_centered") and any(isinstance(item, ReparamMessenger) for item in _PYRO_STACK)):
                is_circular = name in self.form.circular_site_names
                support = constraints.real if is_circular else get_bijective_constraint(msg["kwargs"]["constraint"])
                value = self._sample_site(name, ConstantDensity(support, value, value.dim()), {"_is_param": True})
            self._values[name] = value
        msg.update(value=self._values[name], done=True, stop=True)

    def _pyro_sample(self, msg: Message) -> None:
        name, form = msg["name"], self.form
        if site_is_subsample(msg) or self._hide_imputation(msg):
            return
        # A sequential plate is only a loop, and Pyro's autoguides reject it.
        msg["cond_indep_stack"] = tuple(frame for frame in msg["cond_indep_stack"] if frame.vectorized)
        if name in form.hierarchical_site_names and _is_reparameterized(msg):
            msg["infer"]["_deterministic"] = True
        if is_deterministic(msg):
            return
        if name in form.unplated_site_names:
            self._add_row_plate(msg)
        if name in form.circular_site_names:
            msg["fn"] = CircularUniform(msg["fn"])
        if is_row_site := is_in_plate(msg, form.row_plate_name):
            self._divide_out_scale(msg)
        if not msg["is_observed"] and is_discrete(msg):
            # TraceEnum_ELBO ignores the mask of an enumerated site, so that a masked row has likelihood 1.
            msg["mask"] = None
            msg["infer"] = {**msg["infer"], "enumerate": "parallel", "expand": False, "num_samples": None}
            return
        msg["infer"].pop("enumerate", None)  # config_enumerate(num_samples=...) marks continuous sites too
        is_observed = is_row_site and msg["is_observed"]
        if msg["is_observed"]:
            self._values[name] = msg["value"]
        elif get_bijective_constraint(support := msg["fn"].support) is not support:
            msg["fn"] = Wrapper(msg["fn"])
        if is_observed:
            while isinstance(msg["fn"], dist.MaskedDistribution):
                mask, msg["fn"] = msg["fn"]._mask, msg["fn"].base_dist
                msg["mask"] = mask if msg["mask"] is None else msg["mask"] & mask
            if name in form.implicit_latents:
                self._sample_implicit_latent(msg)
        is_guarded = is_observed and (form.has_zero_densities or msg["mask"] is not None or requires_guard(msg["fn"]))
        if is_guarded or form.has_low_precision:
            msg["fn"] = GuardedDistribution(msg["fn"], self.enter_modes, msg["mask"], is_observed)

    def _hide_imputation(self, msg: Message) -> bool:
        """Hide the latent that `obs_mask` adds for the masked cells. Its density integrates to 1."""
        name = msg["name"].removesuffix("_unobserved")
        if name == msg["name"] or msg["is_observed"] or (value := self._values.get(f"{name}_observed")) is None:
            return False
        self.imputed_site_names.append(name)
        msg.update(value=value, done=True, stop=True)
        return True

    def _pyro_post_sample(self, msg: Message) -> None:
        if self.permutes_imputed_values and msg["name"] in self.imputed_site_names:
            msg["value"] = msg["value"].flip(0)

    def _add_row_plate(self, msg: Message) -> None:
        distribution, shape = msg["fn"], msg["value"].shape
        if isinstance(distribution, dist.Unit):
            shape, msg["value"] = (self.row_count, 0), torch.zeros(self.row_count, 0)
        if isinstance(distribution, Independent) and len(distribution.event_shape) == len(shape):
            distribution = distribution.base_dist
        batch_shape = shape[: len(shape) - len(distribution.event_shape)]
        msg["fn"] = distribution.expand(batch_shape).to_event(len(batch_shape) - 1)
        msg["cond_indep_stack"] = (CondIndepStackFrame(IMPLICIT_PLATE_NAME, -1, self.row_count, 0, self.row_count),)

    def _divide_out_scale(self, msg: Message) -> None:
        """Take the scale of the plate's first site as the rows' weight, and make each site's scale relative to it."""
        if self._row_scale is None:
            self._row_scale = msg["scale"]
        msg["infer"]["_row_scale"] = self._row_scale
        if isinstance(msg["scale"], Tensor) or isinstance(self._row_scale, Tensor):
            msg["scale"] = torch.where(msg["scale"] == self._row_scale, 1.0, msg["scale"] / self._row_scale)
        else:
            msg["scale"] = 1.0 if msg["scale"] == self._row_scale else msg["scale"] / self._row_scale

    def _sample_implicit_latent(self, msg: Message) -> None:
        match self.form.implicit_latents[msg["name"]], self.log_sums.last_call:
            case "mixture", _:
                parts = split_mixture(msg["fn"])
            case "logsumexp", log_sum if log_sum is not None:
                parts = split_log_sum(log_sum.terms.reshape(self.row_count, -1))
            case _:
                parts = None
        prior, select_component = parts or (dist.Categorical(torch.ones(1)), lambda _: msg["fn"])
        frames = msg["cond_indep_stack"]
        frames = frames if parts else tuple(frame for frame in frames if frame.name == self.form.row_plate_name)
        shape = [1] * max(-frame.dim for frame in frames)
        for frame in frames:
            shape[frame.dim] = frame.size
        infer = {"enumerate": "parallel", "expand": False, "_row_scale": self._row_scale}
        component = select_component(self._sample_site(f"{msg['name']}.component", prior.expand(shape), infer, frames))
        msg["fn"] = component.expand(torch.broadcast_shapes(component.batch_shape, shape))

    def _sample_site(self, name: str, distribution: Any, infer: Message, frames: tuple = ()) -> Tensor:
        """Sample a new site that only the handlers outside this one see."""
        msg = {"type": "sample", "name": name, "fn": distribution, "args": (), "kwargs": {}, "value": None}
        msg |= {"is_observed": False, "infer": infer, "scale": 1.0, "mask": None, "cond_indep_stack": frames}
        msg |= {"done": False, "stop": False, "continuation": None}
        inner_handlers = _PYRO_STACK[(index := _PYRO_STACK.index(self)) :]
        del _PYRO_STACK[index:]
        try:
            apply_stack(msg)
        finally:
            _PYRO_STACK.extend(inner_handlers)
        return msg["value"]


def _replace_attribute(stack: ExitStack, owner: type, name: str, value: Any) -> None:
    stack.callback(setattr, owner, name, vars(owner)[name])
    setattr(owner, name, value)


def _is_reparameterized(msg: Message) -> bool:
    """Return whether poutine.reparam has replaced the site by a function of other sites."""
    base = get_base_distribution(msg["fn"])
    return isinstance(base, dist.Delta) and base.v is msg["value"]
