"""Read lists, dicts, arrays, tensors and data frames without importing the libraries that define them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.data.cells import Cells, format_cell, format_typed_cell, parse_cells, parse_polars_cells
from workbench.data.parsing.header import RawRow
from workbench.data.sources.grid import parse_grid
from workbench.data.table import (
    Column,
    ReadHints,
    Table,
    build_columns,
    has_frequency_name,
    quote_items,
    validate_column_count,
)
from workbench.errors import InputError
from workbench.utils.typing import Array


def read_object_table(source_name: str, data: Any, hints: ReadHints) -> Table:
    if _get_library_name(data) in ("pandas", "polars"):
        series_list = _split_frame(data)
        table = _build_table(source_name, [series.name for series in series_list], series_list)
        return replace(table, columns=_select_index_columns(table, hints) + table.columns)
    if isinstance(data, Mapping):
        columns = [column for key, values in data.items() for column in _split_matrix(key, values)]
        return _build_table(source_name, [key for key, _ in columns], [values for _, values in columns])
    if not hasattr(data, "__array__"):
        data = _to_list(source_name, data)
        if data and all(isinstance(record, Mapping) for record in data):
            names = list(dict.fromkeys(name for record in data for name in record))
            return _build_table(source_name, names, [[record.get(name) for record in data] for name in names])
        if any(map(_is_row, data[:1] + data[-1:])):
            data = [row.tolist() if hasattr(row, "tolist") else row for row in data]
            if not _is_numeric(data):
                cells = (list(map(format_typed_cell, row if _is_row(row) else [row])) for row in data)
                return parse_grid(source_name, (RawRow(*numbered_row) for numbered_row in enumerate(cells, 1)), hints)
    return _read_array_table(source_name, _to_array(data), hints)


def convert_to_cells(name: str, values: Any) -> Cells:
    """Copy a series, an array or a list that holds one value for each row. `name` is used in error messages."""
    library_name = _get_library_name(values)
    if library_name == "polars":
        if values.dtype.is_numeric():
            return Cells(values.cast(float).to_numpy(writable=True))
        if values.dtype.to_python() is str:
            return parse_polars_cells(values.cast(str))
        return parse_cells(map(format_typed_cell, values.to_list()))  # formatted by Python, as for every other source
    if library_name == "pandas":
        if values.dtype.kind in "iuf":
            return Cells(values.to_numpy(dtype=np.float64, na_value=np.nan, copy=True))
        values = values.to_numpy(dtype=object, na_value=None)
    array = _to_array(values if hasattr(values, "__array__") else _to_list(name, values))
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}, but a column has one value for each row.")
    if array.dtype.kind in "iuf":
        return Cells(np.ma.filled(array.astype(np.float64), np.nan))
    if array.dtype.kind == "b" and not np.ma.is_masked(array):
        return parse_cells(["False", "True"]).take(np.asarray(array, np.int8))
    return parse_cells(map(format_typed_cell, (array.astype(str) if array.dtype.kind in "SMm" else array).tolist()))


def validate_alignment(name: str, values: Any, index: Any) -> None:
    """Reject a series whose index is a reordering of `index`, since position and label would match different rows."""
    other = _get_index(values)
    if index is None or other is None or len(other) != len(index) or other.equals(index):
        return
    if other.isin(index).all():
        raise InputError(
            f"The index of {name} has the labels of the data's index in another order. Match the rows by label with "
            ".loc[data.index], or by position with .to_numpy()."
        )


def _get_index(values: Any) -> Any:
    return getattr(values, "index", None) if _get_library_name(values) == "pandas" else None


def _split_matrix(key: object, values: Any) -> list[tuple[object, Any]]:
    """Return the columns of a two-dimensional array or frame as key[0], key[1], ..., and any other `values` as is."""
    if len(getattr(values, "shape", ())) != 2:
        return [(key, values)]
    validate_column_count(str(key), values.shape[1])
    columns = _split_frame(values) if hasattr(values, "columns") else _to_array(values).T
    return [(f"{key}[{index}]", column) for index, column in enumerate(columns)]


def _split_frame(data: Any) -> list[Any]:
    """Return the series of a pandas or Polars frame, lazy frame or series."""
    if _get_library_name(data) == "polars":
        data = data.collect() if hasattr(data, "collect") else data
        return data.get_columns() if hasattr(data, "columns") else [data]
    return [series for _, series in data.items()] if hasattr(data, "columns") else [data]


def _select_index_columns(table: Table, hints: ReadHints) -> list[Column]:
    """Return the levels of the index if an option names one, or if they may be the values of a frequency table."""
    if (index := table.index) is None or (type(index).__name__ == "RangeIndex" and index.name is None):
        return []
    names, column_names = [format_cell(name) for name in index.names], [column.name for column in table.columns]
    may_have_frequencies = any(map(has_frequency_name, column_names)) or (
        (index.dtype.kind in "iuf" or (len(names) > 1 and all(names)))
        and any(not (column.cells.has_text or column.cells.has_fractions) for column in table.columns)
    )
    if not ((may_have_frequencies and index.is_unique) or (set(names) - set(column_names)) & set(hints.column_names)):
        return []
    return [
        Column("" if name in column_names else name, 0, convert_to_cells(name, index.get_level_values(level)), True)
        for level, name in enumerate(names)
    ]


def _read_array_table(source_name: str, array: Array, hints: ReadHints) -> Table:
    if array.dtype.names:
        return _build_table(source_name, array.dtype.names, [array[name] for name in array.dtype.names])
    if array.ndim not in (1, 2):
        raise InputError(
            f"{source_name} has shape {array.shape}; give one value or one row of values for each observation."
        )
    if array.ndim == 1 or (len(array) == 1 and hints.is_single_column and not hints.expects_tosses):
        return _build_table(source_name, [""], [array.ravel()])
    validate_column_count(source_name, array.shape[1])
    return _build_table(source_name, [""] * array.shape[1], list(array.T))


def _build_table(source_name: str, keys: Sequence[object], columns: Sequence[Any]) -> Table:
    validate_column_count(source_name, len(keys))
    names = list(map(format_cell, keys))
    cells = [convert_to_cells(name or source_name, values) for name, values in zip(names, columns, strict=True)]
    if len(set(lengths := list(map(len, cells)))) > 1:
        raise InputError(f"The columns {quote_items(names)} differ in length: {', '.join(map(str, lengths))}.")
    index = next((index for index in map(_get_index, columns) if index is not None), None)
    for name, values in zip(names, columns, strict=True):
        validate_alignment(repr(name), values, index)
    return Table(source_name, build_columns(names, cells), index=index)


def _get_library_name(data: object) -> str:
    packages = (base.__module__.partition(".")[0] for base in type(data).__mro__)
    return next((package for package in packages if package in ("pandas", "polars", "torch")), "")


def _to_list(name: str, data: object) -> list[Any]:
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | set | frozenset) or hasattr(data, "read"):
        raise InputError(f"{name} must be a list, an array or a frame, not {type(data).__name__}.")
    return list(data)


def _is_row(item: object) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _is_numeric(rows: list[Any]) -> bool:
    try:
        return np.array(rows).dtype.kind in "iufb"
    except ValueError:  # the rows are ragged
        return False


def _to_array(data: Any) -> Array:
    if _get_library_name(data) == "torch":
        data = data.detach().cpu()
        return (data.double() if data.is_floating_point() else data).numpy()
    if isinstance(data, list):
        # By default, NumPy would convert the numbers of a mixed list to text.
        return np.array(data) if _is_numeric(data) else np.fromiter(data, object, len(data))
    return data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
