"""Run the Pyro program eagerly. This is the reference against which every faster density is verified."""

import traceback
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Distribution, biject_to

from workbench.contract import Tensors
from workbench.data.column_kinds import ColumnKind
from workbench.data.dataset import Dataset
from workbench.data.rows import Rows
from workbench.errors import ModelError, OptionError
from workbench.modeling.angles import find_angles, list_candidate_circles
from workbench.modeling.introspection import infer_layout
from workbench.modeling.isolation import isolate_global_state, seed_torch, set_validation
from workbench.modeling.latent_structure import IndependentMixture, LatentPosterior, LatentStructure
from workbench.modeling.layout import Angle, Layout, ProgramForm
from workbench.modeling.loader import Model
from workbench.modeling.normalization import Normalizer
from workbench.modeling.program_form import find_program_form, find_site_shapes
from workbench.modeling.row_dependence import RowDependenceCheck, validate_row_dependence
from workbench.modeling.row_weights import apply_row_weights, get_row_weights
from workbench.modeling.simulation import (
    CellSource,
    Simulation,
    SimulationMessenger,
    find_cell_sources,
    simulate_columns,
    validate_prior_sampling,
)
from workbench.modeling.traces import (
    Message,
    compute_log_prob,
    get_sample_sites,
    is_deterministic,
    is_in_plate,
    trace_sample_sites,
)
from workbench.modeling.validation import validate_independence, validate_row_sites
from workbench.utils.indexing import select_evenly_spaced
from workbench.utils.typing import Array, Arrays

MAX_BLOCK_ELEMENTS = 1 << 17  # components × rows × columns in one run of the program
# Longer than any other axis is likely to be, so that a misplaced axis cannot broadcast by coincidence.
EXAMPLE_ROW_COUNT = 53
_forms: WeakKeyDictionary[ModuleType, dict[str, ProgramForm]] = WeakKeyDictionary()


class InvalidPriorError(ModelError):
    """A distribution rejected one of its arguments, as it does when a prior constant is out of range."""


class Terms(NamedTuple):
    log_joint: Tensor  # [components, rows]: log p(row, component | parameters)
    log_prior: Tensor
    log_jacobian: Tensor  # of the map from the unconstrained vector to the parameters
    site_values: dict[str, Tensor]  # of the free, fixed and deterministic sites


def to_tensors(arrays: Arrays) -> dict[str, Tensor]:
    """Copy each array to a contiguous float64 tensor."""
    return {name: torch.from_numpy(np.array(array, dtype=np.float64, order="C")) for name, array in arrays.items()}


