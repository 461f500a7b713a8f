"""Text files in common formats give the expected values, or an error that names the cause."""

import io
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.column_kinds import COINS, GAUSSIAN, HEIGHTS, LATENT_CLASS, POISSON, REGRESSION, TOSSES

from workbench.data.reader import read_dataset
from workbench.data.sources import delimited, files
from workbench.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "160.5\n172\n158.25",
        "\ufeffheight\r\n160.5\r\n\r\n172\r\n158.25\r\n",
        "height\r160.5\r172\r158.25\r",
        "Class 3b, spring\n\nName;Größe\na;160,5\nb;172\nc;158,25\n;\n",
        "Survey 2024\nheight\n160.5\n172\n158.25\n",
        "Class 3b, spring\nname,height\na,160.5\nb,172\nc,158.25\n",
        "height\n160,5\n172\n158,25\n",
        "Height, cm\n160,5\n172,0\n158,25\n",
        "name height\nann 160,5\nbob 172,0\ncid 158,25\n",
        "  1   160.5\n  2   172\n  3   158.25\n",
        "name\theight\nAnn Lee\t160.5\nLee, Bob\t172\nCid\t158.25\n",
        'name,height\n"Lee,\nAnn",160.5\nBob 5",172\nCid,"158.25"\n',
        "160.5, 172, 158.25\n",
        "height\n160.5 172 158.25\n",
        "160,5;172;158,25",
        ",height\n0,160.5\n4,172\n2,158.25\n",
        ",0\n0,160.5\n1,172\n2,158.25\n",
        "X,height\n1,160.5\n2,172\n3,158.25\n",
        '"height"\n"1" 160.5\n"2" 172\n"3" 158.25\n',
        "patient_id,height\n901,160.5\n17,172\n44,158.25\n",
        "age,X\n30,160.5\n31,172\n35,158.25\n",
        "date,height\n2024-01-01,160.5\n2024-01-02,172\n2024-01-03,158.25\n",
        "# made by a script\n# height\n1.605e+02\n1.72e+02\n1.5825e+02\n",
        "sep=|\nname|height\na|160.5\nb|172\nc|158.25\n",
        "height,remark\n160.5\n172,tall\n158.25\n",
        "姓名，身高\n甲，１６０．５\n乙，172\n丙，158.25\n",
    ],
)
def test_reader_infers_delimiter_header_and_decimal_mark(read_text, text):
    assert read_text(text, HEIGHTS).columns["x"].tolist() == [160.5, 172, 158.25]


@pytest.mark.parametrize(
    ("text", "kinds", "expected_rows"),
    [
        ('h\n"1,650.5"\n"1,720"\n', HEIGHTS, [[1650.5], [1720]]),
        ("h;who\n1.650,5;a\n1.720;b\n", HEIGHTS, [[1650.5], [1720]]),
        ("height\n160,162,164\n", HEIGHTS, [[160], [162], [164]]),
        ("n\n1,234\n987\n", POISSON, [[1234], [987]]),
        ("n\n2.000\n987\n", POISSON, [[2000], [987]]),
        ("x,y,who\n1.5,2,a\n3,4,b\n", GAUSSIAN, [[1.5, 2], [3, 4]]),
        ("1,6 2,5\n1,7 3,5\n", GAUSSIAN, [[1.6, 2.5], [1.7, 3.5]]),
        ("dose,Y\n1,2\n2,4\n3,5\n", REGRESSION, [[2, 1], [4, 2], [5, 3]]),
        ("yes,no\nno,no\nyes,yes\n", LATENT_CLASS, [[1, 0], [0, 0], [1, 1]]),
        ("id,a,b\n1,q10,yes\n2,q2,\n3,q2,no\n", LATENT_CLASS, [[1, 1], [0, -1], [0, 0]]),
        ("a,b\nyes,AA\nYes,Aa\nno,aa\nNO,Aa\nno,AA\n", LATENT_CLASS, [[1, 0], [1, 1], [0, 2], [0, 1], [0, 0]]),
        ("g\nAA\nAa\naa\nNN\nAa\naa\n", LATENT_CLASS, [[0], [1], [2], [3], [1], [2]]),
        ("p;t\n2e-04;0,5\n0,0012;20\n", GAUSSIAN, [[0.0002, 0.5], [0.0012, 20]]),
        ("dose;visits\n0,5;9\n1,5;3\n2,5;1\n", POISSON, [[9], [3], [1]]),
        (",site,count\n0,a,9\n1,b,3\n2,c,1\n", POISSON, [[9], [3], [1]]),
        ("rating\nvery good\nvery bad\nvery good\n", LATENT_CLASS, [[1], [0], [1]]),
    ],
)
def test_reader_parses_each_column_kind(read_text, text, kinds, expected_rows):
    assert read_text(text, kinds).unmerged_rows.to_matrix().tolist() == expected_rows


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Trials,HEADS\n4,1\n3,3\n", {}),
        ("1,4\n3,3\n", {}),
        ("heads;tails\n1;3\n3;0\n", {}),
        ("正面,次数\n1,4\n3,3\n", {}),
        ("heads,12\n1,4\n3,3\n", {"trials": "12"}),
        ("boys,children\n1,4\n3,3\n", {"trials": "children"}),
        ("0010\n111\n", {}),
        ("0 0 1 0\n1 1 1\n", {}),
        ("T,T,H,T\nh,h,h\n", {}),
        ("tails tails heads tails\nHeads Heads Heads\n", {}),
        ("反反正反\n正正正\n", {"codec": "gbk"}),
        ("round,tosses\n1,0010\n2,111\n", {}),
        ("round,t1,t2,t3,t4\n1,T,T,H,T\n2,H,H,H,\n", {}),
        ("Round 1: TTHT\nRound 2: HHH\n", {}),
        ("TTHT, HHH\n", {}),
    ],
)
def test_reader_parses_rounds_from_counts_or_sequences(read_text, text, options):
    assert read_text(text, COINS, **options).unmerged_rows.to_matrix().tolist() == [[1, 4], [3, 3]]


