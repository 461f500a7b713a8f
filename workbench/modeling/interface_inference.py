"""Infer which columns a program takes, their kinds and its component count, from runs on generated data."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from workbench.data.column_kinds import ColumnKind, ColumnKinds
from workbench.data.dataset import Dataset
from workbench.data.table import quote_items
from workbench.errors import InputError, ModelError
from workbench.modeling.column_format import ColumnFormat
from workbench.modeling.kind_inference import infer_kinds
from workbench.modeling.probing import (
    DECLARED_WIDTH,
    PROBE_ROW_COUNT,
    Probe,
    ProbeResult,
    ValueDomain,
    create_column_spec,
)
from workbench.modeling.program_signature import ProgramFunction, ProgramSignature, Role
from workbench.modeling.user_functions import UserFunction

DEFAULT_COLUMNS = {"x": ColumnKind.NUMBER}
DEFAULT_COMPONENT_COUNT = 2
# The runs for one assignment of roles. A program with an error of its own fails in all of them.
MAX_PROBE_COUNT = 80


@dataclass(frozen=True)
class ProgramInterface:
    function: ProgramFunction
    columns: ColumnKinds
    component_count: int = DEFAULT_COMPONENT_COUNT  # with the default settings
    widths: Mapping[str, int] = field(default_factory=dict)  # of the multivariate columns that allow only one
    probe: Probe | None = None  # a valid run, or None if none is known
    notes: tuple[str, ...] = ()  # the assumptions about the columns, which are reported to the user
    has_known_supports: bool = True  # False if only a formula in a factor scores the rows

    def count_components(self, setting_overrides: Mapping[str, Any]) -> int:
        """Return the component count of a program that has no parameter for it."""
        result = probe.run() if (probe := self._apply_settings(setting_overrides)) else None
        return result.component_count if result and result.error is None else self.component_count

    def validate_widths(self, dataset: Dataset, setting_overrides: Mapping[str, Any]) -> None:
        """Raise `InputError` for a column of another width, which the program might broadcast without an error."""
        for key, expected_width in self.widths.items():
            width, probe = dataset.columns[key][0].size, self._apply_settings(setting_overrides)
            if width != expected_width and not (probe and _is_only_width(probe, key, width)):
                flag = "--column" if self.columns[key].is_observed else "--predictor"
                names = f" ({quote_items(dataset.names[key])})" if key in dataset.names else ""
                raise InputError(
                    f"{self.function.location} takes {expected_width} column(s) as {key!r}, but "
                    f"{dataset.source_name} gives {width}{names}. Choose them with {flag}."
                )

    def _apply_settings(self, overrides: Mapping[str, Any]) -> Probe | None:
        """Return the probe with other settings, or None if the results at the default settings apply."""
        return replace(self.probe, settings={**self.probe.settings, **overrides}) if self.probe and overrides else None


def infer_interface(
    signature: ProgramSignature,
    default_prior: UserFunction | None,
    declared_columns: ColumnKinds | None,
    is_declaration_binding: bool,
) -> ProgramInterface:
    """Return the program's interface. Unless `is_declaration_binding`, `declared_columns` may describe another program.

    If no run succeeds, the result has the most plausible roles, and the run on the user's data reports the error.
    """
    settings = {name: parameter.default for name, parameter in signature.settings.items()}
    default_count = getattr(signature.parameters.get("components"), "default", None)
    component_count = default_count if isinstance(default_count, int) else DEFAULT_COMPONENT_COUNT
    declared_specs = {key: create_column_spec(kind) for key, kind in (declared_columns or {}).items()}
    levels = (2,) * DECLARED_WIDTH if ColumnKind.CATEGORIES in (declared_columns or {}).values() else ()
    attempts = []
    for roles in signature.iterate_role_assignments():
        probe = Probe(signature.bind(roles), default_prior, settings, component_count, declared_specs, levels=levels)
        attempts.append(_search_column_specs(probe))
        if attempts[-1][1].is_valid:
            break
    probe, result = _select_attempt(attempts)
    notes: list[str] = []
    roles, keys = dict(probe.function.roles), list(result.specs)
    if declared_columns and (is_declaration_binding or (keys and set(keys) <= declared_columns.keys())):
        if undeclared_names := [name for name in probe.function.column_names if name not in declared_columns]:
            raise ModelError(
                f"{probe.function.location} takes the column {undeclared_names[0]!r}, which COLUMNS does not declare. "
                f"Name its parameters after the keys of COLUMNS: {quote_items(declared_columns)}."
            )
        is_complete = is_declaration_binding or Role.DATA in roles.values()
        columns = {
            key: kind for key, kind in declared_columns.items() if is_complete or key in keys or not kind.is_observed
        }
    else:
        columns, notes = infer_kinds(probe, result)
    formats, widths = {}, {}
    for key, spec in result.specs.items() if result.has_valid_shapes else ():
        if key not in columns:
            continue
        is_squeezed = columns[key].is_multivariate and spec.width is None
        if is_squeezed or spec.dtype != "float64":
            formats[key] = ColumnFormat(is_squeezed, spec.dtype)
        # The number of items follows `levels`, which the probe holds constant.
        if is_squeezed or (spec.width and not columns[key].is_categorical and _is_only_width(probe, key, spec.width)):
            widths[key] = spec.width or 1
    if result.is_valid and probe.function.component_parameter is None:
        component_count = result.component_count
        if name := _find_component_setting(probe, component_count):
            roles[name] = Role.COMPONENTS
    return ProgramInterface(
        signature.bind(roles, formats),
        columns,
        component_count,
        widths,
        probe if result.is_valid else None,
        tuple(notes),
        bool(result.observations) or not result.is_valid,
    )


def _select_attempt(attempts: Sequence[tuple[Probe, ProbeResult]]) -> tuple[Probe, ProbeResult]:
    """Return the best assignment of roles."""
    probe, result = max(attempts, key=lambda attempt: _score_result(attempt[1])[:-1])
    first_probe, first_result = attempts[0]
    # An error that does not depend on the type of `data` is no evidence against the dict.
    is_same_failure = result.error is not None and str(result.error) == str(first_result.error)
    return attempts[0] if is_same_failure and first_probe.function.roles.get("data") is Role.DATA else (probe, result)


def _is_only_width(probe: Probe, key: str, width: int) -> bool:
    is_valid, is_next_valid = (
        probe.replace_spec(key, width=item).run().has_valid_shapes for item in (width, width + 1)
    )
    return is_valid and not is_next_valid


def _is_row_wise(probe: Probe, result: ProbeResult) -> bool:
    """Return False if one row affects another, as when `x.sum(-1)` expects a matrix and gets one value for each row."""
    if len(result.specs) == 1:  # the shape of the observation has already confirmed that of the column
        return True
    changed = replace(
        probe, specs={key: replace(spec, changes_last_row=True) for key, spec in probe.specs.items()}
    ).run()
    try:
        terms, changed_terms = (run.compute_row_terms() for run in (result, changed))
    except RuntimeError, ValueError, IndexError:
        return True
    return changed.error is not None or np.allclose(terms[:-1], changed_terms[:-1], 1e-9, equal_nan=True)


def _score_result(result: ProbeResult) -> tuple[bool, bool, bool, bool, int]:
    """Return a key that is larger for a run that got further."""
    has_run = result.error is None and bool(result.observed_sites)
    return result.is_valid, result.has_valid_shapes, has_run, bool(result.specs), len(result.sites)


def _search_column_specs(initial_probe: Probe) -> tuple[Probe, ProbeResult]:
    """Change one column at a time, from the run that got furthest, until the shapes are valid. Return the best run."""
    order, visited_specs = count(), set()
    queue: list[tuple[tuple[int, ...], int, Probe]] = [((), next(order), initial_probe)]
    attempts: list[tuple[Probe, ProbeResult]] = []
    while queue and len(attempts) < MAX_PROBE_COUNT:
        probe = heapq.heappop(queue)[-1]
        result = probe.run()
        probe = replace(probe, specs={**probe.specs, **result.specs})
        if result.has_valid_shapes and _is_row_wise(probe, result):
            return probe, result
        attempts.append((probe, result))
        priority = tuple(-value for value in _score_result(result))
        for neighbor in _iterate_neighbors(probe, result):
            if (specs := frozenset(neighbor.specs.items())) not in visited_specs:
                visited_specs.add(specs)
                heapq.heappush(queue, (priority, next(order), neighbor))
    return max(attempts, key=lambda attempt: _score_result(attempt[1]))


def _iterate_neighbors(probe: Probe, result: ProbeResult) -> Iterator[Probe]:
    # Width 1 is last, because it broadcasts against any other.
    widths = [None, *sorted((result.axis_sizes | {2, 3}) - {0, 1, PROBE_ROW_COUNT}, reverse=True), 1]
    for width in widths:
        for key, spec in result.specs.items():
            if spec.width != width:
                yield probe.replace_spec(key, width=width)
    if result.error is None:
        return
    for key, spec in result.specs.items():
        if spec.dtype == "float64" and spec.domain is ValueDomain.BINARY:
            yield from (probe.replace_spec(key, dtype=dtype) for dtype in ("int64", "bool"))
            yield from (probe.replace_spec(key, domain=domain) for domain in list(ValueDomain)[1:])


def _find_component_setting(probe: Probe, component_count: int) -> str | None:
    """Return the setting that is the component count, as `K` is in `model(data, K=3)`."""
    for name, value in probe.settings.items():
        if type(value) is int and value == component_count:
            result = replace(probe, settings={**probe.settings, name: value + 1}).run()
            if result.is_valid and result.component_count == value + 1:
                return name
    return None
