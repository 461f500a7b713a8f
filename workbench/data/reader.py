"""The entry point that reads any source and validates it against a model's columns."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.data.binomial import has_trials_name
from workbench.data.column_kinds import MISSING_CODE, ColumnKind, ColumnKinds
from workbench.data.column_selection import ColumnSelector
from workbench.data.dataset import Dataset, Levels
from workbench.data.errors import EmptyDataError
from workbench.data.extraction import ModelColumns, extract_model_columns, select_named_columns
from workbench.data.frequency_tables import detect_frequency_table
from workbench.data.layout_errors import reject_merged_labels, reject_repeated_header, reject_trailing_rows
from workbench.data.missing_codes import MissingCodes
from workbench.data.options import DEFAULT_DATA_OPTIONS, DataOptions, is_array
from workbench.data.parsing.categories import encode_categories
from workbench.data.parsing.numbers import parse_numeric_column
from workbench.data.sources.files import read_file_table
from workbench.data.sources.objects import convert_to_cells, read_object_table, validate_alignment
from workbench.data.table import Column, ReadHints, Table, normalize_name, quote_items
from workbench.errors import InputError, OptionError
from workbench.utils.limits import MAX_INTEGER
from workbench.utils.typing import Array


def read_dataset(
    source: Any, kinds: ColumnKinds, options: DataOptions = DEFAULT_DATA_OPTIONS, levels: Levels = ()
) -> Dataset:
    """Read a path, "-", list, dict, array, tensor or data frame for a model whose COLUMNS are `kinds`.

    Nonempty `levels` fix the encoding of categories, as a saved fit requires. Invalid or ambiguous input raises
    InputError.
    """
    if isinstance(source, Dataset):
        return source
    column_names, predictor_names = _list_names(options.column), _list_names(options.predictor)
    for label, is_given, kind in (
        ("--trials", options.trials is not None, ColumnKind.TRIALS),
        ("--predictor", predictor_names, ColumnKind.PREDICTORS),
        ("levels", levels, ColumnKind.CATEGORIES),
    ):
        if is_given and kind not in kinds.values():
            raise InputError(f"This model has no {kind}, so leave out {label}.")
    missing_codes = MissingCodes.from_option(_list_names(options.missing))
    table = _read_table(source, _build_read_hints(kinds, options, missing_codes), options, missing_codes)

    selector = ColumnSelector(table)
    count_column = None if options.count is None else _resolve_column(selector, options.count, "count")
    counts = None if count_column is None else parse_numeric_column(table, count_column, is_count=True)
    is_unobserved = None if counts is None else ~(counts > 0)
    if is_unobserved is not None and is_unobserved.all():
        raise InputError(f"{table.source_name} has no observations: no row has a positive count in {count_column}.")
    selector.has_count_column = counts is not None
    label_column = None if options.labels is None else _resolve_column(selector, options.labels, "labels")
    available_columns = list(selector.unused_columns)
    trials = None if options.trials is None else _resolve_trials(selector, options.trials)
    named_columns = select_named_columns(selector, kinds, column_names, predictor_names)
    model_columns = extract_model_columns(selector, kinds, named_columns, trials, levels, missing_codes, is_unobserved)
    reject_repeated_header(table)
    reject_trailing_rows(table, selector.unused_columns + ([label_column] if label_column else []))
    if counts is None:
        used_columns = [column for column in available_columns if column not in selector.unused_columns]
        # Covariates and trials are chosen by design, so only an observed column can be mistaken for frequencies.
        observed_names = {name for key, kind in kinds.items() if kind.is_observed for name in model_columns.names[key]}
        if sum(kind.is_observed for kind in kinds.values()) > 1:  # the model itself names these columns
            observed_names -= kinds.keys()
        detect_frequency_table(table, used_columns, selector.unused_columns, observed_names, bool(column_names))
    labels, label_names = None, tuple[str, ...]()
    if label_column is not None:
        labels, label_names = _encode_labels(table, label_column, missing_codes, is_unobserved)
    return _build_dataset(table, kinds, model_columns, counts, labels, label_names)


def _read_table(source: Any, hints: ReadHints, options: DataOptions, missing_codes: MissingCodes) -> Table:
    """Read `source`, and erase its missing-value codes."""
    is_path = isinstance(source, str | os.PathLike)
    table = read_file_table(os.fspath(source), hints) if is_path else read_object_table("data", source, hints)
    if not len(table):
        raise EmptyDataError(f"{table.source_name} has no rows.")
    count_column = None if options.count is None else _resolve_column(ColumnSelector(table), options.count, "count")
    trials_names = [options.trials] if isinstance(options.trials, str) else []
    columns = []
    for column in table.columns:
        is_frequency = column is count_column or has_trials_name(column) or column.name in trials_names
        codes = missing_codes.without_counts() if is_frequency else missing_codes
        columns.append(replace(column, cells=codes.erase_codes(column.cells)))
    return replace(table, columns=columns, decimal_mark=hints.decimal_mark)


def _list_names(value: Any) -> list[str]:
    return [] if value is None else list(map(str, value)) if is_array(value) else [str(value)]


def _build_read_hints(kinds: ColumnKinds, options: DataOptions, missing_codes: MissingCodes) -> ReadHints:
    column_names, other_names = _list_names(options.column), _list_names(options.predictor)
    other_names += [str(value) for value in (options.count, options.labels) if not (value is None or is_array(value))]
    if isinstance(options.trials, str) and not options.trials.strip().isdecimal():
        other_names.append(options.trials)
    required_kinds = [kind for kind in kinds.values() if kind is not ColumnKind.TRIALS]
    is_univariate = len(required_kinds) == 1 and not required_kinds[0].is_multivariate
    return ReadHints(
        expects_tosses=any(kind.is_binomial for kind in required_kinds),
        allows_fractions=any(kind.is_real for kind in required_kinds),
        is_single_column=is_univariate and not other_names and len(column_names) <= 1,
        column_names=(*column_names, *other_names),
        model_keys=tuple(normalize_name(key) for key in kinds if len(key) > 1),
        missing_texts=missing_codes.texts,
        encoding=options.encoding,
        decimal_mark=options.decimal,
        has_header=options.header,
    )


def _resolve_column(selector: ColumnSelector, value: Any, option: str) -> Column:
    """Return the column that `value` names, or `value` itself as a column if it is an array."""
    if not is_array(value):
        return selector.select_by_name(str(value), option)
    cells = convert_to_cells(option, value)
    if len(cells) != len(selector.table):
        raise InputError(f"There are {len(cells):,} {option.removesuffix('s')}s for {len(selector.table):,} rows.")
    validate_alignment(option, value, selector.table.index)
    return Column(option, 0, cells)


def _resolve_trials(selector: ColumnSelector, trials: Any) -> Column | int:
    """Return a column or a constant. A numeric string is a constant, unless an unused column has that name."""
    if is_array(trials):
        return _resolve_column(selector, trials, "trials")
    text = str(trials).strip()
    if isinstance(trials, str) and (
        selector.find_by_name(text, selector.unused_columns) or not re.fullmatch(r"[-+]?[0-9.]+", text)
    ):
        return selector.select_by_name(text, "trials")
    if not re.fullmatch(r"[0-9]{1,13}(\.0*)?", text) or not 1 <= float(text) <= MAX_INTEGER:
        raise OptionError("trials", f"must be a column or a whole number from 1 to {MAX_INTEGER:,}, not {text}.")
    return int(float(text))


def _encode_labels(
    table: Table, column: Column, missing_codes: MissingCodes, is_unobserved: Array | None
) -> tuple[Array, tuple[str, ...]]:
    column = replace(column, cells=missing_codes.erase_codes(column.cells))  # an array is not part of the table
    labels, label_names = encode_categories(table, column, is_unobserved=is_unobserved)
    missing_codes.reject_level_codes(table, [column], (label_names,))
    reject_merged_labels(table, column, labels)
    return np.maximum(labels, MISSING_CODE), label_names


def _build_dataset(
    table: Table,
    kinds: ColumnKinds,
    model_columns: ModelColumns,
    counts: Array | None,
    labels: Array | None,
    label_names: tuple[str, ...],
) -> Dataset:
    """Drop the rows that have a missing value or count."""
    row_indices = model_columns.table_row_indices

    def expand_rows(array: Array) -> Array:
        """Repeat each table row's value for every toss in that row."""
        return array if row_indices is None or len(array) == len(row_indices) else array[row_indices]

    columns = {key: expand_rows(model_columns.values[key]) for key in kinds}
    names = {key: model_columns.names[key] for key in kinds}
    counts = None if counts is None else expand_rows(counts)
    is_dropped = np.zeros(len(next(iter(columns.values()))), bool) if counts is None else np.isnan(counts)
    for array in columns.values():
        is_dropped |= np.isnan(array) if array.ndim == 1 else np.isnan(array).any(axis=1)
    if is_dropped.all() or (counts is not None and not counts[~is_dropped].any()):
        cause = quote_items(name for key in kinds for name in names[key])
        cause += "" if counts is None else ", or no positive count"
        raise InputError(f"{table.source_name} has no observations: every row has an empty or NA cell in {cause}.")
    has_dropped_rows = is_dropped.any()
    selection = ~is_dropped if has_dropped_rows else slice(None)
    line_numbers = table.line_numbers
    if line_numbers is None and (has_dropped_rows or row_indices is not None):
        line_numbers = np.arange(1, len(table) + 1)
    return Dataset(
        columns={key: array[selection] for key, array in columns.items()},
        kinds=dict(kinds),
        names=names,
        counts=None if counts is None else counts[selection],
        line_numbers=None if line_numbers is None else expand_rows(line_numbers)[selection],
        levels=model_columns.levels,
        labels=None if labels is None else expand_rows(labels)[selection],
        label_names=label_names,
        dropped_line_numbers=np.zeros(0, np.int64) if line_numbers is None else expand_rows(line_numbers)[is_dropped],
        source_name=table.source_name,
        notes=tuple(dict.fromkeys(table.notes)),
        index=table.index,
    )
