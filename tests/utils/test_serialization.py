"""Records become strict JSON under their saved keys, and come back typed."""

import json

import msgspec
import numpy as np
import pytest

from workbench.results.record import Record
from workbench.utils.serialization import format_json, from_json_value, to_json_value
from workbench.utils.typing import Array


class Example(Record):
    trace: Array = msgspec.field(name="climb")
    score: float | None
    source: str = ""


def test_nonfinite_numbers_become_null_and_return_as_nan():
    value = to_json_value(Example(np.array([[1.5, np.nan], [np.inf, 0.1]]), np.float64(-np.inf)))
    assert json.loads(format_json(value)) == value == {"climb": [[1.5, None], [None, 0.1]], "score": None}
    np.testing.assert_array_equal(from_json_value(value, Example).trace, [[1.5, np.nan], [np.nan, 0.1]])


def test_undecodable_file_name_survives_a_round_trip():
    text = format_json(to_json_value(Example(np.zeros(0), 0.0, "gr\udcf6\udcdfe.csv")))
    assert from_json_value(json.loads(text.encode()), Example).source == "gr\udcf6\udcdfe.csv"


@pytest.mark.parametrize(
    "value", [{"climb": ["a"], "score": 1}, {"climb": [1], "score": "1"}, {"trace": [1], "score": 1}]
)
def test_invalid_value_is_rejected(value):
    with pytest.raises(msgspec.ValidationError):
        from_json_value(value, Example)