def test_trials_option_distinguishes_sequence_from_count(read_text):
    assert read_text("10\n11\n01\n", COINS, trials="12").columns["heads"].tolist() == [10, 11, 1]
    assert read_text("10\n11\n01\n", COINS, trials="2").columns["heads"].tolist() == [1, 2, 1]
    assert read_text("5,9,8\n", COINS, trials=10).columns["heads"].tolist() == [5, 9, 8]


@pytest.mark.parametrize(
    "text",
    ["0,1,1,0", "0110", "01\n10", "heads\n0\n1\n1\n0", "heads\nT\nH\nH\nT", "tails\nheads\nheads\ntails", "0,1,,1,0"],
)
def test_toss_kind_gives_one_row_per_toss(read_text, text):
    assert read_text(text, TOSSES).unmerged_rows.to_matrix().tolist() == [[0, 1], [1, 1], [1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("text", "kinds", "message"),
    [
        ("height\n160\n\n16o\n176\n", HEIGHTS, "line 4: '16o' is not a number"),
        ("16o\n162\n164\n", HEIGHTS, "line 1: '16o'"),
        ("l60\n162\n164\n", HEIGHTS, "line 1: 'l60'"),
        ("height\ntall\n162\n164\n", HEIGHTS, "line 2: 'tall'"),
        ("name,height\nbob,tall\nann,160\ncid,170\n", HEIGHTS, "line 2, height: 'tall'"),
        ("tall,male\n160,female\n170,male\n", HEIGHTS, "line 1, column 1: 'tall'"),
        ("height,age\n16o,20\n17o,30\n180,31\n", HEIGHTS, "'height' and 'age'.*--column"),
        ("height,age\n160 cm,20\n170 cm,30\n", HEIGHTS, "'height' and 'age'.*--column"),
        ("0\n160\n170\n165\n", HEIGHTS, "'0' could be a column's name"),
        ("name,2019\nbob,170\nann,160\ncid,165\n", HEIGHTS, "'2019' could be a column's name"),
        ("1,60\n1,62\n", HEIGHTS, "part of a number or separate two columns"),
        ("height\n1,650\n1,720\n", HEIGHTS, "'1,650' could have decimals or grouped thousands"),
        ("h;who\n1.650;a\n1.720;b\n", HEIGHTS, "'1.650' could have decimals or grouped thousands"),
        ("h\n1 650\n1 720\n", HEIGHTS, "several columns"),
        ("h\n160.5\n162,164\n170\n", HEIGHTS, "'162,164' could be one number or several"),
        ("h\n160.5\n162,5\n170.5\n", HEIGHTS, "line 3: '162,5' has another decimal mark"),
        ("id,height\n1,1,60\n2,1,70\n", HEIGHTS, "line 2 has 3 cells"),
        ("heads,trials\n5,10\n9\n3,10\n", COINS, "line 3 has 1 cell"),
        ("height\n160\ninf\n", HEIGHTS, "line 3: 'inf'"),
        ("height\n160\n1e999\n", HEIGHTS, "line 3: 'inf' is not a finite"),
        ("x,x\n1,2\n3,4\n", HEIGHTS, "more than one column called 'x'"),
        ('name,height\n"bob,160\nann,170\n', HEIGHTS, "line 2: a quotation mark"),
        ("name,height\na,160\nb,170\nMean,165\n", HEIGHTS, "line 4, name: 'Mean' marks a summary"),
        ("a,b,c\n" + "y,n,y\nn,y,n\n" * 4 + "Source: 2024\n", LATENT_CLASS, "line 10, a: .* marks a footnote"),
        ("a,b,c\n" + "1,0,1\n0,1,0\n" * 4 + "Total,4,4\n", LATENT_CLASS, "line 10, a: 'Total' marks a summary"),
        ("name,h\nAnn,160\nBo,170\nCy,180\nDi,175\n,685\n", HEIGHTS, "line 6, h: '685' is the sum"),
        ("a,b\ny,n\nn,y\nn,n\ny,y\n" * 2, LATENT_CLASS, "line 6, a: 'a' repeats the header"),
        ("country,2019,2020\nA,19000,21000\nB,2300,2200\nC,700,800\n", GAUSSIAN, "--header"),
        ("x,students\n160,4\n165,12\n170,30\n175,14\n180,3\n", HEIGHTS, "--count students"),
        ("A,B,0\nno,no,12\nno,yes,5\nyes,no,7\nyes,yes,20\n", LATENT_CLASS, "--count 0"),
        ("toss,times\nH,60\nT,40\n", TOSSES, "--count times"),
        ("", HEIGHTS, "is empty"),
        ("heads,trials\n", COINS, "no data"),
        ("heads,trials\n5,10\n12,10\n", COINS, "line 3, heads: '12' is more heads"),
        ("10\n11\n10\n", COINS, "'10' could be two tosses or a count"),
        ("heads\n5\n9\n", COINS, "--trials"),
        ("heads,n\n0,3\n1,24\n2,104\n", COINS, "two columns of counts"),
        ("11010\n110\n10000\n10011\n1100\n", COINS, "line 2: '110' may have lost leading zeros"),
        ("HHXHT\nHTTHH\nHHHHT\n", COINS, "line 1: 'HHXHT'"),
        ("heeds\ntails\nheads\n", TOSSES, "line 1: 'heeds'"),
        ("heads,trials\n1,10\n0,10\n", TOSSES, "one toss at a time"),
        ("toss,n\n1,6\n0,4\n", TOSSES, "--count n"),
        ("notices,days\n0,162\n1,267\n2,271\n", POISSON, "'notices' and 'days'"),
        ("n\n1.5\n2\n", POISSON, "'1.5' is not a whole number"),
        ("maybe,no\nyes,no\nyes,yes\nno,no\n", LATENT_CLASS, "could be names or answers"),
    ],
)
def test_reader_rejects_invalid_or_ambiguous_text(read_text, text, kinds, message):
    with pytest.raises(InputError, match=message):
        read_text(text, kinds)


def test_trials_option_must_match_trials_column(read_text):
    with pytest.raises(InputError, match="'10' disagrees with --trials 12"):
        read_text("heads,trials\n5,10\n", COINS, trials=12)


def test_reader_drops_incomplete_rows_and_keeps_line_numbers(read_text):
    dataset = read_text("height,sex,n\n160,m,2\n,f,1\n\nNA,f,1\n170,,3\n150,f,0\n", HEIGHTS, labels="Sex", count="n")
    assert (dataset.dropped_row_count, dataset.line_numbers.tolist()) == (2, [2, 6, 7])
    assert dataset.labels.tolist() == [1, -1, 0]
    assert (dataset.label_names, dataset.rows.counts.tolist()) == (("f", "m"), [2, 3])


def test_reader_accepts_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"160\n170\n")))
    assert read_dataset("-", HEIGHTS).columns["x"].tolist() == [160, 170]


