"""Infer how a program's parameters transform under a permutation of the components, and which ones are symmetries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import islice, product
from operator import ne

import numpy as np
import torch

from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.layout import Site
from workbench.modeling.program import Program, to_tensors
from workbench.utils.typing import Array, Arrays

MAX_CANDIDATES = 200
MAX_COMBINATIONS = 20_000
TOLERANCE = 1e-9


class Reflection(Enum):
    """When two components swap, a scalar x becomes `value` − x."""

    COMPLEMENT = 1
    NEGATION = 0


@dataclass(frozen=True)
class Contrasts:
    """Along `axis`, K − 1 logits or their coefficients, relative to those of component `reference_index`."""

    axis: int
    reference_index: int

    def select_components(self, value: Array, indices: Array) -> Array:
        axis = self.axis + 1
        logits = _take_components(np.insert(value, self.reference_index, 0, axis), indices, self.axis)
        return np.delete(logits - logits.take([self.reference_index], axis), self.reference_index, axis)


@dataclass(frozen=True)
class StickBreaking:
    """K − 1 fractions, each of the weight that the earlier components leave."""

    def select_components(self, value: Array, indices: Array) -> Array:
        fractions, ones = value.reshape(len(value), -1), np.ones((len(value), 1))
        weights = np.hstack([fractions, ones]) * np.hstack([ones, (1 - fractions).cumprod(1)])
        weights = np.maximum(_take_components(weights, indices, 0), np.finfo(float).tiny)
        return (weights / weights[:, ::-1].cumsum(1)[:, ::-1])[:, :-1].reshape(value.shape)


# A site is invariant (None), is permuted along an axis (int), is reflected, or encodes the mixing weights.
type PermutationRule = int | Reflection | Contrasts | StickBreaking | None


@dataclass(frozen=True)
class Symmetry:
    rules: dict[str, PermutationRule]  # for each site that is not in a group
    site_groups: list[list[str]]  # separate sites with one role, such as p and q, in component order
    posterior_classes: Array  # [components]: swapping components of one class does not change the posterior
    likelihood_classes: Array  # likewise without the prior, so that only fixed values distinguish components
    draw_classes: Array  # as `posterior_classes`, but ignoring a stick-breaking prior, whose order identifies nothing

    def select_components_batch(self, parameters: Arrays, indices: Array) -> dict[str, Array]:
        """Make component k of draw d a copy of its component `indices[d, k]`. `parameters` are [draws, ...]."""
        selected = dict(parameters)
        for name, value in parameters.items():
            match self.rules.get(name):
                case int(component_axis):
                    selected[name] = _take_components(value, indices, component_axis)
                case Contrasts() | StickBreaking() as encoding:
                    selected[name] = encoding.select_components(value, indices)
                case Reflection() as reflection:
                    is_swapped = (indices[:, 0] == 1).reshape(-1, *[1] * (value.ndim - 1))
                    selected[name] = np.where(is_swapped, reflection.value - value, value)
        for group in self.site_groups:
            if set(group) <= set(parameters):
                stacked = np.stack([parameters[name] for name in group], axis=1)
                selected |= {name: stacked[np.arange(len(indices)), indices[:, k]] for k, name in enumerate(group)}
        return selected

    def select_components(self, parameters: Arrays, indices: Array) -> dict[str, Array]:
        """Make component k a copy of component `indices[k]`."""
        batch = {name: np.asarray(value)[None] for name, value in parameters.items()}
        selected = self.select_components_batch(batch, np.asarray(indices)[None])
        return {name: np.asarray(value[0]) for name, value in selected.items()}

    def get_locations(self, parameters: Arrays, sites: Sequence[Site]) -> Array | None:
        """Return each component's first element of the first of `sites` that is per component and not the weights."""
        for site in sites:
            rule = self.rules.get(site.name)
            if site.name in parameters and isinstance(rule, int) and not site.is_probability_vector:
                return np.moveaxis(parameters[site.name], rule, 0).reshape(len(self.posterior_classes), -1)[:, 0]
            for group in self.site_groups:
                if site.name == group[0] and set(group) <= set(parameters):
                    return np.array([np.ravel(parameters[name])[0] for name in group])
        return None


def _take_components(value: Array, indices: Array, component_axis: int) -> Array:
    """Index `component_axis` of each draw in [draws, ...] `value` by its row of [draws, components] `indices`."""
    shape = [len(indices)] + [-1 if axis == component_axis else 1 for axis in range(value.ndim - 1)]
    return np.take_along_axis(value, indices.reshape(shape), component_axis + 1)


