"""One competitor with the options of one cell."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.catalog.methods import Target
from workbench.evaluation.identifiability import count_identified_parameters
from workbench.inference.problem import Problem
from workbench.modeling.user_functions import UserFunction
from workbench.studies.design import Competitor
from workbench.studies.fingerprint import compute_fingerprint
from workbench.studies.simulation import Replicate
from workbench.utils.packing import Packing, list_element_names, truncate_to_site_shape
from workbench.utils.typing import Array, Arrays


@dataclass(eq=False)
class ConfiguredMethod:
    """Use inside `isolate_global_state()`."""

    competitor: Competitor
    template_problem: Problem  # the fitted model with this method's options, on the data of `template_replicate`
    template_replicate: Replicate
    function: UserFunction | None = None  # None for a built-in method
    is_reference: bool = False  # starts at the truth, and only serves to judge the competitors' optima

    @property
    def name(self) -> str:
        return self.competitor.name

    @property
    def target(self) -> Target | None:
        return self.competitor.target

    @property
    def is_batched(self) -> bool:
        spec = self.competitor.method_spec
        return spec is not None and spec.supports_batching

    @cached_property
    def objective_key(self) -> str | None:
        """A key that is equal for methods that maximize the same function. None if the method maximizes neither."""
        if self.target not in (Target.MLE, Target.MAP):
            return None
        problem = self.template_problem
        prior = problem.options.prior if self.target is Target.MAP else None
        return compute_fingerprint(
            [self.target, problem.component_count, problem.layout.fixed, problem.settings, prior]
        )

    @cached_property
    def is_identifiable(self) -> bool:
        return count_identified_parameters(self.template_problem) == self.template_problem.layout.size

    @cached_property
    def parameter_names(self) -> list[str]:
        """The names of the reported elements that are estimated, and not fixed by the user or by the model."""
        shapes = self._reported_packing.shapes
        names = [name for site_name, shape in shapes.items() for name in list_element_names(site_name, shape)]
        return [names[index] for index in self._estimated_indices]

    @cached_property
    def has_true_parameters(self) -> bool:
        """Whether the truth gives a value to every free site of the fitted model."""
        truth = self._get_comparable_truth(self.template_replicate)
        return all(
            site.name in truth
            and (site.shape == truth[site.name].shape or not np.ptp(truth[site.name], axis=0).any())  # a shared site
            for site in self.template_problem.layout.free_sites
        )

    def get_true_parameters(self, replicate: Replicate) -> Arrays:
        """Return the truth as the fitted program's free sites. Requires `has_true_parameters`."""
        sites = self.template_problem.layout.free_sites
        return {site.name: truncate_to_site_shape(replicate.truth[site.name], site.shape) for site in sites}

    def pack_truth(self, replicate: Replicate) -> Array:
        """Return the truth of each of `parameter_names`, or NaN if it has none."""
        return self.pack_reported_values(self._get_comparable_truth(replicate))

    def pack_reported_values(self, values: Arrays) -> Array:
        """Return the element of `values` for each of `parameter_names`, or NaN if its site is missing."""
        return self._reported_packing.pack(self._missing_values | dict(values))[self._estimated_indices]

    def unwrap_angles(self, statistics: Arrays, replicate: Replicate) -> Arrays:
        """Move each angle's estimate and interval by whole periods, so that its error is the shortest arc."""
        if not (angles := self.template_problem.layout.angles):
            return statistics
        shapes = self._reported_packing.shapes
        periods = self.pack_reported_values(
            {name: np.broadcast_to(angle.circle.period, shapes[name]) for name, angle in angles.items()}
        )
        shifts = np.nan_to_num(periods * np.round((statistics["estimate"] - self.pack_truth(replicate)) / periods))
        return {name: values if name == "std_error" else values - shifts for name, values in statistics.items()}

    def _get_comparable_truth(self, replicate: Replicate) -> Arrays:
        """Return the true values whose name and shape the fitted model has. Empty if the component counts differ."""
        if replicate.component_count != self.template_problem.component_count:
            return {}
        shapes = self._reported_packing.shapes
        return {name: value for name, value in replicate.truth.items() if value.shape == shapes.get(name)}

    @cached_property
    def _random_reported_values(self) -> list[Arrays]:
        """The reported values at two random points."""
        rng, program = np.random.default_rng(0), self.template_problem.program
        sites = program.layout.free_sites
        points = [{site.name: site.sample_perturbed_value(rng, 0.3) for site in sites} for _ in range(2)]
        return [program.compute_reported_values(parameters) for parameters in points]

    @cached_property
    def _reported_packing(self) -> Packing:
        return Packing({name: value.shape for name, value in self._random_reported_values[0].items()})

    @cached_property
    def _missing_values(self) -> dict[str, Array]:
        return {name: np.full(shape, np.nan) for name, shape in self._reported_packing.shapes.items()}

    @cached_property
    def _estimated_indices(self) -> Array:
        first, second = map(self._reported_packing.pack, self._random_reported_values)
        return np.flatnonzero(np.abs(first - second) > 0)
