"""Infer which character, if any, separates the columns of a text file."""

import csv
import re

from workbench.data.parsing.header import drop_possible_titles
from workbench.data.parsing.numbers import is_number, resembles_number
from workbench.data.parsing.tosses import infer_notation, parse_tosses, resembles_tosses, split_tokens
from workbench.data.table import ReadHints, quote_text
from workbench.errors import InputError

NO_DELIMITER = "\x1f"  # CSV readers require a delimiter, and this control character does not occur in data
WHITESPACE_DELIMITER = " "
_QUOTED_CELL_PATTERN = re.compile(r'"[^"]*"')
_VALUE_LIST_PATTERN = re.compile(r",.*|\d+(,\d+){2,}")  # 160,162,164 is three values far more often than one number
_NAME_WITH_UNIT_PATTERN = re.compile(r"[^,]+, \(?(?:[cmk]?[mg]|in|s|min|см|м)\)?")


def infer_delimiter(source_name: str, lines: list[str], hints: ReadHints) -> str:
    """Return the delimiter, given the first nonblank `lines`."""
    data_lines = drop_possible_titles(lines)
    if hints.expects_tosses and not hints.column_names and _are_toss_sequences(lines, data_lines):
        return NO_DELIMITER
    masked_lines = list(map(_mask_quoted_cells, data_lines))
    candidates = [mark for mark in "\t;|," if 2 * sum(mark in line for line in masked_lines) >= len(masked_lines)]
    if "\t" in candidates and not any("\t" in line.strip() for line in lines):  # only indentation or padding
        candidates.remove("\t")
    if candidates and not (candidates == [","] and _are_commas_in_numbers(source_name, lines, masked_lines, hints)):
        # A tie goes to the earlier candidate, since commas also occur within numbers.
        return max(candidates, key=lambda delimiter: _count_numeric_cells(data_lines, delimiter))
    rows = [re.split(r"[ \t]+", line.strip()) for line in masked_lines]
    words = (word for row in rows for word in row)
    if len(lines[0].split()) == 1 and not hints.expects_tosses and not any(map(resembles_number, words)):
        return NO_DELIMITER  # one column name above responses of several words
    return WHITESPACE_DELIMITER if 2 * sum(len(row) > 1 for row in rows) > len(rows) else NO_DELIMITER


def _mask_quoted_cells(line: str) -> str:
    return _QUOTED_CELL_PATTERN.sub("q", line)


def _count_numeric_cells(lines: list[str], delimiter: str) -> int:
    return sum(is_number(cell.strip()) for line in lines for cell in next(csv.reader([line], delimiter=delimiter)))


def _are_toss_sequences(lines: list[str], data_lines: list[str]) -> bool:
    """Return whether each line is one toss sequence, with no header that names a column for each toss."""
    notation = infer_notation(data_lines)
    if notation is None or 2 * sum(bool(parse_tosses(line, notation)) for line in data_lines) <= len(data_lines):
        return False
    first_index = next(index for index, line in enumerate(lines) if parse_tosses(line, notation))
    if first_index and split_tokens(lines[first_index - 1])[:3] == ["0", "1", "2"]:  # pandas' default header
        return False
    if first_index == 0 or resembles_tosses(lines[first_index - 1], notation):
        return True
    header, first_line = lines[first_index - 1].strip(), lines[first_index].strip()
    is_table = re.search(r"[,;\t|]\S", header) and re.search(r"[,;\t|]", first_line)
    has_same_separators = set(re.findall(r"[,;]", header)) == set(re.findall(r"[,;]", first_line)) and (
        " " in first_line or " " not in header
    )
    return not (is_table or (has_same_separators and len(split_tokens(header)) == len(split_tokens(first_line)) > 1))


def _are_commas_in_numbers(source_name: str, lines: list[str], data_lines: list[str], hints: ReadHints) -> bool:
    """Return whether 1,60 is one number and not two. The header decides; without one, the file may be ambiguous."""

    def has_numeric_commas(line: str) -> bool:
        words = [word for word in line.split() if "," in word]
        return "," in line and all(
            is_number(word, hints.allows_fractions) and not _VALUE_LIST_PATTERN.fullmatch(word) for word in words
        )

    if 2 * sum(map(has_numeric_commas, data_lines)) <= sum("," in line for line in data_lines):
        return False
    has_spaces = all(len(line.split()) > 1 for line in data_lines)
    if not (hints.is_single_column or has_spaces or len(hints.column_names) == 1):
        return False
    first_index = next(index for index, line in enumerate(lines) if has_numeric_commas(line))
    while first_index and "," not in lines[first_index - 1] and resembles_number(lines[first_index - 1].strip()):
        first_index -= 1
    if first_index:
        header = _mask_quoted_cells(lines[first_index - 1])
        return "," not in header or _NAME_WITH_UNIT_PATTERN.fullmatch(header.strip()) is not None
    min_comma_count = min(line.count(",") for line in data_lines)
    if hints.decimal_mark == "," or min_comma_count == 0 or (has_spaces and min_comma_count > 1):
        return True
    if hints.column_names or hints.expects_tosses or not hints.is_single_column:
        return False
    raise InputError(
        f"{source_name}: the comma in {quote_text(lines[0].strip())} could be part of a number or separate two "
        "columns; give --decimal ',' or --column, or add a header line with a name for each column."
    )