def test_reader_enforces_column_and_file_size_limits(read_text, monkeypatch):
    with pytest.raises(InputError, match="51 columns are above the limit of 50"):
        read_text("1.5;" * 50 + "2\n" + "2.5;" * 50 + "3\n", GAUSSIAN)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 5)
    with pytest.raises(InputError, match="larger than the limit"):
        read_text("160\n170\n", HEIGHTS)


def get_result_or_message(read_text, text, kinds, **options):
    try:
        dataset = read_text(text, kinds, **options)
    except InputError as error:
        return str(error)
    rows = dataset.unmerged_rows.to_matrix().tolist()
    return rows, dataset.line_numbers.tolist(), dataset.dropped_row_count, dataset.label_names


@pytest.mark.parametrize("last_value", [950, 95000])
@pytest.mark.parametrize("uses_polars", [False, True])
def test_thousands_point_is_rejected_until_decimal_mark_is_stated(read_text, monkeypatch, uses_polars, last_value):
    monkeypatch.setattr(delimited, "MIN_POLARS_CHARACTER_COUNT", 0 if uses_polars else 10**9)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTER_COUNT", 900)
    grams = [*range(4000, 1000, -10), 813, last_value]  # the only evidence lies beyond the first block
    text = "Gewicht\n" + "".join(f"{value:,}\n".replace(",", ".") for value in grams)
    with pytest.raises(InputError, match=r"line 2: '4.000' could have decimals or grouped thousands.*--decimal"):
        read_text(text, HEIGHTS)
    assert read_text(text, HEIGHTS, decimal=",").columns["x"].tolist() == grams
    assert read_text(text, HEIGHTS, decimal=".").columns["x"][[0, 1, -2]].tolist() == [4, 3.99, 813]
    assert read_text(text, POISSON).columns["x"].tolist() == grams


