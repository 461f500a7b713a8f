"""Workbooks, binary files, objects in memory, and the data options."""

import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import torch
from support.column_kinds import COINS, HEIGHTS, LATENT_CLASS

from workbench.data.column_kinds import ColumnKind
from workbench.data.options import DataOptions
from workbench.data.reader import read_dataset
from workbench.data.schema import Schema
from workbench.errors import InputError

VALUES = [160.5, None, 172.0]


@pytest.mark.parametrize(
    "source",
    [
        VALUES,
        ["160.5", "NA", 172],
        [[160.5], [np.nan], [172]],
        [["name", "height"], ["a", 160.5], ["b", None], ["c", 172]],
        [{"height": value} for value in VALUES],
        {"name": ["a", "b", "c"], "height": VALUES},
        np.array(VALUES, np.float32),
        np.ma.array([160.5, 1, 172], mask=[0, 1, 0]),
        torch.tensor([160.5, torch.nan, 172], requires_grad=True),
        pd.Series(VALUES, dtype="Float64"),
        pd.DataFrame({"day": pd.date_range("2024-01-01", periods=3), "height": VALUES}),
        pl.Series(VALUES),
        pl.LazyFrame({"tall": [False, None, True], "height": ["160.5", None, " 172"]}),
    ],
    ids=lambda source: type(source).__name__,
)
def test_reader_accepts_python_objects(source):
    dataset = read_dataset(source, HEIGHTS)
    assert dataset.columns["x"].tolist() == [160.5, 172]
    assert (dataset.dropped_row_count, dataset.line_numbers[1] - dataset.line_numbers[0]) == (1, 2)
    assert read_dataset(dataset, HEIGHTS) is dataset


@pytest.mark.parametrize(
    "source",
    [
        ["0010", "111"],
        [[0, 0, 1, 0], [1, 1, 1]],
        [(1, 4), (3, 3)],
        pl.Series([[0, 0, 1, 0], [1, 1, 1]]),
        pd.Series(["TTHT", "HHH"]),
    ],
)
def test_reader_parses_rounds_from_python_objects(source):
    assert read_dataset(source, COINS).unmerged_rows.to_matrix().tolist() == [[1, 4], [3, 3]]


def test_reader_copies_source_array():
    values = np.array([1.0, 2.0])
    dataset = read_dataset(values, HEIGHTS)
    values[0] = 9
    assert dataset.columns["x"].tolist() == [1, 2]


def test_reader_accepts_parquet_and_npy_unless_truncated_or_pickled(tmp_path):
    pl.DataFrame({"heads": [1, 3], "trials": [4, 3]}).write_parquet(tmp_path / "a.parquet")
    np.save(tmp_path / "a.npy", [[1, 4], [3, 3]])
    for name in ("a.parquet", "a.npy"):
        assert read_dataset(tmp_path / name, COINS).unmerged_rows.to_matrix().tolist() == [[1, 4], [3, 3]]
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
        with pytest.raises(InputError, match=name):
            read_dataset(tmp_path / name, COINS)
    np.save(tmp_path / "pickled.npy", np.array([1, None]))
    with pytest.raises(InputError, match="plain numbers"):
        read_dataset(tmp_path / "pickled.npy", HEIGHTS)


def test_reader_selects_worksheet(tmp_path):
    path, workbook = tmp_path / "book.xlsx", openpyxl.Workbook()
    for row in ([None, "Class 3b"], [], [None, "name", "height"], [None, "a", 1.2345678901e-12], [None, "b", "172"]):
        workbook.active.append(row)
    other_sheet = workbook.create_sheet("Other")
    workbook.create_sheet("Read me", 0).append(["Measured in spring."])
    workbook.save(path)
    assert read_dataset(path, HEIGHTS).columns["x"].tolist() == [1.2345678901e-12, 172]
    for row in (["height"], [150], ["#DIV/0!"]):
        other_sheet.append(row)
    workbook.save(path)
    with pytest.raises(InputError, match=r"several sheets \('Sheet' and 'Other'\)"):
        read_dataset(path, HEIGHTS)
    with pytest.raises(InputError, match="row 3: '#DIV/0!'"):
        read_dataset(f"{path}#Other", HEIGHTS)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="not a readable xlsx"):
        read_dataset(path, HEIGHTS)


def test_given_levels_fix_category_codes():
    levels = (("yes", "maybe", "no"),)
    dataset = read_dataset({"q": ["no", None, "yes"]}, LATENT_CLASS, levels=levels)
    assert dataset.columns["x"].tolist() == [[2], [-1], [0]]
    with pytest.raises(InputError, match="row 2: 'never' is not one of the fitted answers"):
        read_dataset({"q": ["no", "never"]}, LATENT_CLASS, levels=levels)