def get_block_row_count(rows: Rows, component_count: int) -> int:
    """Return the number of rows in one run of the program."""
    column_count = sum(column[0].size for column in rows.columns.values())
    return max(64, MAX_BLOCK_ELEMENTS // component_count // column_count)


class Program:
    """A model bound to a component count, prior constants, settings and fixed values.

    `parameters` are constrained arrays by site name, and a `vector` holds the free sites in unconstrained space.
    """

    latent_structure: LatentStructure = IndependentMixture()
    _permutes_imputed_values = False

    def __init__(
        self,
        model: Model,
        component_count: int,
        prior: Arrays,
        settings: Mapping[str, Any],
        fix: Mapping[str, Any],
        rows: Rows,
        layout: Layout | None = None,
    ) -> None:
        """If `layout` is None, it is inferred from a run of the program."""
        self.model, self.component_count, self.prior, self.settings = model, component_count, prior, settings
        self.example_rows = rows.take(select_evenly_spaced(len(rows), EXAMPLE_ROW_COUNT))
        self.column_count = self.example_rows.to_matrix().shape[1]
        self.block_row_count = get_block_row_count(rows, component_count)
        self.prior_tensors = to_tensors(prior)
        self.layout: Layout = layout or self._infer_layout(fix)

    @property
    def prior_medians(self) -> dict[str, Array]:
        return {site.name: site.prior_median for site in self.layout.free_sites}

    def _infer_layout(self, fix: Mapping[str, Any]) -> Layout:
        data = to_tensors(self.example_rows.columns)

        def infer_layout_of_form(form: ProgramForm) -> Layout:
            def has_row_axis(name: str, shape: tuple[int, ...]) -> bool:
                if EXAMPLE_ROW_COUNT not in shape:
                    return False
                run_subset = partial(self._call_model, {key: column[1:] for key, column in data.items()})
                return find_site_shapes(run_subset, EXAMPLE_ROW_COUNT - 1, form).get(name) != shape

            def run() -> None:
                with Normalizer(form, EXAMPLE_ROW_COUNT):
                    self._call_model(data)

            with seed_torch(0), set_validation(True):
                return infer_layout(run, form, self.component_count, EXAMPLE_ROW_COUNT, fix, has_row_axis)

        try:
            with isolate_global_state(), seed_torch(0), torch.no_grad():
                self.layout = infer_layout_of_form(self._find_form(data))
                form, angles = self._refine_form()
                layout = infer_layout_of_form(form) if form.circular_site_names else self.layout
                return replace(layout, form=form, angles=angles)
        except ModelError as error:
            if _is_invalid_argument_error(error.__cause__):
                raise InvalidPriorError(str(error)) from error.__cause__
            raise

    def _find_form(self, data: Tensors) -> ProgramForm:
        """The form does not depend on the data's values, so it is found once for many fits."""
        forms = _forms.setdefault(self.model.module, {})
        key = repr((self.component_count, self.settings, [column.shape for column in data.values()]))
        if key not in forms:
            forms[key] = find_program_form(partial(self._call_model, data), EXAMPLE_ROW_COUNT)
        return forms[key]

    def _refine_form(self) -> tuple[ProgramForm, dict[str, Angle]]:
        """Return the form with what only the values of the density show, and the angles."""
        layout, form = self.layout, self.layout.form
        sites, _ = self._trace(to_tensors(self.prior_medians))
        try:
            log_probs = [compute_log_prob(sites[name]) for name in layout.observed_site_names]
        except RuntimeError, ValueError, IndexError:
            return form, {}  # `validate_structure` reports the cause
        if any(log_prob.isneginf().any() for log_prob in log_probs):
            form = replace(form, has_zero_densities=True)
        if not (circles := list_candidate_circles(layout, sites)):
            return form, {}
        bounded_names = tuple(name for name in circles if layout.sites[name].domain == "bounded")
        program = copy(self)
        program.layout = replace(layout, form=replace(form, circular_site_names=bounded_names))
        # With whole numbers as predictors, the coefficient of an angle would be periodic too.
        columns = {
            key: column + 0.1 * np.sqrt(2) * (self.model.columns[key] is ColumnKind.PREDICTORS)
            for key, column in self.example_rows.columns.items()
        }
        angles = find_angles(layout.sites, circles, lambda parameters: program.evaluate(parameters, columns))
        return replace(form, circular_site_names=tuple(name for name in bounded_names if name in angles)), angles

    def _call_model(self, data: Tensors, prior: Tensors | None = None) -> None:
        prior = self.prior_tensors if prior is None else prior
        self.model.hooks["model"](data=data, components=self.component_count, prior=prior, **self.settings)

    def run(self, data: Tensors, prior: Tensors | None = None) -> None:
        """Call model() in normal form. If `prior` is None, it receives the program's own constants."""
        with Normalizer(self.layout.form, len(next(iter(data.values()))), self._permutes_imputed_values):
            self._call_model(data, prior)

    def run_substituted(self, parameters: Tensor | Tensors, data: Tensors, prior: Tensors | None = None) -> Tensor:
        """Call `run` at an unconstrained vector or at constrained parameters, and return the log Jacobian."""
        with _SubstitutionMessenger(self.layout, parameters) as messenger:
            self.run(data, prior)
        return messenger.log_jacobian

    def compute_terms(self, parameters: Tensor | Tensors, data: Tensors, prior: Tensors | None = None) -> Terms:
        """Run the program differentiably, at an unconstrained vector or at constrained parameters."""
        return self._sum_terms(*self._trace(parameters, data, prior))

    def _trace(
        self, parameters: Tensor | Tensors, data: Tensors | None = None, prior: Tensors | None = None
    ) -> tuple[dict[str, Message], Tensor]:
        """Return the sites with the latent enumerated, and the log Jacobian. None for `data` means the example rows."""
        with poutine.trace() as tracer, poutine.enum(first_available_dim=-1 - self.layout.max_plate_nesting):
            log_jacobian = self.run_substituted(parameters, data or to_tensors(self.example_rows.columns), prior)
        return get_sample_sites(tracer), log_jacobian

    def _trace_arrays(
        self, parameters: Arrays, columns: Arrays, permutes_imputed_values: bool = False
    ) -> dict[str, Message]:
        """Return the sites of `_trace` at NumPy arguments, without gradients."""
        program = copy(self)
        program._permutes_imputed_values = permutes_imputed_values
        with isolate_global_state(), torch.no_grad():
            return program._trace(to_tensors(parameters), to_tensors(columns))[0]

    def _sum_terms(self, sites: Mapping[str, Message], log_jacobian: Tensor) -> Terms:
        layout = self.layout
        inner_dims = [dim for dim in range(-layout.max_plate_nesting, 0) if dim != layout.row_dim]
        row_terms, log_prior = [], torch.zeros(())
        for name, site in sites.items():
            if is_deterministic(site) or name in self.constant_sites:
                continue
            log_prob = compute_log_prob(site)
            if is_in_plate(site, layout.row_plate_name):
                log_prob = log_prob.reshape((1,) * (layout.max_plate_nesting + 1 - log_prob.dim()) + log_prob.shape)
                row_terms.append(log_prob.sum(inner_dims) if inner_dims else log_prob)
            else:
                log_prior = log_prior + log_prob.sum()
        log_joint = sum(row_terms[1:], row_terms[0]).expand(self.component_count, -1)
        return Terms(log_joint, log_prior, log_jacobian, {name: sites[name]["value"] for name in layout.reported_names})

    @cached_property
    def constant_sites(self) -> set[str]:
        """Fixed sites whose prior term is constant. Omitting that term allows a value to be fixed on the boundary."""
        if not self.layout.fixed:
            return set()
        with isolate_global_state(), torch.enable_grad():
            leaves = {name: value.requires_grad_() for name, value in to_tensors(self.prior_medians).items()}
            sites, _ = self._trace(leaves)
            return {name for name in self.layout.fixed if not compute_log_prob(sites[name]).requires_grad}

    def evaluate(self, parameters: Array | Arrays, columns: Arrays | None = None) -> Terms:
        """Call `compute_terms` on NumPy arguments, without gradients. None for `columns` means the example rows."""
        tensors = torch.tensor(parameters) if isinstance(parameters, np.ndarray) else to_tensors(parameters)
        with isolate_global_state(), torch.no_grad():
            return self.compute_terms(tensors, to_tensors(columns or self.example_rows.columns))

    def split_rows(self, rows: Rows) -> Iterator[Rows]:
        """Yield blocks that are small enough for one run of the program."""
        return self.latent_structure.split_rows(rows, self.block_row_count)

    def iterate_log_joint(self, parameters: Arrays, rows: Rows) -> Iterator[Array]:
        """Yield the log joint of each block, [components, rows in the block]."""
        return (self.evaluate(parameters, block.columns).log_joint.numpy() for block in self.split_rows(rows))

    def compute_log_joint(self, parameters: Arrays, rows: Rows) -> Array:
        """Return log p(row, component | parameters), [components, rows]."""
        return np.concatenate(list(self.iterate_log_joint(parameters, rows)), axis=-1)

    def compute_posterior(self, parameters: Arrays, rows: Rows) -> LatentPosterior[Array]:
        """Return each row's log likelihood and responsibilities. Neither is multiplied by the row's count."""
        blocks = map(self.latent_structure.compute_posterior, self.iterate_log_joint(parameters, rows))
        return LatentPosterior(*(np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True)))

    def compute_log_likelihoods(self, parameters: Arrays, rows: Rows) -> Array:
        """Return each row's log likelihood, [rows], without storing the responsibilities of all rows."""
        blocks = map(self.latent_structure.compute_posterior, self.iterate_log_joint(parameters, rows))
        return np.concatenate([block.log_likelihoods for block in blocks])

    def compute_log_likelihood(self, parameters: Arrays, rows: Rows) -> float:
        # Counts weight each row's marginal. Inside the sum over components they would define another density.
        return float((self.compute_log_likelihoods(parameters, rows) * rows.counts).sum())

    def compute_log_prior(self, parameters: Arrays) -> float:
        return float(self.evaluate(parameters).log_prior)

    def compute_log_weights(self, parameters: Arrays, rows: Rows) -> Array:
        """Return the latent site's own term of the log joint, log P(z = k), [components, rows]."""
        blocks = []
        with isolate_global_state(), torch.no_grad():
            for block in self.split_rows(rows):
                sites, _ = self._trace(to_tensors(parameters), to_tensors(block.columns))
                prior = sites[self.layout.latent_site_name]["fn"]
                blocks.append(prior.log_prob(prior.enumerate_support()).reshape(self.component_count, -1).numpy())
        return np.concatenate(blocks, axis=-1)

    def compute_row_weights(self, rows: Rows) -> Array:
        """Return each row's `poutine.scale`, or 0 if the program masks it."""
        if not self.layout.has_row_weights:
            return np.ones(len(rows))
        traces = (self._trace_arrays(self.prior_medians, block.columns) for block in self.split_rows(rows))
        return np.concatenate([get_row_weights(self.layout, sites) for sites in traces])

    def weight_rows(self, rows: Rows) -> tuple[Rows, Rows]:
        """Return the rows that are not masked, and the same rows with their scales multiplied into their counts."""
        if not self.layout.has_row_weights:
            return rows, rows
        return apply_row_weights(self.layout, rows, self.compute_row_weights(rows))

    def compute_reported_values(self, parameters: Arrays) -> dict[str, Array]:
        """Return the free, fixed and deterministic sites, with shared parameters repeated for each component."""
        return self.get_reported_values(self.evaluate(parameters))

    def get_reported_values(self, terms: Terms) -> dict[str, Array]:
        return self.layout.repeat_shared_parameters({name: value.numpy() for name, value in terms.site_values.items()})

    def constrain_vector(self, vector: Array) -> dict[str, Array]:
        site_values = self.evaluate(vector).site_values
        return {name: site_values[name].numpy() for name in self.layout.slices}

    def unconstrain_parameters(self, parameters: Arrays) -> Array:
        """Return the unconstrained vector. A value on the boundary of its support moves just inside it."""
        parts = []
        with isolate_global_state(), torch.no_grad():
            sites, _ = self._trace(to_tensors(parameters))
            for site in self.layout.free_sites:
                part = biject_to(sites[site.name]["fn"].support).inv(sites[site.name]["value"]).reshape(-1)
                is_bounded = site.domain == "bounded"
                parts.append(part.clamp(-30, 30) if is_bounded else part.nan_to_num(torch.nan, neginf=-60))
        return torch.cat(parts).numpy()

    def simulate(self, parameters: Arrays | None, design: Arrays, seed: int, keeps_masked: bool = False) -> Simulation:
        """Sample the observed columns for the rows of `design`. Sites not in `parameters` are drawn from the prior.

        `design` holds every column, but its observed columns supply only their shape, their missing cells and, with
        `keeps_masked`, the cells that the program masks.
        """
        layout = self.layout
        validate_prior_sampling(layout, parameters or {})
        messenger = SimulationMessenger(layout, to_tensors({**layout.fixed, **(parameters or {})}))

        def sample_sites(columns: Arrays) -> dict[str, Message]:
            with isolate_global_state(), seed_torch(seed), torch.no_grad():
                return trace_sample_sites(messenger(partial(self.run, to_tensors(columns))))

        return simulate_columns(layout, sample_sites, self._cell_sources, design, self.model.columns, keeps_masked)

    @cached_property
    def _cell_sources(self) -> list[CellSource]:
        trace = partial(self._trace_arrays, self.prior_medians)
        return find_cell_sources(self.layout, trace, self.example_rows.columns, self.model.observed_columns)

    def validate_structure(self, rows: Rows | None = None, dataset: Dataset | None = None) -> None:
        """Raise `ModelError` for a program that cannot be fitted, or `SupportError` for data outside its support.

        The support is tested on the example rows, and on those of `rows` that have a column's extreme value. A user's
        program is also run on `dataset`, the source of `rows`. None for `dataset` means the example rows.
        """
        layout, rng, columns = self.layout, np.random.default_rng(0), self.example_rows.columns
        parameters = {site.name: site.sample_perturbed_value(rng, 0.3) for site in layout.free_sites}
        if rows is not None and layout.form.has_zero_densities:
            indices = np.unique(np.hstack([np.r_[item.argmin(0), item.argmax(0)] for item in rows.columns.values()]))
            columns = {key: np.concatenate([column, rows.columns[key][indices]]) for key, column in columns.items()}
        with isolate_global_state(), torch.enable_grad():
            leaves = {name: value.requires_grad_() for name, value in to_tensors(parameters).items()}
            sites, _ = self._trace(leaves, to_tensors(columns))
            validate_row_sites(sites, layout, leaves, None if dataset is None else len(dataset))
            if not self.model.is_builtin:
                check = RowDependenceCheck(layout, partial(self._trace_arrays, parameters), self.example_rows.columns)
                validate_row_dependence(check, dataset, self.block_row_count)
            validate_independence(layout, sites, self._trace_arrays, columns, parameters)

    def validate_fixed_values(self, rows: Rows) -> None:
        """Raise `OptionError` if values fixed on a bound make a row impossible, which Pyro's clamping would hide."""
        sites = self.layout.sites
        interior_values = {
            name: value + 1e-12 * (sites[name].prior_median - value)
            for name, value in self.layout.fixed.items()
            if sites[name].compute_boundary_distance(value).min() == 0
        }
        if not interior_values:
            return
        interior = self.compute_log_likelihoods(self.prior_medians | interior_values, rows)
        is_possible = interior - self.compute_log_likelihoods(self.prior_medians, rows) < 1
        if not is_possible.all():
            row = "/".join(f"{cell:g}" for cell in rows.to_matrix()[np.argmin(is_possible), :8])
            detail = f"{', '.join(interior_values)}: with these values no component can give the row {row}."
            raise OptionError("fix", detail)


