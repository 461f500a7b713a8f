"""Read the heads and trials of each round, from counts or from toss sequences."""

import re
from dataclasses import dataclass

import numpy as np

from workbench.data.cells import SAMPLE_SIZE, parse_cells
from workbench.data.column_selection import ColumnSelector, has_counts, has_tosses
from workbench.data.errors import AmbiguousColumnError
from workbench.data.parsing.numbers import parse_numeric_column
from workbench.data.parsing.tosses import DIGIT_NOTATION, infer_notation, parse_tosses
from workbench.data.table import (
    Column,
    PositionUnit,
    Table,
    format_missing_hint,
    is_default_name,
    normalize_name,
    quote_items,
)
from workbench.errors import InputError, OptionError
from workbench.utils.typing import Array

_HEADS_NAME_PATTERN = re.compile(r"(n|num|no\.? of|number of)?[ _]?(heads|successes)|h|k|正面?(次数|数)?")
_TAILS_NAME_PATTERN = re.compile(r"(n|num|no\.? of|number of)?[ _]?(tails|failures)|反面?(次数|数)?")
_TRIALS_NAME_PATTERN = re.compile(
    r"(n|num|total|no\.? of|number of)?[ _]?(trials|tosses|flips|throws)|(总|试验|投掷|抛掷)次数"
)
_GENERIC_TRIALS_NAMES = ("n", "total", "size", "次数")
_NOTATION_HINT = "; type the tosses as H and T or with spaces between them"
_TRIALS_HINT = "; for counts of heads, give the length of a round with --trials"


@dataclass(frozen=True, eq=False)
class BinomialColumns:
    heads: Array  # NaN where missing
    trials: Array
    heads_name: str
    trials_names: tuple[str, ...] = ()  # empty unless a column holds the trials
    table_row_indices: Array | None = None  # each element's row in the table; None if they correspond one to one


def has_trials_name(column: Column) -> bool:
    return _TRIALS_NAME_PATTERN.fullmatch(normalize_name(column.name)) is not None


def read_trials(table: Table, trials: Column | int) -> Array:
    if isinstance(trials, Column):
        return parse_numeric_column(table, trials, is_count=True)
    return np.full(len(table), float(trials))


def read_single_tosses(selector: ColumnSelector, columns: list[Column], trials: Column | int | None) -> BinomialColumns:
    """Return one element for each toss. `columns` and `trials` are those already selected, if any."""
    table = selector.table
    trials = trials or _select_count_column(selector, _TRIALS_NAME_PATTERN, may_be_heads=not columns)
    reason = "but this model takes one toss at a time; for longer rounds use a model such as coins"
    if isinstance(trials, Column):
        table.raise_if_invalid(trials, read_trials(table, trials) > 1, f"is the length of a round, {reason}")
    elif trials not in (None, 1):
        raise OptionError("trials", f"is {trials}, {reason}.")
    column = _select_heads_column(selector, columns, selector.find_candidates(has_tosses, may_be_sequential=True))
    sequences, sequence_indices = _parse_toss_column(table, column)
    sequences.append("?")  # a missing cell stays one row, which is later dropped and counted
    lengths = np.array([len(sequence) for sequence in sequences])
    outcomes = np.frombuffer("".join(sequences).encode(), np.uint8) - float(ord("0"))
    outcomes[-1] = np.nan
    offsets, row_indices = (np.cumsum(lengths) - lengths)[sequence_indices], None
    if lengths.max() > 1:
        row_lengths = lengths[sequence_indices]
        row_indices = np.repeat(np.arange(len(table)), row_lengths)
        offsets = np.repeat(offsets - (np.cumsum(row_lengths) - row_lengths), row_lengths) + np.arange(len(row_indices))
    return BinomialColumns(outcomes[offsets], np.ones(len(offsets)), str(column), table_row_indices=row_indices)


