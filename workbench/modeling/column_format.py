"""Convert stored columns to the shapes and types in which a program, its hooks and its steps take them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class ColumnFormat:
    """A column is stored as float64, in the shape of its kind."""

    is_squeezed: bool = False  # the program takes [rows] where the kind stores [rows, 1]
    dtype: str = "float64"  # or "int64" for an index, or "bool" for a mask

    def convert_column(self, column: Any) -> Any:
        """Convert a tensor or a NumPy array."""
        column = column[..., 0] if self.is_squeezed else column
        if self.dtype == "float64":
            return column
        return column.to(getattr(torch, self.dtype)) if isinstance(column, torch.Tensor) else column.astype(self.dtype)


ColumnFormats = Mapping[str, ColumnFormat]


def convert_columns(columns: Mapping[str, Any], formats: ColumnFormats) -> Mapping[str, Any]:
    if not formats:
        return columns
    return {key: formats[key].convert_column(column) if key in formats else column for key, column in columns.items()}