def _is_invalid_argument_error(error: BaseException | None) -> bool:
    """Return whether torch's argument validation raised `error`. It has no exception type of its own."""
    if not isinstance(error, ValueError):
        return False
    *_, (innermost_frame, _) = traceback.walk_tb(error.__traceback__)
    return innermost_frame.f_code is Distribution.__init__.__code__


class _SubstitutionMessenger(Messenger):
    """Substitutes the value of each parameter.

    An unconstrained vector is transformed site by site during the run, because a support may depend on earlier sites.
    """

    def __init__(self, layout: Layout, parameters: Tensor | Tensors) -> None:
        super().__init__()
        self.layout, self.parameters = layout, parameters
        self.log_jacobian = torch.zeros(())

    def _pyro_sample(self, msg: Message) -> None:
        name, layout = msg["name"], self.layout
        if name == layout.latent_site_name:
            return
        if not isinstance(self.parameters, Tensor) and name in self.parameters:
            msg["value"] = self.parameters[name]
        elif name in layout.fixed:
            msg["value"] = torch.tensor(layout.fixed[name])
        elif isinstance(self.parameters, Tensor) and name in layout.slices:
            transform = biject_to(msg["fn"].support)
            part = self.parameters[layout.slices[name]].reshape(layout.sites[name].unconstrained_shape)
            msg["value"] = transform(part)
            self.log_jacobian = self.log_jacobian + transform.log_abs_det_jacobian(part, msg["value"]).sum()
        elif msg["value"] is None and name not in layout.sites and not site_is_subsample(msg):
            raise ModelError(f"Site {name!r} is sampled only for some values. Sample it in every run of the program.")
