"""Checks that a program gives a row the same terms in any block of rows as on the whole data in input order.

Methods run it on sorted, merged and subsampled rows, and without those that have a NaN cell.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from workbench.data.dataset import Dataset
from workbench.data.rows import Rows
from workbench.data.table import quote_items
from workbench.errors import ModelError
from workbench.modeling.isolation import seed_torch
from workbench.modeling.layout import Layout
from workbench.modeling.row_weights import get_row_weights
from workbench.modeling.traces import Message, compute_log_prob, is_deterministic, is_factor, is_in_plate
from workbench.utils.indexing import select_evenly_spaced
from workbench.utils.text import format_count
from workbench.utils.typing import Array, Arrays

MAX_BLOCK_COUNT = 64  # bounds the memory of the run on the whole data, in units of one block
SUBSET_ROW_COUNT = 7
CANDIDATE_ROW_COUNT = 256  # the random rows from which the subsets are selected
BLOCKS_EXPLANATION = "The program is run on blocks of sorted, distinct rows"
COLUMN_REMEDY = "Pass the row index, a covariate or a lagged value as a column, and select rows in the data."
CONSTANT_REMEDY = "Use a constant or a setting, or compute the value in default_prior(data, counts)."
# What a run on other rows can raise: the program itself, or the log density of a site whose shapes do not match.
RUN_ERRORS = (ModelError, RuntimeError, ValueError, LookupError)
type Trace = Callable[[Arrays], Mapping[str, Message]]


class SiteTerms(NamedTuple):
    """The results of one run. Each key is the subject of an error message, such as "Site 'obs'"."""

    row_terms: dict[str, Array]  # [rows, ...]
    global_terms: dict[str, Array]

    def take_rows(self, indices: Array | slice) -> SiteTerms:
        return SiteTerms({key: value[indices] for key, value in self.row_terms.items()}, self.global_terms)

    def find_difference(self, other: SiteTerms) -> str | None:
        """Return the first key whose value differs in `other`."""
        expected, actual = self.global_terms | self.row_terms, other.global_terms | other.row_terms
        for key in expected | actual:
            if key not in expected or key not in actual or expected[key].shape != actual[key].shape:
                return key
            # The exact comparison is much faster, and usually suffices.
            if not (np.array_equal(expected[key], actual[key]) or _is_close(expected[key], actual[key]).all()):
                return key
        return None


def compute_site_terms(layout: Layout, sites: Mapping[str, Message]) -> SiteTerms:
    """Return each site's log density, each parameter's shape, each derived site's value and the rows' weights."""
    terms = SiteTerms({}, {})
    for name, site in sites.items():
        key = f"Site {name!r}"
        if name in layout.derived_shapes:
            terms.global_terms[key] = site["value"].detach().double().numpy()
        elif is_deterministic(site):
            continue
        elif is_in_plate(site, layout.row_plate_name):
            terms.row_terms[key] = np.moveaxis(compute_log_prob(site).detach().numpy(), layout.row_dim, 0)
        elif name in layout.sites and layout.sites[name].has_prior and site["fn"].shape() != site["value"].shape:
            terms.global_terms[key] = np.array(site["fn"].shape())  # the substituted value could broadcast
        else:
            terms.global_terms[key] = compute_log_prob(site).detach().numpy()
    if layout.has_row_weights:
        key = f"The poutine.scale or mask of {quote_items(layout.observed_site_names)}"
        terms.row_terms[key] = get_row_weights(layout, sites)
    return terms


def describe_row_selection(site: Message, row_count: int) -> str:
    """Return the error message for an observed site that does not have `row_count` rows."""
    return (
        f"Site {site['name']!r} observes shape {tuple(site['value'].shape)} when the program is given {row_count:,} "
        f"rows, so the program slices or filters the rows. {BLOCKS_EXPLANATION}. {COLUMN_REMEDY}"
    )


@dataclass(frozen=True)
class RowDependenceCheck:
    layout: Layout
    trace: Trace  # returns the sites of an enumerated run, at parameters that differ between sites and components
    columns: Arrays  # in input order

    @property
    def row_count(self) -> int:
        return len(next(iter(self.columns.values())))

    def validate_blocks(self, block_row_count: int) -> None:
        """Raise `ModelError` if a term depends on a row's index, the row count, the other rows or a random number."""
        for indices in self._iterate_blocks(block_row_count):
            if subject := self._find_difference(indices):
                raise ModelError(self._describe_dependence(subject, indices))

    @cached_property
    def _expected_terms(self) -> SiteTerms:
        sites: Mapping[str, Message] = {}
        try:
            sites = self.trace(self.columns)
            return compute_site_terms(self.layout, sites)
        except RUN_ERRORS as error:
            for site in (sites[name] for name in self.layout.observed_site_names if name in sites):
                if not is_factor(site) and self.row_count not in site["value"].shape:
                    raise ModelError(describe_row_selection(site, self.row_count)) from error
            raise ModelError(
                f"The program runs on a subset of the rows, but not on all {self.row_count:,}: "
                f"{str(error).partition('\n')[0].rstrip('.')}. Check that every value is valid for it, and that "
                "each size is a constant, not the row count or a summary of the data such as g.max()."
            ) from error

    @cached_property
    def _permutation(self) -> Array:
        return np.random.default_rng(0).permutation(self.row_count)

    def _iterate_blocks(self, block_row_count: int) -> Iterator[Array]:
        """Yield every row in random order, then subsets that lack a column's maximum or its minimum."""
        yield from np.array_split(self._permutation, -(-self.row_count // block_row_count))
        candidates = self._permutation[:CANDIDATE_ROW_COUNT]
        matrix = np.column_stack([column[candidates] for column in self.columns.values()])
        candidates = candidates[np.unique(matrix, axis=0, return_index=True)[1]]
        size = max(1, min(SUBSET_ROW_COUNT, len(candidates) - 1))
        for column in self.columns.values():
            indices = candidates[np.argsort(column[candidates].reshape(len(candidates), -1)[:, 0], kind="stable")]
            # The two lengths differ, so that at least one is not the data's row count.
            yield np.resize(indices[:size], SUBSET_ROW_COUNT)
            yield np.resize(indices[::-1][:size], SUBSET_ROW_COUNT + 1)

    def _find_difference(self, indices: Array) -> str | None:
        """Return the subject of the first term that differs in a run on the rows at `indices`."""
        expected = self._expected_terms.take_rows(indices)
        try:
            sites = self.trace({key: column[indices] for key, column in self.columns.items()})
            return expected.find_difference(compute_site_terms(self.layout, sites))
        except RUN_ERRORS:
            return "The program"

    def _describe_dependence(self, subject: str, indices: Array) -> str:
        """Change one property of the run at a time, to find the cause of the difference on the rows at `indices`."""
        all_indices = np.arange(self.row_count)
        with seed_torch(1):
            if self._find_difference(all_indices):
                return f"{subject} uses a random number that is not a sample site. Draw it with pyro.sample."
        if any(map(self._find_difference, (self._permutation, np.roll(all_indices, 1)))):
            return f"{subject} depends on the row index or the order of the rows. {BLOCKS_EXPLANATION}. {COLUMN_REMEDY}"
        if not self._find_difference(np.resize(indices, self.row_count)):  # the same rows, at the data's row count
            return f"{subject} depends on the row count, as in len(x). {BLOCKS_EXPLANATION}. {CONSTANT_REMEDY}"
        return (
            f"{subject} uses a summary of the data, such as x.mean() or g.max(). {BLOCKS_EXPLANATION}. "
            f"{CONSTANT_REMEDY} A term for each row belongs inside the plate over rows."
        )

    def has_partially_masked_rows(self, key: str) -> bool:
        """Return whether the program masks a NaN cell of the column `key`, and still scores the rest of its row."""
        width = self.columns[key][0].size
        row_indices = np.arange(max(self.row_count, width))
        columns = {name: column[row_indices % self.row_count] for name, column in self.columns.items()}
        matrix, cell_indices = columns[key].reshape(len(row_indices), width), row_indices % width

        def compute_observed_terms(replacement: Array | float) -> Array:
            """Replace one cell of each row, and return the log densities of the observed sites, [rows, terms]."""
            column = np.where(cell_indices[:, None] == np.arange(width), replacement, matrix)
            sites = self.trace({**columns, key: column.reshape(columns[key].shape)})
            terms = compute_site_terms(self.layout, sites).row_terms
            names = self.layout.observed_site_names
            return np.hstack([terms[f"Site {name!r}"].reshape(len(column), -1) for name in names])

        with suppress(*RUN_ERRORS):
            terms = compute_observed_terms(np.nan)
            is_scored = ~np.isnan(terms).any(1) & (np.isfinite(terms) & (terms != 0)).any(1)
            # A comparison or a cast, such as x > 0 or x.bool(), treats NaN as one of the values and does not mask it.
            for replacement in (matrix, matrix.min(0), matrix.max(0)) if is_scored.any() else ():
                is_same = _is_close(terms, compute_observed_terms(replacement)).all(1)
                is_scored &= ~np.isin(cell_indices, cell_indices[is_same & is_scored])
            return bool(is_scored.any())
        return False


def select_input_rows(dataset: Dataset, block_row_count: int) -> Rows:
    """Return the rows with a nonzero count in input order, or an evenly spaced subset if memory requires it."""
    rows, max_row_count = dataset.unmerged_rows, MAX_BLOCK_COUNT * block_row_count
    rows = rows if dataset.counts is None else rows.reweight(rows.counts)
    return rows if len(rows) <= max_row_count else rows.take(select_evenly_spaced(len(rows), max_row_count))


def validate_row_dependence(example_check: RowDependenceCheck, dataset: Dataset | None, block_row_count: int) -> None:
    """Raise `ModelError` if sorting, merging or dropping rows of `dataset` would change the program's likelihood."""
    columns = example_check.columns if dataset is None else select_input_rows(dataset, block_row_count).columns
    replace(example_check, columns=columns).validate_blocks(block_row_count)
    if dataset is None or not dataset.dropped_row_count:
        return
    for key, kind in dataset.kinds.items():
        if not kind.is_categorical and example_check.has_partially_masked_rows(key):
            raise ModelError(
                f"The program masks NaN cells of {key!r} and uses the rest of their rows, but a row with an empty or "
                f"NA cell is dropped before the program runs ({format_count(dataset.dropped_row_count, 'row')} of "
                f"{dataset.source_name}). Fill those cells with a code such as -999, mask `{key} != -999` in the "
                "program, and pass --missing NA. Delete any row that has no observed cell."
            )


def _is_close(expected: Array, actual: Array) -> Array:
    return np.isclose(expected, actual, 1e-9, equal_nan=True)
