"""Infer the kind of each column from the distributions that observe it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributions import constraints

from workbench.data.column_kinds import ColumnKind
from workbench.data.table import quote_items
from workbench.modeling.layout import get_base_constraint
from workbench.modeling.probing import (
    PROBE_ROW_COUNT,
    Observation,
    Probe,
    ProbeResult,
    ValueDomain,
)
from workbench.modeling.site_distributions import get_base_distribution
from workbench.modeling.traces import is_factor

DECLARATION_HINT = "Declare COLUMNS to change that."


class InferredKinds(NamedTuple):
    kinds: dict[str, ColumnKind]  # the observed columns first
    notes: list[str]  # the assumptions that the program did not confirm


class _ColumnUsage(NamedTuple):
    observations: list[Observation]  # those whose value depends on the column
    is_total_count: bool  # of a binomial distribution
    affects_factor: bool


def infer_kinds(probe: Probe, result: ProbeResult) -> InferredKinds:
    """Return the kinds of the columns of `result`, which is the run of `probe`."""
    usages = {key: _find_usage(probe, result, key) for key in result.specs} if result.error is None else {}
    kinds, notes = {}, []
    for key, usage in usages.items():
        if usage.observations:
            is_transformed = _is_transformed(probe, key)
            has_trials = any(other.is_total_count for other in usages.values())
            kinds[key] = _get_observed_kind(usage.observations, result.specs[key].width, has_trials, is_transformed)
            if is_transformed and kinds[key].is_continuous:
                notes.append(
                    f"The program observes a function of {key!r}. The likelihood is the density of that function's "
                    f"values, not of {key!r} itself."
                )
    # A formula in a factor shows neither the support nor which columns it conditions on.
    if formula_keys := [key for key, usage in usages.items() if usage.affects_factor and not kinds]:
        kinds = {key: ColumnKind.NUMBERS if result.specs[key].width else ColumnKind.NUMBER for key in formula_keys}
        notes.append(
            f"Only a formula in pyro.factor uses {quote_items(formula_keys)}, so the values are treated as continuous "
            f"measurements. {DECLARATION_HINT}"
        )
    if not kinds:
        note = (
            f"The kinds of the columns could not be inferred, so they are continuous measurements. {DECLARATION_HINT}"
        )
        return InferredKinds(dict.fromkeys(result.specs or ["x"], ColumnKind.NUMBER), [note])
    for key in [key for key in usages if key not in kinds]:
        is_trials = usages[key].is_total_count and not result.specs[key].width
        kinds[key] = (
            ColumnKind.TRIALS if is_trials and ColumnKind.TRIALS not in kinds.values() else ColumnKind.PREDICTORS
        )
    return InferredKinds(kinds, notes)


def _find_usage(probe: Probe, result: ProbeResult, key: str) -> _ColumnUsage:
    """Compare `result` with a run on other values of the column `key`."""
    changed = probe.replace_spec(key, seed=1).run()
    pairs = list(zip(result.observations, changed.observations, strict=False))
    factors = [
        [get_base_distribution(item["fn"]).log_factor for item in (site, changed.sites.get(site["name"], site))]
        for site in result.observed_sites
        if is_factor(site)
    ]
    return _ColumnUsage(
        observations=[first for first, second in pairs if _is_different(first.value, second.value)],
        is_total_count=any(_is_different(*(_get_total_count(item.distribution) for item in pair)) for pair in pairs),
        affects_factor=any(_is_different(*pair) for pair in factors),
    )


def _is_transformed(probe: Probe, key: str) -> bool:
    """Return whether the observed values are not the column's own, as with `obs=x.log()` or `obs=x > 0`."""
    result = probe.replace_spec(key, domain=ValueDomain.POSITIVE_INTEGER).run()
    if result.error is not None or result.specs[key].dtype == "bool":
        return False
    column = torch.from_numpy(result.specs[key].generate_column(key)).reshape(PROBE_ROW_COUNT, -1)
    candidates = [column.flatten(), column.T.flatten(), *column.T]
    return not any(
        torch.equal(item.value.double().flatten(), candidate)
        for item in result.observations
        for candidate in candidates
    )


def _get_observed_kind(
    observations: Sequence[Observation], width: int | None, has_trials: bool, is_transformed: bool
) -> ColumnKind:
    supports = [support for item in observations for support in _list_supports(item.distribution)]
    if not supports or not all(not constraints.is_dependent(item) and item.is_discrete for item in supports):
        return ColumnKind.NUMBERS if width else ColumnKind.NUMBER
    if width:
        return ColumnKind.COUNTS
    if not is_transformed and all(support is constraints.boolean for support in supports):
        return ColumnKind.TOSS
    is_binomial = has_trials and any(_get_total_count(item.distribution) is not None for item in observations)
    return ColumnKind.SUCCESSES if is_binomial and not is_transformed else ColumnKind.COUNT


def _list_components(distribution: Any) -> list[Any]:
    """Return the distributions that a mixture or a zero-inflated distribution is made of, or else itself."""
    distribution = get_base_distribution(distribution)
    names = ["base_dist"] if hasattr(distribution, "gate") else ["component_distribution", "component0", "component1"]
    parts = [getattr(distribution, name) for name in names if hasattr(distribution, name)]
    return [component for part in parts for component in _list_components(part)] or [distribution]


def _list_supports(distribution: Any) -> list[Any]:
    """Return the support of each component. A point mass declares a real support, and suits any kind."""
    components = _list_components(distribution)
    return [get_base_constraint(item.support) for item in components if type(item).__name__ != "Delta"]


def _get_total_count(distribution: Any) -> torch.Tensor | None:
    """Return the number of trials of a binomial or beta-binomial distribution, or None for another."""
    for component in _list_components(distribution):
        if hasattr(component, "total_count") and isinstance(component.support, constraints.integer_interval):
            return torch.as_tensor(component.total_count)
    return None


def _is_different(first: torch.Tensor | None, second: torch.Tensor | None) -> bool:
    if first is None or second is None:
        return False
    return not torch.equal(first.double().nan_to_num(), second.double().nan_to_num())