def read_rounds(selector: ColumnSelector, columns: list[Column], trials: Column | int | None) -> BinomialColumns:
    """Return one element for each row. `columns` and `trials` are those already selected, if any."""
    table = selector.table
    if not columns and len(matches := _match_names(selector, _HEADS_NAME_PATTERN)) == 1:
        columns = [selector.select_column(matches[0])]
    if not isinstance(trials, Column):
        trials_column = _select_count_column(selector, _TRIALS_NAME_PATTERN, may_be_heads=not columns)
        if trials and trials_column:
            differs = np.abs(parse_numeric_column(table, trials_column) - trials) > 0
            table.raise_if_invalid(trials_column, differs, f"disagrees with --trials {trials}")
        trials = trials or trials_column
    if trials is None and len(columns) == 1 and (tails_column := _select_count_column(selector, _TAILS_NAME_PATTERN)):
        table.notes.append(f"Each round's trials are {columns[0]} plus {tails_column}.")
        heads, tails = (parse_numeric_column(table, column, is_count=True) for column in (columns[0], tails_column))
        return BinomialColumns(heads, heads + tails, str(columns[0]))
    if trials is None:
        column, trials = _infer_heads_and_trials(selector, columns)
    else:
        candidates = [] if columns else selector.find_candidates(_has_counts_or_tosses, may_be_sequential=True)
        column = _select_heads_column(selector, columns, candidates)
    if trials is None:
        return BinomialColumns(*_count_tosses_without_trials(table, column), str(column))
    trial_counts = read_trials(table, trials)
    heads = _read_heads(table, column, trial_counts)
    if isinstance(trials, Column):
        table.raise_if_invalid(trials, trial_counts == 0, "is too few trials: a round needs at least one")
    return BinomialColumns(heads, trial_counts, str(column), (str(trials),) if isinstance(trials, Column) else ())


def _match_names(selector: ColumnSelector, pattern: re.Pattern[str]) -> list[Column]:
    return [column for column in selector.unused_columns if pattern.fullmatch(normalize_name(column.name))]


def _select_count_column(
    selector: ColumnSelector, pattern: re.Pattern[str], may_be_heads: bool = False
) -> Column | None:
    """Select the only column of counts whose name matches `pattern`, or return None.

    A column named "tosses" can hold the outcomes and not their number. `may_be_heads` means that no column has been
    selected for the outcomes yet.
    """
    matches = [
        column
        for column in _match_names(selector, pattern)
        if has_counts(column) and not _has_unambiguous_tosses(column)
    ]
    if len(matches) != 1 or (may_be_heads and len(selector.unused_columns) == 1):
        return None
    if may_be_heads and _has_single_tosses(matches[0]) and (matches[0].cells.numbers == 0).any():
        return None
    return selector.select_column(matches[0])


def _infer_heads_and_trials(selector: ColumnSelector, columns: list[Column]) -> tuple[Column, Column | None]:
    """Return the heads and trials columns if no name identifies the trials. None means a column of toss sequences."""
    toss_columns = selector.find_candidates(has_tosses, may_be_sequential=True)
    count_columns = selector.find_candidates(has_counts, may_be_sequential=True)
    if unambiguous_columns := list(filter(_has_unambiguous_tosses, columns or toss_columns)):
        candidates = [column for column in toss_columns if column in unambiguous_columns or column not in count_columns]
    elif len(pair := [*columns, *count_columns]) == 2 and len(columns) < 2 and not all(map(_has_single_tosses, pair)):
        _validate_heads_and_trials(selector.table, pair)
        for column in count_columns:
            selector.select_column(column)
        return pair[0], pair[1]
    else:
        candidates = [column for column in selector.unused_columns if column in toss_columns or column in count_columns]
    return _select_heads_column(selector, columns, candidates), None


def _validate_heads_and_trials(table: Table, pair: list[Column]) -> None:
    """Require evidence that two count columns are heads and trials, and not heads and tails or a frequency table."""
    heads, trials = (parse_numeric_column(table, column, is_count=True) for column in pair)
    has_constant_trials = len(np.unique(trials[~np.isnan(trials)])) == 1
    is_frequency_table = len(heads) > 2 and (np.diff(heads) == 1).all()
    has_generic_name = is_default_name(pair[1].name) or normalize_name(pair[1].name) in _GENERIC_TRIALS_NAMES
    if not (has_constant_trials or (has_generic_name and not is_frequency_table and not (heads > trials).any())):
        raise AmbiguousColumnError(
            f"{table.source_name} has two columns of counts ({quote_items(pair)}); name the heads with --column, "
            "and give the length of a round with --trials, or a column of frequencies with --count."
        )
    table.notes.append(f"Read heads from {str(pair[0])!r} and trials from {str(pair[1])!r}.")


def _has_counts_or_tosses(column: Column) -> bool:
    return has_counts(column) or has_tosses(column)


def _has_single_tosses(column: Column) -> bool:
    sample = column.cells.sample
    notation = infer_notation(sample)
    return notation is not None and 2 * sum(len(parse_tosses(cell, notation)) == 1 for cell in sample) >= len(sample)


def _has_unambiguous_tosses(column: Column) -> bool:
    """Return whether the cells are tosses that cannot be counts: mostly letters, or three or more digits."""
    sample = column.cells.sample
    sequence_count = sum(not cell.isdecimal() or len(cell) > 2 or cell in ("00", "01") for cell in sample)
    return 2 * sequence_count > len(sample) and has_tosses(column)


