"""Select and parse the table columns that supply each of a model's keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from workbench.data.binomial import read_rounds, read_single_tosses, read_trials
from workbench.data.column_kinds import ColumnKind, ColumnKinds, find_column_key
from workbench.data.column_selection import ColumnSelector, has_counts, has_item_responses, has_numbers
from workbench.data.dataset import Levels
from workbench.data.errors import AmbiguousColumnError
from workbench.data.identifiers import may_be_identifier
from workbench.data.missing_codes import MissingCodes
from workbench.data.parsing.categories import encode_item_responses
from workbench.data.parsing.numbers import parse_numeric_column
from workbench.data.table import Column, quote_items
from workbench.errors import InputError, format_flag
from workbench.utils.limits import MAX_COLUMNS
from workbench.utils.typing import Array

# For each kind that is selected by content: the test of a column, and the content's name in messages.
_CONTENT_TESTS = {
    ColumnKind.NUMBER: (has_numbers, "numbers"),
    ColumnKind.NUMBERS: (has_numbers, "numbers"),
    ColumnKind.COUNT: (has_counts, "counts"),
    ColumnKind.COUNTS: (has_counts, "counts"),
    ColumnKind.CATEGORIES: (has_item_responses, "answers"),
    ColumnKind.PREDICTORS: (has_numbers, "predictors"),
}


@dataclass
class ModelColumns:
    values: dict[str, Array] = field(default_factory=dict)  # NaN for a missing cell
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    levels: Levels = ()
    table_row_indices: Array | None = None  # each row's index in the table; None if they correspond one to one


def select_named_columns(
    selector: ColumnSelector, kinds: ColumnKinds, column_names: list[str], predictor_names: list[str]
) -> dict[str, list[Column]]:
    """Return, by key, the columns that the options or the model's keys name. `column_names` follow the key order."""
    observed_kinds = {key: kind for key, kind in kinds.items() if kind.is_observed}
    predictor_kinds = {key: kind for key, kind in kinds.items() if kind is ColumnKind.PREDICTORS}
    named_columns = _assign_columns(selector, observed_kinds, column_names, "column")
    named_columns |= _assign_columns(selector, predictor_kinds, predictor_names, "predictor")
    for key, kind in (observed_kinds | predictor_kinds).items():
        if not named_columns.get(key) and kind.is_multivariate:
            named_columns[key] = selector.select_matrix(key)
        # Beside other columns, one called x is only one of the observed vector's elements.
        if not named_columns.get(key) and not (kind.is_multivariate and kind.is_observed):
            named_columns[key] = [column] if (column := selector.select_by_key(key)) else []
    return named_columns


def _assign_columns(
    selector: ColumnSelector, kinds: ColumnKinds, names: list[str], option: str
) -> dict[str, list[Column]]:
    """Give the columns that `option` names to the keys of the same names, or else to the keys in order."""
    groups = [selector.select_matrix(name) or [selector.select_by_name(name, option)] for name in names]
    columns = list(chain.from_iterable(groups))
    if not columns or (len(kinds) == 1 and all(kind.is_multivariate or kind.is_binomial for kind in kinds.values())):
        return dict.fromkeys(kinds, columns)
    by_key = {key: [column for column in columns if column.matrix_name == key] for key in kinds}
    if all(by_key.values()) and sum(map(len, by_key.values())) == len(columns):
        groups = list(by_key.values())
    widths = zip(groups, kinds.values(), strict=False)
    if len(groups) != len(kinds) or any(len(group) > 1 and not kind.is_multivariate for group, kind in widths):
        raise InputError(
            f"This model takes {len(kinds)} {format_flag(option)} (for {quote_items(kinds)}), not {len(columns)}."
        )
    return dict(zip(kinds, groups, strict=True))


def extract_model_columns(
    selector: ColumnSelector,
    kinds: ColumnKinds,
    named_columns: Mapping[str, list[Column]],
    trials: Column | int | None,
    levels: Levels,
    missing_codes: MissingCodes,
    is_unobserved: Array | None,
) -> ModelColumns:
    """Parse `named_columns`, and select the other keys' columns by their content.

    `is_unobserved` marks the rows without a positive count, and is None without --count.
    """
    table, result = selector.table, ModelColumns()
    trials_key = find_column_key(kinds, ColumnKind.TRIALS)
    # Single columns are selected first, since a multivariate kind takes all remaining candidates.
    for key, kind in sorted(kinds.items(), key=lambda item: item[1].is_multivariate):
        columns = named_columns.get(key, [])
        if kind.is_binomial:
            if trials is None and trials_key and columns:
                trials = selector.select_by_key(trials_key)
            rounds = (read_single_tosses if kind is ColumnKind.TOSS else read_rounds)(selector, columns, trials)
            result.values[key], result.names[key] = rounds.heads, (rounds.heads_name,)
            result.table_row_indices = rounds.table_row_indices
            if trials_key:
                result.values[trials_key], result.names[trials_key] = rounds.trials, rounds.trials_names
        elif kind is not ColumnKind.TRIALS:
            columns = columns or _select_by_content(selector, kind)
            if len(columns) > MAX_COLUMNS:
                raise AmbiguousColumnError(
                    f"{len(columns):,} columns are above the limit of {MAX_COLUMNS}; choose with --column."
                )
            if kind.is_categorical:
                result.values[key], result.levels = encode_item_responses(table, columns, levels, is_unobserved)
                if not levels:
                    missing_codes.reject_level_codes(table, columns, result.levels)
            else:
                if not kind.is_continuous:
                    columns = [replace(column, cells=column.cells.convert_booleans()) for column in columns]
                arrays = [parse_numeric_column(table, column, is_count=not kind.is_real) for column in columns]
                for column, values in zip(columns, arrays, strict=True):
                    missing_codes.reject_outlying_codes(table, column, values)
                result.values[key] = np.column_stack(arrays) if kind.is_multivariate else arrays[0]
            result.names[key] = tuple(map(str, columns))
    if trials_key and trials_key not in result.values:  # the model has trials but no binomial column
        trials = trials or selector.select_by_name(trials_key, "trials")
        result.values[trials_key], result.names[trials_key] = read_trials(table, trials), (str(trials),)
    return result


def _select_by_content(selector: ColumnSelector, kind: ColumnKind) -> list[Column]:
    predicate, description = _CONTENT_TESTS[kind]
    may_be_sequential = kind in (ColumnKind.COUNT, ColumnKind.PREDICTORS)
    candidates = selector.find_candidates(predicate, may_be_sequential=may_be_sequential)
    if kind is ColumnKind.PREDICTORS:
        return [selector.select_single(candidates, description, "predictor")]
    if kind.is_multivariate:
        for column in candidates if len(candidates) > 1 and not selector.has_count_column else ():
            if may_be_identifier(selector.table, column):
                raise AmbiguousColumnError(
                    f"{selector.table.source_name}: the integers in {str(column)!r} never repeat, so they may identify "
                    f"the rows. Name each observed column among {quote_items(candidates)} with --column, and a column "
                    "of frequencies, if there is one, with --count."
                )
        return selector.select_all(candidates, description)
    return [selector.select_single(candidates, description)]
