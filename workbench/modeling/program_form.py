"""Find, from trial runs, what normalization has to change in a program."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch.distributions import MixtureSameFamily, biject_to

from workbench.errors import ModelError
from workbench.modeling.guarded_density import requires_guard
from workbench.modeling.isolation import set_validation
from workbench.modeling.layout import ProgramForm
from workbench.modeling.normalization import IMPLICIT_PLATE_NAME, Normalizer
from workbench.modeling.site_distributions import get_base_distribution, split_mixture
from workbench.modeling.tensor_modes import DoublePrecisionMode, LogSum
from workbench.modeling.traces import Message, is_deterministic, is_discrete, is_factor, is_in_plate


def find_program_form(run: Callable[[], Any], row_count: int) -> ProgramForm:
    """Return the form of the program that `run` calls on `row_count` rows. Call inside isolation."""
    first_trial = _Trial(run, row_count, None)
    # The size of the plate over rows may be a constant, or absent, so each plate is tried with the number of rows.
    sizes = first_trial.normalizer.plate_sizes
    for name in sorted(sizes, key=lambda name: (sizes[name] != row_count, -(sizes[name] or 0))):
        trial = first_trial if sizes[name] == row_count else _Trial(run, row_count, name)
        if trial.error is None and any(is_in_plate(site, name) for site in trial.row_observations):
            return trial.build_form(name, ())
        if trial is first_trial and trial.error is not None:
            break
    if first_trial.error is not None:
        raise first_trial.error
    sites = first_trial.sites.values()
    if sum(site["is_observed"] for site in sites) >= row_count:
        name = next(site["name"] for site in reversed(sites) if site["is_observed"])
        raise ModelError(
            f"Site {name!r} is observed in a loop over the rows. Observe all the rows at one site, inside "
            '`with pyro.plate("rows", len(x))`.'
        )
    names = tuple(site["name"] for site in first_trial.row_observations if not site["cond_indep_stack"])
    return first_trial.build_form(IMPLICIT_PLATE_NAME if names else None, names)


def find_site_shapes(run: Callable[[], Any], row_count: int, form: ProgramForm) -> dict[str, torch.Size]:
    """Return the shape of each site's value in the program that `run` calls on `row_count` rows."""
    sites = _Trial(run, row_count, form.row_plate_name).sites
    return {name: site["value"].shape for name, site in sites.items() if site["value"] is not None}


class _Trial(Messenger):
    """One run at arbitrary parameter values, in which the plate `row_plate_name` has `row_count` elements."""

    def __init__(
        self, run: Callable[[], Any], row_count: int, row_plate_name: str | None, tracks_gradients: bool = False
    ) -> None:
        super().__init__()
        self._run, self.tracks_gradients = run, tracks_gradients
        self.row_count, self.normalizer = row_count, Normalizer(ProgramForm(row_plate_name), row_count)
        self.sites: dict[str, Message] = {}
        self.error: ModelError | None = None
        self._log_sums: dict[str, LogSum] = {}  # of the factors that equal one
        self._precision_mode = DoublePrecisionMode()
        try:
            with (
                set_validation(False),
                poutine.block(),
                self,
                self._precision_mode,
                self.normalizer.log_sums,
                self.normalizer,
            ):
                run()
        except ModelError as error:
            self.error = error

    def _pyro_sample(self, msg: Message) -> None:
        name, distribution = msg["name"], msg["fn"]
        if name in self.sites:
            raise ModelError(f"Site {name!r} is sampled more than once. Give each site its own name.")
        if not hasattr(distribution, "expand_by"):
            raise ModelError(f"Site {name!r} needs a distribution from pyro.distributions, not {type(distribution)}.")
        self.sites[name] = msg
        if is_factor(msg) and (log_sum := self.normalizer.log_sums.last_call) and self._is_sum_of(log_sum, msg):
            self._log_sums[name] = log_sum
        elif msg["value"] is None and distribution.has_enumerate_support:
            msg["value"] = distribution.enumerate_support()[0]
        elif msg["value"] is None:
            with suppress(NotImplementedError):
                transform = biject_to(distribution.support)
                value: Any = transform(0.1 * torch.randn(transform.inverse_shape(distribution.shape())))
                msg["value"] = value.detach().requires_grad_(self.tracks_gradients)

    def _is_sum_of(self, log_sum: LogSum, factor: Message) -> bool:
        """Return whether the factor is `log_sum` for each row, or, outside any plate, its total over the rows."""
        if log_sum.result.numel() != self.row_count or factor["fn"].batch_shape not in ((), (self.row_count,)):
            return False
        log_factor = factor["fn"].log_prob(factor["value"])
        return torch.equal(log_factor, log_sum.result.flatten() if log_factor.dim() else log_sum.result.sum())

    @property
    def row_observations(self) -> list[Message]:
        """The observed sites and factors that have a value for each row."""
        return [
            site
            for name, site in self.sites.items()
            if site["is_observed"]
            and not is_deterministic(site)
            and (self.row_count in site["value"].shape or name in self._log_sums)
        ]

    def build_form(self, row_plate_name: str | None, unplated_site_names: tuple[str, ...]) -> ProgramForm:
        observed_sites = [
            site
            for site in self.row_observations
            if is_in_plate(site, row_plate_name) or site["name"] in unplated_site_names
        ]
        has_latent = any(not site["is_observed"] and is_discrete(site) for site in self.sites.values())
        implicit_latents = {} if has_latent or not observed_sites else self._select_implicit_latent(observed_sites)
        return ProgramForm(
            row_plate_name,
            unplated_site_names,
            implicit_latents,
            self._find_hierarchical_sites(row_plate_name) if self.normalizer.uses_reparam else (),
            has_low_precision=self._precision_mode.has_promoted,
            has_zero_densities=any(is_factor(site) or requires_guard(site["fn"]) for site in observed_sites),
        )

    def _find_hierarchical_sites(self, row_plate_name: str | None) -> tuple[str, ...]:
        """Return the parameters whose prior depends on another parameter."""
        with torch.enable_grad():
            sites = _Trial(self._run, self.row_count, row_plate_name, tracks_gradients=True).sites
            return tuple(
                name
                for name, site in sites.items()
                if not (site["is_observed"] or is_in_plate(site, row_plate_name))
                and site["fn"].log_prob(site["value"].detach()).requires_grad
            )

    def _select_implicit_latent(self, sites: list[Message]) -> dict[str, Literal["mixture", "logsumexp", "constant"]]:
        mixtures = {site["name"]: site for site in sites if split_mixture(get_base_distribution(site["fn"]))}
        names = [*mixtures, *(site["name"] for site in sites if site["name"] in self._log_sums)]
        if len(names) == 1 and not mixtures:
            return {names[0]: "logsumexp"}
        if len(names) == 1 and self._has_one_latent_per_row(mixtures[names[0]]):
            return {names[0]: "mixture"}
        # Zero inflation has no labels to match, so it may stay summed out. Exchangeable components may not.
        for name in names:
            if name not in mixtures or isinstance(get_base_distribution(mixtures[name]["fn"]), MixtureSameFamily):
                raise ModelError(
                    f"Site {name!r} is a mixture that gives a row more than one component. For one component in "
                    "each row, use one mixture, and declare the columns inside it with .to_event(1)."
                )
        return {sites[0]["name"]: "constant"}

    def _has_one_latent_per_row(self, site: Message) -> bool:
        return site["value"].numel() == self.row_count * get_base_distribution(site["fn"]).event_shape.numel()
