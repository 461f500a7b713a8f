"""A missing-value code is rejected until --missing declares it, and then reads like an empty cell."""

import numpy as np
import pandas as pd
import pytest
from support.column_kinds import COINS, GAUSSIAN, HEIGHTS, LATENT_CLASS, POISSON, REGRESSION

from workbench.data.options import DataOptions
from workbench.data.reader import read_dataset
from workbench.errors import InputError

HEIGHT_VALUES = [160.5, 172, 158, 181, 166, 175]


@pytest.mark.parametrize(
    ("kinds", "columns", "code"),
    [
        *((HEIGHTS, {"height": HEIGHT_VALUES}, code) for code in (-999, -1, -98, -999.25, 996, 999.9, ".", "?")),
        (HEIGHTS, {"income": [120, 30000, 4500, 81000, 0, 77]}, -9),
        (HEIGHTS, {"age": [18, 19, 21, 24, 25, 28, 50, 90]}, -1),
        (LATENT_CLASS, {"age": [18, 30, 65] * 2, "q": [1, 2, 3] * 2}, 9),
        (GAUSSIAN, {"weight": [60, 70, 66, 80, 61, 90], "height": HEIGHT_VALUES}, 9999),
        (REGRESSION, {"y": HEIGHT_VALUES, "dose": [1.5, 4, 2, 2, 5, 3]}, -99),
        *((POISSON, {"visits": [1, 0, 4, 2, 7, 1]}, code) for code in (99, -1)),
        *((COINS, {"trials": [10] * 6, "heads": [1, 9, 4, 2, 7, 1]}, code) for code in (99, -9, ".")),
        *(
            (LATENT_CLASS, {"a": [0, 1, 1] * 2, "b": [1, 0] * 3}, code)
            for code in (9, -9, 99, "None", ".", "-", "#NULL!")
        ),
        *((LATENT_CLASS, {"a": ["no", "yes", "yes"] * 2, "b": ["yes", "no"] * 3}, code) for code in (-99, "?")),
    ],
)
def test_code_is_rejected_until_it_is_declared(read_frame, kinds, columns, code):
    def build_frame(cell):
        rows = list(zip(*columns.values(), strict=True)) * 2
        return pd.DataFrame([(*rows[0][:-1], cell), *rows[1:]], columns=list(columns))

    with pytest.raises(InputError, match="--missing="):
        read_frame(build_frame(code), kinds)
    actual, expected = read_frame(build_frame(code), kinds, missing=code), read_dataset(build_frame(None), kinds)
    assert (actual.checksum, actual.levels) == (expected.checksum, expected.levels)
    assert actual.dropped_row_count == (kinds is not LATENT_CLASS)


def test_one_declared_code_does_not_hide_another():
    values = [*HEIGHT_VALUES, -99, 999]
    with pytest.raises(InputError, match=r"row 8: '999' looks like a code.*--missing NA"):
        read_dataset(values, HEIGHTS, DataOptions(missing=-99))
    assert read_dataset(values, HEIGHTS, DataOptions(missing=[-99, "NA"])).columns["x"].tolist() == [
        *HEIGHT_VALUES,
        999,
    ]


@pytest.mark.parametrize(
    "levels", [range(1, 10), [1, 3, 5, 7, 9], [-1, 1], [3, 8], [0, 1, 8], [-1, 0, 1], [-2, -1, 1, 2], "+-"]
)
def test_ordinary_scale_has_no_code(levels):
    assert len(read_dataset({"answer": list(levels) * 4}, LATENT_CLASS).levels[0]) == len(levels)


@pytest.mark.parametrize(
    "values", [[60, 75, 99], [-5, 8, 9, 10, 12, 13, 40, 80], [-1, 0, 1, 3], [-99, -40, 30, 80], [0, 1, 2, 9]]
)
def test_value_near_the_others_is_no_code(values):
    assert read_dataset(values, HEIGHTS).columns["x"].tolist() == values


def test_code_in_first_row_is_not_a_header(read_text):
    dataset = read_text("unknown\n160\n170\n-99,0\n", HEIGHTS, missing=["Unknown", "-99"])
    assert (dataset.columns["x"].tolist(), dataset.dropped_line_numbers.tolist()) == ([160, 170], [1, 4])


def test_code_does_not_erase_frequencies_or_row_numbers(read_text):
    dataset = read_text("a,b,n\n0,1,9\n1,9,4\n1,0,2\n", LATENT_CLASS, missing=9, count="n")
    assert (dataset.counts.tolist(), dataset.columns["x"][1].tolist()) == ([9, 4, 2], [1, -1])
    frame = pd.DataFrame({"child": np.arange(1, 121), "height": np.linspace(150, 190, 120)})
    assert len(read_dataset(frame, HEIGHTS, DataOptions(missing=99))) == 120


def test_labels_are_checked_for_codes():
    labels = ["f", "m", ".", "m", "f", "m"]
    with pytest.raises(InputError, match=r"row 3: '\.' looks like a code"):
        read_dataset(HEIGHT_VALUES, HEIGHTS, DataOptions(labels=labels))
    assert read_dataset(HEIGHT_VALUES, HEIGHTS, DataOptions(labels=labels, missing=".")).label_names == ("f", "m")


def test_code_does_not_erase_trials(read_text):
    dataset = read_text("heads,trials\n3,9\n9,9\n2,10\n", COINS, missing=9)
    assert dataset.unmerged_rows.to_matrix().tolist() == [[3, 9], [2, 10]]