def test_labels_stay_aligned_when_rows_are_dropped():
    dataset = read_dataset([1.0, None, 3.0, 4.0], HEIGHTS, DataOptions(labels=[10, 10, None, 9]))
    assert (dataset.labels.tolist(), dataset.label_names) == ([1, -1, 0], ("9", "10"))


def test_observed_key_named_n_is_not_a_frequency():
    kinds = {"time": ColumnKind.NUMBER, "n": ColumnKind.COUNT}
    assert read_dataset({"n": [3, 1], "time": [0.5, 2.5]}, kinds).columns["n"].tolist() == [3, 1]


def test_reader_matches_columns_to_custom_keys():
    kinds = {"time": ColumnKind.NUMBER, "events": ColumnKind.COUNT}
    dataset = read_dataset({"Events": [3, 1], "hours": [0.5, 2.5]}, kinds)
    assert (dataset.unmerged_rows.to_matrix().tolist(), dataset.names["time"]) == ([[0.5, 3], [2.5, 1]], ("hours",))


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["dose", "is_treated"], {}),
        (["dose", "is_treated"], {"predictor": ["is_treated", "dose"]}),
        (["a", "b"], {"predictor": ["a", "b"]}),
    ],
)
def test_each_predictor_key_gets_its_own_column(names, options):
    kinds = {"y": ColumnKind.NUMBER, "dose": ColumnKind.PREDICTORS, "is_treated": ColumnKind.PREDICTORS}
    source = {names[1]: np.array([True, False]), "y": [0.5, 2.5], names[0]: [3, 7]}
    dataset = read_dataset(source, kinds, DataOptions(**options))
    assert dataset.unmerged_rows.to_matrix().tolist() == [[0.5, 3, 1], [2.5, 7, 0]]


@pytest.mark.parametrize("convert", [np.array, torch.tensor, pd.DataFrame])
def test_matrix_in_dict_goes_to_the_key_of_its_name(convert):
    kinds = {"y": ColumnKind.COUNTS, "X": ColumnKind.PREDICTORS, "Z": ColumnKind.PREDICTORS}
    source = {"X": convert([[0.5, 1], [2.5, 3]]), "Z": [8, 5], "y": convert([[4, 0], [1, 3]])}
    dataset = read_dataset(source, kinds)
    for actual in (dataset, Schema.from_dataset(dataset, DataOptions()).read_dataset(source)):
        assert actual.unmerged_rows.to_matrix().tolist() == [[4, 0, 0.5, 1, 8], [1, 3, 2.5, 3, 5]]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([1.0], {"trials": 3}, "leave out --trials"),
        ([1.0], {"predictor": "a"}, "leave out --predictor"),
        ([1.0], {"labels": [0, 1]}, "2 labels for 1 rows"),
        ({"a": [1], "b": [2]}, {"column": ["a", "b"]}, "takes 1 --column"),
        ({"a": [1], "b": [2]}, {"column": "c"}, "no column 'c'; it has 'a' and 'b'"),
        ({"a": [1], "b": [2]}, {"column": "a", "count": "a"}, "only one role"),
        ({"a": [1], "b": [-2]}, {"count": "b"}, "'-2' is not a whole number"),
        ({"a": [1], "b": [2, 3]}, {}, "differ in length"),
        (["height", 1, 2], {}, "row 1: 'height'"),
        ([1, np.inf], {}, "row 2: 'inf'"),
        ([None], {}, "no observations"),
        ([], {}, "no rows"),
        (np.zeros((2, 2, 2)), {}, "shape"),
        ("no-such-file.csv", {}, "Cannot read no-such-file.csv"),
    ],
)
def test_reader_rejects_invalid_sources_and_options(source, options, message):
    with pytest.raises(InputError, match=message):
        read_dataset(source, HEIGHTS, DataOptions(**options))


def test_reader_rejects_levels_without_categorical_column():
    with pytest.raises(InputError, match="leave out levels"):
        read_dataset([1.0], HEIGHTS, levels=(("a",),))


def test_small_csv_imports_no_large_library(tmp_path):
    (tmp_path / "h.csv").write_text("height\n160\n170\n")
    script = (
        "import sys; from workbench.data.reader import ColumnKind, read_dataset;"
        "read_dataset(sys.argv[1], {'x': ColumnKind.NUMBER});"
        "print(*{'torch', 'pandas', 'polars', 'openpyxl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "h.csv"], text=True).strip() == ""


def test_checksum_ignores_sign_of_zero():
    assert read_dataset([0.0, -0.0, 1], HEIGHTS).checksum == read_dataset([-0.0, -0.0, 1], HEIGHTS).checksum
