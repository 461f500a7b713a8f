"""The options that describe how a source is written, and assign its columns to their roles."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, fields, replace
from typing import Any

from numpy.typing import ArrayLike

from workbench.data.cells import format_cell
from workbench.errors import OptionError


@dataclass(frozen=True, eq=False)
class DataOptions:
    """The field names are public keywords. A string is a column name or position, and None means not given."""

    column: str | Sequence[str] | None = None
    count: str | ArrayLike | None = None
    trials: int | str | ArrayLike | None = None
    labels: str | ArrayLike | None = None
    predictor: str | Sequence[str] | None = None
    missing: str | float | Sequence[str | float] | None = None  # further spellings of a missing value
    encoding: str | None = None  # of a text file
    decimal: str | None = None  # the decimal mark
    header: bool | None = None  # whether the first row holds the column names

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise OptionError("decimal", f"is '.' or ',', not {self.decimal!r}.")
        if not isinstance(self.header, bool | None):
            raise OptionError("header", f"is True or False, not {self.header!r}.")
        if not isinstance(self.encoding, str | None):
            raise OptionError("encoding", f"is a name such as 'cp1252', not {self.encoding!r}.")
        if self.missing is not None:  # one form, which results.json and the reproduced command can hold
            codes: Any = self.missing if is_array(self.missing) else [self.missing]
            object.__setattr__(self, "missing", [format_cell(code) or "NA" for code in codes])

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def without_arrays(self) -> DataOptions:
        """Drop per-row counts, trials and labels, which are data and cannot be saved as options."""
        arrays: dict[str, Any] = {name: None for name in ("count", "trials", "labels") if is_array(getattr(self, name))}
        return replace(self, **arrays)


DATA_OPTION_NAMES = tuple(field.name for field in fields(DataOptions))
DEFAULT_DATA_OPTIONS = DataOptions()


def is_array(value: object) -> bool:
    """Return whether an option's value holds several elements, as opposed to one name or number."""
    return isinstance(value, Sized) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
