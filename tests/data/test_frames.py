"""A data frame's index is kept, and its columns are matched by label."""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from support.column_kinds import COINS, GAUSSIAN, HEIGHTS

import workbench
from workbench.data.options import DataOptions
from workbench.data.reader import read_dataset
from workbench.data.schema import Schema

MATRIX = np.array([[160.5, 60], [170.5, 71], [165, 64]])


def test_prediction_joins_its_frame():
    frame = pd.read_csv(files("workbench") / "examples" / "galton.csv").sort_values("height")
    frame.loc[frame.index[100], "height"] = np.nan
    fit = workbench.compare("heights", frame, column="height", methods="em", equal_variance=True).fit()
    for prediction in (fit.predict(), fit.predict(frame), fit.predict(frame["height"][::-1])):
        joined = frame.join(prediction.to_frame())
        assert joined["component"].isna().equals(joined["height"].isna())
        assert joined["probability_1"].dropna().is_monotonic_increasing


def test_each_toss_of_a_sequence_gets_its_row_label():
    tosses = pd.Series(["HHT", "TH"], index=["ann", "bob"])
    prediction = workbench.compare("three-coins", tosses, methods="em").fit().predict()
    assert prediction.to_frame().index.tolist() == ["ann"] * 3 + ["bob"] * 2


def test_integer_option_is_a_label_and_not_a_position():
    frame = pd.DataFrame(MATRIX)
    assert read_dataset(frame, HEIGHTS, DataOptions(column=1)).columns["x"].tolist() == [60, 71, 64]
    with pytest.raises(workbench.InputError, match="no column '2'; it has '0' and '1'"):
        read_dataset(frame, HEIGHTS, DataOptions(column=2))
    assert read_dataset(pd.DataFrame([(1, 4), (3, 3)]), COINS).columns["trials"].tolist() == [4, 3]


@pytest.mark.parametrize("labels", [[0, 1], [2, 1], ["height", "weight"]])
def test_new_frame_is_matched_by_label_and_new_array_by_position(labels):
    frame = pd.DataFrame(MATRIX, columns=labels)
    schema = Schema.from_dataset(read_dataset(frame, GAUSSIAN), DataOptions())
    for source in (frame[labels[::-1]], MATRIX):
        assert schema.read_dataset(source).columns["x"].tolist() == MATRIX.tolist()
    with pytest.raises(workbench.InputError, match="Use the fitted names"):
        schema.read_dataset(frame.set_axis([labels[0], "age"], axis=1))


def test_named_fit_reads_frame_with_default_labels():
    schema = Schema(GAUSSIAN, {"x": ("height", "weight")})
    assert schema.read_dataset(pd.DataFrame(MATRIX)).columns["x"].tolist() == MATRIX.tolist()


def test_reordered_series_is_rejected():
    frame = pd.DataFrame({"height": [170.5, 160, 165], "sex": ["m", "f", "f"]})
    heights = frame["height"].sort_values()
    for source, options in ((heights, {"labels": frame["sex"]}), ({"x": heights, "sex": frame["sex"]}, {})):
        with pytest.raises(workbench.InputError, match="in another order"):
            read_dataset(source, HEIGHTS, DataOptions(**options))