@pytest.mark.parametrize(
    "values", ["1.084 1.177 2.500", "160.125 172 158.375", "0 1.084 3", "813 1.084 1.25", "813 0.084"]
)
def test_three_decimals_without_evidence_of_grouping_are_decimals(read_text, values):
    dataset = read_text("\n".join(["value", *values.split()]), HEIGHTS)
    assert (dataset.columns["x"].tolist(), dataset.notes) == (list(map(float, values.split())), ())


def test_decimal_option_settles_commas_and_rejects_the_other_mark(read_text):
    assert read_text("1,60\n1,62\n", HEIGHTS, decimal=",").columns["x"].tolist() == [1.6, 1.62]
    assert read_text("h\n1,650\n1,720\n", HEIGHTS, decimal=",").columns["x"].tolist() == [1.65, 1.72]
    assert read_text("h\n1,650\n1,720\n", HEIGHTS, decimal=".").columns["x"].tolist() == [1650, 1720]
    with pytest.raises(InputError, match=r"line 3: '1\.5' is not a number with the decimal mark ','"):
        read_text("h\n2\n1.5\n", HEIGHTS, decimal=",")


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    "irregular_line",
    [
        "",
        "NA|f",
        "|f",
        "16o|f",
        "1|f|3",
        "161",
        '161|"f',
        '161|f"',
        '"161"|"f\nm"',
        '"16"1|f',
        " 161 |m",
        "1.650|m",
        "007|N/A",
        '161|"a""b"',
        "+.5e1|m",
        "5.|m",
    ],
)
def test_polars_parser_matches_csv_parser(read_text, monkeypatch, delimiter, irregular_line):
    rows = [f"{height:.2f}|{'m' if height > 170 else 'f'}" for height in np.random.default_rng(0).normal(170, 9, 260)]
    text = "\n".join(["height|sex", *rows[:230], irregular_line, *rows[230:]]).replace("|", delimiter)
    expected = get_result_or_message(read_text, text, HEIGHTS, labels="sex")
    monkeypatch.setattr(delimited, "MIN_POLARS_CHARACTER_COUNT", 0)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTER_COUNT", 900)
    assert get_result_or_message(read_text, text, HEIGHTS, labels="sex") == expected


FRAGMENTS = [*'01017,,;\t .-"#|HT\n\n\n', "heads", "trials", "x", "NA", "1,000", "2.5", "正", "e", "²", "٣"]


@pytest.mark.parametrize("kinds", [HEIGHTS, COINS, TOSSES, LATENT_CLASS, GAUSSIAN])
def test_random_text_gives_finite_rows_or_input_error(read_text, kinds):
    accepted_texts = set()

    @settings(derandomize=True, max_examples=100, deadline=None, database=None)
    @given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
    @example("0\n1\n1\n0")
    def check_text(text):
        result = get_result_or_message(read_text, text, kinds)
        if not isinstance(result, str):
            assert result[0]
            assert np.isfinite(result[0]).all()
            accepted_texts.add(text)

    check_text()
    assert "0\n1\n1\n0" in accepted_texts
