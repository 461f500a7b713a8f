import csv
import io

import numpy as np
import pytest

from workbench.utils import csv_writer
from workbench.utils.csv_writer import CategoricalColumn, format_csv

HEADER = ["x", "count", "=label", "score", "mixed"]
COLUMNS = [
    np.array([0.1 + 0.2, np.nan, -np.inf]),
    np.ma.masked_less([3, -1, 10**12], 0),
    CategoricalColumn(['a,"b"', None, "@c\n"], np.array([2, 0, 1])),
    CategoricalColumn(np.array([np.nan, -1.5]), np.array([1, 1, 0])),
    ["-1", -1, None],
]
EXPECTED_CSV = b"""x,count,'=label,score,mixed
0.30000000000000004,3,'@c ,-1.5,'-1
,,"a,""b\"\"",-1.5,-1
-inf,1000000000000,,,
"""


@pytest.mark.parametrize("allow_polars", [False, True])
def test_python_and_polars_write_the_same_cells(allow_polars, monkeypatch):
    monkeypatch.setattr(csv_writer, "MAX_ROWS_WITHOUT_POLARS", 0)
    monkeypatch.setattr(csv_writer, "CHUNK_ROW_COUNT", 2)
    assert format_csv(HEADER, COLUMNS, allow_polars=allow_polars) == EXPECTED_CSV


def test_options_control_header_infinity_and_numeric_text():
    columns = [np.array([np.inf, -np.inf]), ["-1", "-x"]]
    assert format_csv(None, columns, infinity="Inf", escape_numeric_text=False) == b"Inf,-1\n-Inf,'-x\n"


def test_empty_cell_of_a_single_column_remains_a_row():
    content = format_csv(["x"], [np.array([np.nan, 1.0])]).decode()
    assert list(csv.reader(io.StringIO(content))) == [["x"], [""], ["1.0"]]
