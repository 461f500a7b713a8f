"""Which reader errors make a schema retry with other options."""

import pytest
from support.column_kinds import HEIGHTS

from workbench.data.options import DataOptions
from workbench.data.schema import Schema
from workbench.errors import InputError

SCHEMA = Schema(HEIGHTS, {"x": ("height",)}, options=DataOptions(count="n", labels="sex"))


@pytest.mark.parametrize("source", [{"age": [30, 40], "Height": [160, 170]}, [160, 170]])
def test_schema_retries_without_missing_columns(source):
    dataset = SCHEMA.read_dataset(source)
    assert (dataset.columns["x"].tolist(), dataset.counts) == ([160, 170], None)


@pytest.mark.parametrize("cell", ["many", "no rows", "empty."])
def test_schema_does_not_retry_after_invalid_cell(cell):
    with pytest.raises(InputError, match=f"row 2: '{cell}' is not a number"):
        SCHEMA.read_dataset({"height": [160, cell, 170]})


@pytest.mark.parametrize("source", [{"age": [30, 40]}, {"age": [30, 40], "weight": [60, 70]}])
def test_schema_reports_missing_fitted_column(source):
    with pytest.raises(InputError, match=r"has no column .* Use the fitted names"):
        Schema(HEIGHTS, {"x": ("height",)}).read_dataset(source)


def test_schema_adds_new_codes_to_the_fitted_ones():
    schema = Schema(HEIGHTS, {"x": ("height",)}, options=DataOptions(missing=-999))
    assert schema.read_dataset([160, -999, -99], DataOptions(missing=-99)).columns["x"].tolist() == [160]


@pytest.mark.parametrize("text", ["0\n1\n2\n7\n", "1\n2\n7\n"])
def test_schema_assumes_a_header_only_if_it_holds_the_fitted_names(tmp_path, text):
    (tmp_path / "new.csv").write_text(text)
    schema = Schema(HEIGHTS, {"x": ("0",)}, options=DataOptions(header=True))
    assert schema.read_dataset(tmp_path / "new.csv").columns["x"].tolist() == [1, 2, 7]
