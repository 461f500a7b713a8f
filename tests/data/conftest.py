import polars as pl
import pytest

from workbench.data.options import DataOptions
from workbench.data.reader import read_dataset


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    """Read `text`, saved with the encoding `codec`."""
    path = tmp_path_factory.mktemp("text") / "data.csv"

    def read_text(text, kinds, codec="utf-8", **options):
        path.write_bytes(text.encode(codec))
        return read_dataset(path, kinds, DataOptions(**options))

    return read_text


@pytest.fixture(params=["csv", "csv-with-index", "excel-csv", "xlsx", "xlsx-with-index", "parquet", "pandas", "polars"])
def read_frame(request, tmp_path):
    """Read a pandas frame through each kind of source."""

    def convert_frame(frame):
        path, has_index = tmp_path / "data", request.param.endswith("index")
        if request.param == "pandas":
            return frame
        if request.param.startswith("csv"):
            frame.to_csv(path, index=has_index)
        elif request.param == "excel-csv":
            frame.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
        elif request.param.startswith("xlsx"):
            frame.to_excel(path := tmp_path / "data.xlsx", index=has_index)
        else:
            polars_frame = pl.DataFrame({str(name): values.tolist() for name, values in frame.items()}, strict=False)
            if request.param == "polars":
                return polars_frame
            polars_frame.write_parquet(path)
        return path

    return lambda frame, kinds, **options: read_dataset(convert_frame(frame), kinds, DataOptions(**options))
