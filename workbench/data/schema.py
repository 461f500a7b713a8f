"""The columns of a fitted data set, and the matching of new data to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.data.column_kinds import ColumnKind, ColumnKinds
from workbench.data.dataset import Dataset, Levels, is_positional_name
from workbench.data.errors import AmbiguousColumnError, EmptyDataError, MissingColumnError
from workbench.data.options import DEFAULT_DATA_OPTIONS, DataOptions
from workbench.data.reader import read_dataset
from workbench.data.rows import Rows
from workbench.data.table import is_default_name, normalize_name, quote_items
from workbench.errors import InputError


@dataclass(frozen=True)
class Schema:
    kinds: ColumnKinds
    names: Mapping[str, tuple[str, ...]]  # the source's column names for each key
    levels: Levels = ()
    options: DataOptions = DEFAULT_DATA_OPTIONS  # those that the fitted data was read with; `labels` is ignored

    @classmethod
    def from_dataset(cls, dataset: Dataset, options: DataOptions) -> Schema:
        names = {key: dataset.names.get(key, (key,)) for key in dataset.columns}
        return cls(dataset.kinds, names, dataset.levels, options.without_arrays())

    def read_dataset(self, source: Any, overrides: DataOptions = DEFAULT_DATA_OPTIONS) -> Dataset:
        """Read new data. Columns are matched by their fitted names, or by position if either source has no header."""
        keywords = overrides.to_keywords()
        implicit_keys = [key for key, kind in self.kinds.items() if _get_option_name(kind) not in (None, *keywords)]
        missing_column_error = None
        for options in self._list_candidate_options(keywords):
            # Only a missing column leads to other options. An invalid cell must never be avoided by a retry.
            try:
                dataset = read_dataset(source, self.kinds, DataOptions(**options), self.levels)
            except MissingColumnError as error:
                missing_column_error = missing_column_error or error
            except AmbiguousColumnError, EmptyDataError:
                if missing_column_error is None:
                    raise
            else:
                if self._has_fitted_names(dataset, implicit_keys, options):
                    self._validate_widths(dataset)
                    return dataset
        expected_names = quote_items(name for key in implicit_keys for name in self.names[key])
        cause = missing_column_error or f"These are not the fitted columns, {expected_names}."
        raise InputError(f"{cause} Use the fitted names, or say which columns stand for them, in the fitted order.")

    def read_fitted_dataset(self, source: Any) -> Dataset:
        """Read the fitted rows again, with the options that described their file. The fit accepted every value."""
        overrides = DataOptions(missing="NA", encoding=self.options.encoding, header=self.options.header)
        return self.read_dataset(source, overrides)

    def create_placeholder_rows(self, row_count: int = 1) -> Rows:
        """Return rows of the fitted shape, for running the program without data."""
        columns = {key: kind.create_placeholder(row_count, len(self.names[key])) for key, kind in self.kinds.items()}
        return Rows(columns, np.ones(row_count))

    def _list_candidate_options(self, overrides: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the keywords to try in turn: with and without the fitted names, and with and without `count`."""
        name_options = {}
        for option in ("column", "predictor"):
            names = [
                name for key, kind in self.kinds.items() if _get_option_name(kind) == option for name in self.names[key]
            ]
            if names and not any(map(is_positional_name, names)):
                name_options[option] = names
        candidates: list[dict[str, Any]] = []
        for column_options in (name_options, {}):
            for omitted in ({"labels"}, {"labels", "count"}):  # new rows need not be a frequency table
                # The encoding describes one file, and a header is assumed only if it holds the fitted names.
                excluded = omitted | name_options.keys() | {"encoding"}
                excluded |= set() if column_options and self.options.header else {"header"}
                options = {name: value for name, value in self.options.to_keywords().items() if name not in excluded}
                options |= column_options | dict(overrides)
                if "missing" in overrides:
                    options["missing"] = [*self.options.to_keywords().get("missing", ()), *overrides["missing"]]
                if options not in candidates:
                    candidates.append(options)
        return candidates

    def _has_fitted_names(self, dataset: Dataset, keys: list[str], options: Mapping[str, Any]) -> bool:
        """A name in `options` must match as a name, since the reader would take a label such as 2 for a position."""
        for key in keys:
            expected, actual = self.names[key], dataset.names.get(key, ())
            is_equal = all(
                normalize_name(one) == normalize_name(other) for one, other in zip(expected, actual, strict=False)
            )
            is_positional = _get_option_name(self.kinds[key]) not in options and _may_match_by_position(
                expected, actual
            )
            if not (is_equal or is_positional):
                return False
        return True

    def _validate_widths(self, dataset: Dataset) -> None:
        for key, column in self.create_placeholder_rows().columns.items():
            if column.shape[1:] != dataset.columns[key].shape[1:]:
                raise InputError(
                    f"The fit has {column[0].size} column(s), {quote_items(self.names[key])}, but "
                    f"{dataset.source_name} gives {dataset.columns[key][0].size}. Give the fitted columns, in the "
                    "fitted order."
                )


def _may_match_by_position(expected: Sequence[str], actual: Sequence[str]) -> bool:
    """Return whether either side has no header, or one has real names and the other a frame's default labels."""
    if any(map(is_positional_name, (*expected, *actual))):
        return True
    fewer, more = sorted(sum(map(is_default_name, names)) / len(names) for names in (expected, actual))
    return (fewer, more) == (0, 1)


def _get_option_name(kind: ColumnKind) -> str | None:
    """Return the option that takes the fitted names of this kind. Trials are not matched by name, and give None."""
    return "column" if kind.is_observed else "predictor" if kind is ColumnKind.PREDICTORS else None