def find_symmetry(program: Program) -> Symmetry | None:
    """Return None if no transformation of the sites reproduces a permutation of the components."""
    component_count, layout = program.component_count, program.layout
    if component_count == 1:
        return Symmetry({}, [], np.arange(1), np.arange(1), np.arange(1))
    rng = np.random.default_rng(0)
    parameters = {name: site.sample_perturbed_value(rng, 0.3) for name, site in layout.sites.items()}
    symmetry = _search_rules(program, parameters, []) or _search_rules(
        program, parameters, _find_site_groups(program, parameters)
    )
    if symmetry is None:
        return None
    parameters |= layout.fixed
    log_prior = program.compute_log_prior(parameters)
    stick_fractions = {name: parameters[name] for name, rule in symmetry.rules.items() if rule == StickBreaking()}

    def preserves_likelihood(permutation: Array) -> bool:
        permuted = symmetry.select_components(parameters, permutation)
        return all(np.array_equal(permuted[name], value) for name, value in layout.fixed.items()) and all(
            layout.sites[name].support.check(value).all() for name, value in to_tensors(permuted).items()
        )

    def preserves_posterior(permutation: Array) -> bool:
        permuted = symmetry.select_components(parameters, permutation) | stick_fractions
        return preserves_likelihood(permutation) and bool(
            np.isclose(program.compute_log_prior(permuted), log_prior, TOLERANCE, TOLERANCE)
        )

    draw_classes = _find_equivalence_classes(component_count, preserves_posterior)
    return replace(
        symmetry,
        # Permuting stick-breaking fractions changes volumes, so equal densities do not make it a symmetry.
        posterior_classes=np.arange(component_count) if stick_fractions else draw_classes,
        draw_classes=draw_classes,
        likelihood_classes=_find_equivalence_classes(component_count, preserves_likelihood),
    )


def _search_rules(program: Program, parameters: Arrays, site_groups: list[list[str]]) -> Symmetry | None:
    """Return the first candidate under which a cyclic shift of the components shifts the log joint likewise."""
    identity = np.arange(program.component_count)
    shift = np.roll(identity, 1)
    expected = program.evaluate(parameters).log_joint.numpy()[shift]
    candidates = {
        name: _list_candidate_rules(site, program.component_count)
        for name, site in program.layout.sites.items()
        if not any(name in group for group in site_groups)
    }
    # Most sites follow their first rule, so the combinations are tried in order of how many do not.
    combinations = islice(product(*candidates.values()), MAX_COMBINATIONS)
    first_rules = [rules[0] for rules in candidates.values()]
    ranked_rules = sorted(combinations, key=lambda rules: sum(map(ne, rules, first_rules, strict=True)))
    for rules in ranked_rules[:MAX_CANDIDATES]:
        symmetry = Symmetry(dict(zip(candidates, rules, strict=True)), site_groups, identity, identity, identity)
        actual = program.evaluate(symmetry.select_components(parameters, shift)).log_joint
        if np.allclose(actual, expected, TOLERANCE, TOLERANCE):
            return symmetry
    return None


def _list_candidate_rules(site: Site, component_count: int) -> list[PermutationRule]:
    axes = [axis for axis, length in enumerate(site.shape) if length == component_count]
    reflections = {"bounded": [Reflection.COMPLEMENT], "real": [Reflection.NEGATION]}.get(site.domain, [])
    is_reflectable = component_count == 2 and (site.size == 1 or site.domain == "real") and not site.is_simplex
    encodings: list[PermutationRule] = []
    if component_count > 2 and site.domain == "real":
        contrast_axes = (axis for axis, length in enumerate(site.shape) if length == component_count - 1)
        encodings += [Contrasts(axis, index) for axis in contrast_axes for index in (0, component_count - 1)]
    elif component_count > 2 and site.domain == "bounded" and not site.is_simplex and site.size == component_count - 1:
        encodings.append(StickBreaking())
    return [*axes, None, *(reflections if is_reflectable else []), *encodings]


def _find_site_groups(program: Program, parameters: Arrays) -> list[list[str]]:
    """Group, in program order, the sites on which only one component depends."""
    names_by_component: list[list[str]] = [[] for _ in range(program.component_count)]
    with isolate_global_state():
        leaves = {name: value.requires_grad_() for name, value in to_tensors(parameters).items()}
        totals = program.compute_terms(leaves, to_tensors(program.example_rows.columns)).log_joint.sum(-1)
        gradients = [
            torch.autograd.grad(total, list(leaves.values()), retain_graph=True, materialize_grads=True)
            for total in totals
        ]
    for site_index, name in enumerate(leaves):
        component_indices = [k for k, gradient in enumerate(gradients) if gradient[site_index].any()]
        if len(component_indices) == 1:
            names_by_component[component_indices[0]].append(name)
    groups = map(list, zip(*names_by_component, strict=False))
    return [group for group in groups if len({parameters[name].shape for name in group}) == 1]


def _find_equivalence_classes(component_count: int, is_symmetry: Callable[[Array], bool]) -> Array:
    """Return for each component the lowest index of a component with which it can swap, or else its own index."""
    classes = np.arange(component_count)
    for second in range(1, component_count):
        for first in np.unique(classes[:second]).tolist():
            transposition = np.arange(component_count)
            transposition[[first, second]] = second, first
            if is_symmetry(transposition):
                classes[second] = first
                break
    return classes