def _select_heads_column(selector: ColumnSelector, columns: list[Column], candidates: list[Column]) -> Column:
    """Return one of `columns`, or else of `candidates`. Columns of single tosses (t1, t2, ...) are joined."""
    if len(columns) == 1:
        return columns[0]
    if not columns:
        toss_columns = list(filter(_has_single_tosses, candidates))
        stems = set(map(_get_name_stem, toss_columns))
        if len(toss_columns) < 2 or len(stems) > 1:
            return selector.select_single(candidates, "heads or tosses")
        # A column with typos between or after the others is included, so that they are reported.
        columns = [
            column
            for column in selector.unused_columns
            if column.position >= toss_columns[0].position and _get_name_stem(column) in stems
        ]
        selector.select_all(columns, "each round's tosses")
    factorized_columns = (column.cells.factorize() for column in columns)
    rows = zip(*(np.array([*strings, ""], object)[indices] for strings, indices in factorized_columns), strict=True)
    cells = parse_cells(" ".join(filter(None, row)) for row in rows)
    return Column(f"{columns[0]} to {columns[-1]}", columns[0].position, cells)


def _get_name_stem(column: Column) -> str:
    return re.sub(r"\d+", "", column.name)


def _parse_toss_column(table: Table, column: Column, may_be_counts: bool = False) -> tuple[list[str], Array]:
    """Return the distinct bit strings, and each row's index into them, or -1 if missing.

    `may_be_counts` means that --trials could make an invalid column valid.
    """
    hint, error_type = (_TRIALS_HINT, AmbiguousColumnError) if may_be_counts else ("", InputError)
    strings, indices = column.cells.factorize()
    notation = infer_notation(column.cells.sample) or DIGIT_NOTATION
    sequences = [parse_tosses(text, notation) for text in strings]
    is_invalid = np.array([*(not sequence for sequence in sequences), False])[indices]
    reason = f"is not tosses written as {notation.heads.upper()} and {notation.tails.upper()}{hint}"
    if not any(map(str.isalpha, text := column.cells[is_invalid.argmax()])) and len(text) < 5:
        reason += format_missing_hint(text)
    table.raise_if_invalid(column, is_invalid, reason, error_type)
    if not column.cells.has_text and len(set(map(len, sequences))) > 1:
        # As numbers, 00110 and 110 are equal, and no sequence in this column starts with a zero.
        reason = "may have lost leading zeros, as no round starts with one and their lengths differ"
        shortest_index = int(np.array([*map(len, sequences), np.inf])[indices].argmin())
        if len(table) > 4 or table.unit is not PositionUnit.LINE:
            raise error_type(table.format_cell_error(column, shortest_index, reason + _NOTATION_HINT + hint))
        table.notes.append(f"{table.format_position(shortest_index).capitalize()} {reason}.")
    return sequences, indices


def _count_tosses(table: Table, column: Column, may_be_counts: bool = False) -> tuple[Array, Array]:
    """Return the heads and the length of each row's toss sequence, with NaN for a missing cell."""
    sequences, indices = _parse_toss_column(table, column, may_be_counts)
    heads = np.array([*(sequence.count("1") for sequence in sequences), np.nan])
    return heads[indices], np.array([*map(len, sequences), np.nan])[indices]


def _count_tosses_without_trials(table: Table, column: Column) -> tuple[Array, Array]:
    values = column.cells.numbers
    if not column.cells.has_text and np.isin(values[~np.isnan(values)], (0, 1, 10, 11)).all():
        reason = f"could be two tosses or a count{_NOTATION_HINT}{_TRIALS_HINT}"
        table.raise_if_invalid(column, values > 1, reason, AmbiguousColumnError)
        table.notes.append("Each row is read as a round of one toss; if these are counts of heads, give --trials.")
    return _count_tosses(table, column, may_be_counts=not _has_unambiguous_tosses(column))


def _read_heads(table: Table, column: Column, trials: Array) -> Array:
    """Return each row's heads. Digits are a toss sequence if their number equals the trials, and otherwise a count."""
    cells = {index: column.cells[index] for index in np.flatnonzero(~column.cells.missing_mask)[:SAMPLE_SIZE].tolist()}
    sequence_count = sum(not cell.isdecimal() or len(cell) == trials[index] > 1 for index, cell in cells.items())
    if 2 * sequence_count > len(cells) and has_tosses(column):
        heads, lengths = _count_tosses(table, column)
        differs = np.abs(lengths - trials) > 0
        table.raise_if_invalid(column, differs, f"is not a round of {trials[differs.argmax()]:.0f} tosses")
        return heads
    heads = parse_numeric_column(table, column, is_count=True)
    exceeds = heads > trials
    reason = f"is more heads than the round's {trials[exceeds.argmax()]:.0f} trials"
    table.raise_if_invalid(column, exceeds, reason + format_missing_hint(column.cells[exceeds.argmax()]))
    return heads
