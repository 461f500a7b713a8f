"""Property tests of toss sequences, from the parser to a complete file."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.column_kinds import COINS

from workbench.data.parsing.tosses import DIGIT_NOTATION, infer_notation, parse_tosses
from workbench.data.reader import read_dataset
from workbench.errors import InputError

PROPERTY_SETTINGS = settings(derandomize=True, max_examples=200, deadline=None, database=None)
NOTATIONS = st.sampled_from([("0", "1"), ("T", "H"), ("t", "h"), ("tails", "heads"), ("Tail", "HEAD"), ("反", "正")])
SEPARATORS = st.sampled_from(["", " ", ",", ", ", ";", "\t", "-", "、"])
OUTCOMES = st.lists(st.integers(0, 1), min_size=3, max_size=24)
HEADERS = st.sampled_from(["", "tosses\n", "My coins, day one\n\n"])
LEADING_ZERO_ROUND = (0, 1, 1)  # shows the reader that leading zeros were not stripped


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tosses") / "tosses.txt"


def format_round(outcomes, symbols, separator):
    return separator.join(symbols[outcome] for outcome in outcomes)


def read_rounds(path, rounds, symbols, separator, header=""):
    path.write_text(header + "\n".join(format_round(outcomes, symbols, separator) for outcomes in rounds), "utf-8")
    return read_dataset(path, COINS).unmerged_rows.to_matrix().tolist()


def count_heads_and_trials(rounds):
    return [[sum(outcomes), len(outcomes)] for outcomes in rounds]


@PROPERTY_SETTINGS
@given(OUTCOMES, NOTATIONS, SEPARATORS)
def test_parser_inverts_each_notation(outcomes, symbols, separator):
    text = format_round(outcomes, symbols, separator)
    assert parse_tosses(text, infer_notation([text])) == format_round(outcomes, "01", "")


@PROPERTY_SETTINGS
@given(st.text("01 ,;x2.\t", max_size=12) | st.text("01 ,", max_size=6))
def test_parser_accepts_exactly_the_valid_digit_sequences(text):
    is_sequence = re.fullmatch(r"[01]+|[01]([ ,;\t]+[01])+", text.strip(" ,;\t"))
    has_empty_cell = re.search(r"[,;] *[,;]", text.strip(" ,;"))
    expected = re.sub(r"[ ,;\t]", "", text) if is_sequence and not has_empty_cell else ""
    assert parse_tosses(text, DIGIT_NOTATION) == expected


@PROPERTY_SETTINGS
@given(st.lists(OUTCOMES, max_size=6), NOTATIONS, SEPARATORS, HEADERS)
def test_reader_parses_one_round_per_line(path, rounds, symbols, separator, header):
    rounds = [*rounds, LEADING_ZERO_ROUND]
    assert read_rounds(path, rounds, symbols, separator, header) == count_heads_and_trials(rounds)


@PROPERTY_SETTINGS
@given(st.lists(OUTCOMES, min_size=2, max_size=6), NOTATIONS, SEPARATORS, st.sampled_from("xo2?"), st.data())
def test_reader_reports_line_of_single_typo(path, rounds, symbols, separator, typo, data):
    row_index = data.draw(st.integers(0, len(rounds) - 1))
    rounds[row_index][data.draw(st.integers(0, len(rounds[row_index]) - 1))] = 2
    # In a very short file, the typo can change the inferred layout, and the error then describes that layout.
    if not (len(rounds) == 2 and typo == "2" and rounds[1][0] == 2):  # this first column is read as round numbers
        with pytest.raises(InputError):
            read_rounds(path, rounds, (*symbols, typo), separator)
    with pytest.raises(InputError, match=rf"line {row_index + 1}: "):
        read_rounds(path, [*rounds, *[LEADING_ZERO_ROUND] * 3], (*symbols, typo), separator)
