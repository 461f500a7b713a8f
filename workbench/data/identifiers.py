"""Recognize the columns that identify rows, and the values that cannot be a random sample."""

import re
from collections.abc import Sequence

import numpy as np

from workbench.data.cells import SAMPLE_SIZE
from workbench.data.table import Column, Table, has_frequency_name, is_default_name, normalize_name
from workbench.utils.limits import MAX_LEVELS

MAX_CHANCE_PROBABILITY = 0.01  # below this, the absence of ties is not attributed to chance
MAX_ITEM_LEVEL_COUNT = 7  # a column with no more values than a rating scale may be an item, whatever its name
MIN_IDENTIFIER_ROW_COUNT = 20  # fewer measurements are often typed in rising order, or have one length
_INDEX_NAME_PATTERN = re.compile(
    r"unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__|level_\d|index|idx|row[ _.]?names?"
)
# An entity can have several rows, whereas a serial number cannot repeat.
_ENTITY_NAME_PATTERN = re.compile(
    r"(.*[ _.-])?id|id[ _.].*|[psu]id|seqn|(subject|participant|respondent|patient|person)([ _.]?(no\.?|nr|number|id))?"
)
_SERIAL_NAME_PATTERN = re.compile(
    r"#|№|no\.?|nr\.?|code|key|serial|(row|obs|case|record|round|trial|set)([ _.]?(no\.?|nr|number|id))?|序号|编号|番号"
)
_IDENTIFIER_HINT_PATTERN = re.compile(r".*(id|no|nr|code|stamp)|id.*|student|sample")  # lipid and casino match too
_CAMEL_CASE_ID_PATTERN = re.compile(r".*[a-z]I[Dd]")


def is_identifier(column: Column) -> bool:
    """Return whether the name says that the column identifies rows, and the values agree."""
    name = normalize_name(column.name)
    is_entity = _ENTITY_NAME_PATTERN.fullmatch(name) or _CAMEL_CASE_ID_PATTERN.fullmatch(column.name)
    if (
        not (is_entity or _SERIAL_NAME_PATTERN.fullmatch(name))
        or has_frequency_name(name)
        or column.cells.has_fractions
    ):
        return False
    has_many_values = not column.cells.has_text and len(set(column.cells.sample)) > MAX_ITEM_LEVEL_COUNT
    return bool(name.endswith("id") or (is_entity and has_many_values) or _has_unique_values(column))


def is_saved_index(table: Table, column: Column) -> bool:
    """Return whether the column is a data frame's index. It holds row numbers, or the values of a frequency table."""
    name = normalize_name(column.name)
    if column.is_index:  # several named levels beside frequencies are response patterns, which are data
        level_count = sum(other.is_index and not is_index_name(other.name) for other in table.columns)
        names = [other.name for other in table.columns if not other.is_index]
        return level_count < 2 or not (any(map(has_frequency_name, names)) or names in ([""], ["0"]))
    if name in ("index", "idx"):  # it may also be a measurement
        counts_from_zero = column.cells.numbers[:3].tolist() == [0, 1, 2]
        return not column.cells.has_fractions and (counts_from_zero or _has_unique_values(column))
    if _INDEX_NAME_PATTERN.fullmatch(name):
        return not column.cells.has_fractions
    leading_columns = [other for other in table.columns[: table.columns.index(column) + 1] if other.position]
    has_header = any(other.name for other in table.columns if other.position)
    return has_header and not any(other.name for other in leading_columns)


def find_row_label_columns(table: Table, may_be_sequential: bool) -> list[Column]:
    """Return the identifiers, saved indexes and leading row numbers.

    `may_be_sequential` means that a short column of 0, 1, 2, ... is plausible data.
    """
    columns: list[Column] = []
    for position, column in enumerate(table.columns):
        is_plausible_data = may_be_sequential and (len(table) <= MAX_LEVELS or column.name == "x")
        is_row_number = (
            position == len(columns)
            and (is_r_index_name(column.name) or not is_plausible_data)
            and has_row_numbers(column)
        )
        if is_row_number or is_identifier(column) or is_saved_index(table, column):
            columns.append(column)
    return columns


def is_index_name(name: str) -> bool:
    """Return whether `name` is empty, or one that a library gives to an index without a name."""
    return _INDEX_NAME_PATTERN.fullmatch(normalize_name(name) or "index") is not None


def is_r_index_name(name: str) -> bool:
    """Return whether R's read.csv() gives `name` to a saved index."""
    return re.fullmatch(r"X(\.\d+)?", name) is not None


def may_be_r_index(table: Table, column: Column) -> bool:
    """Return whether the column may be a saved index that R read as a variable."""
    return is_r_index_name(column.name) and (has_row_numbers(column) or may_be_identifier(table, column))


def may_be_identifier(table: Table, column: Column) -> bool:
    """Return whether these are distinct integers whose name, order, length or density suggests an identifier."""
    if column.cells.has_fractions or not _has_unique_values(column):
        return False
    values = column.cells.numbers[~np.isnan(column.cells.numbers)]
    if len(values) < 3:
        return False
    is_long = len(values) >= MIN_IDENTIFIER_ROW_COUNT
    is_saved_twice = is_r_index_name(column.name) and is_saved_index(table, table.columns[0])
    if (is_long or is_saved_twice) and (np.diff(values) > 0).all():
        return True
    is_leading = is_long and column is table.columns[0] and not is_default_name(column.name)
    has_fixed_length = is_leading and values.min() >= 10**5 and len(f"{values.min():.0f}") == len(f"{values.max():.0f}")
    has_name_hint = _IDENTIFIER_HINT_PATTERN.fullmatch(normalize_name(column.name))
    is_improbable = has_name_hint or has_fixed_length or are_ties_expected(len(values), [np.ptp(values) + 1])
    return bool(is_improbable and all(len(np.unique(part)) == len(part) for part in (values[:10_000], values)))


def are_ties_expected(row_count: int, value_counts: Sequence[float]) -> bool:
    """Return whether a sample would repeat a row, given the number of possible values in each column.

    This is the birthday problem. Equally likely rows are the least likely to repeat, so the bound holds for any model.
    """
    log_combination_count = np.log(value_counts).sum()
    if log_combination_count > 2 * np.log(row_count):
        return False
    if row_count**2 > 100 * np.exp(log_combination_count):  # the probability is below exp(−n (n − 1) / 2N)
        return True
    fractions = np.minimum(np.arange(row_count) / np.exp(log_combination_count), 1 - 1e-12)
    return bool(np.log1p(-fractions).sum() < np.log(MAX_CHANCE_PROBABILITY))


def has_row_numbers(column: Column) -> bool:
    """Return whether the values count up from 0 or 1. --missing may have erased a few of them."""
    values = column.cells.numbers
    if len(values) < 3 or values[0] not in (0, 1) or column.cells.has_text:
        return False
    errors = (np.abs(part - values[0] - np.arange(len(part))) for part in (values[:SAMPLE_SIZE], values))
    return all(not (error > 0).any() and np.isnan(error).mean() <= 0.1 for error in errors)


def _has_unique_values(column: Column) -> bool:
    sample = column.cells.sample
    return len(set(sample)) == len(sample)
