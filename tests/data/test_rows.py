"""Merging, expanding and subsampling rows."""

from collections import Counter

import numpy as np
import pytest

from workbench.data.rows import Rows, merge_duplicate_rows
from workbench.data.subsampling import subsample_stratified


@pytest.mark.parametrize("has_counts", [False, True])
@pytest.mark.parametrize("scales", [[1], [1, 1], [1e11, 1], [0.1, 1e-9, 1], [1] * 30])
def test_merged_rows_match_counter(scales, has_counts):
    rng = np.random.default_rng(0)
    matrix = (rng.integers(-3, 4, (60, len(scales))) * np.array(scales, float))[rng.integers(0, 60, 300)]
    counts = rng.integers(1, 5, 300) if has_counts else np.ones(300, int)
    expected = sorted(Counter(map(tuple, np.repeat(matrix, counts, axis=0).tolist())).items())
    rows = merge_duplicate_rows({"x": matrix}, counts.astype(float) if has_counts else None)
    assert list(zip(map(tuple, rows.columns["x"].tolist()), rows.counts, strict=True)) == expected


def test_observation_indices_skip_rows_with_zero_count():
    rows = Rows({"x": np.arange(5.0)}, np.array([0.0, 2, 0, 1, 2]))
    assert rows.get_observation_indices().tolist() == [1, 1, 3, 4, 4]
    assert rows.get_observation_indices(np.array([4, 0, 2, 1, 3])).tolist() == [4, 1, 3, 1, 4]


def test_stratified_subsample_is_weighted_by_counts():
    responses = np.random.default_rng(0).binomial(2, 0.2, (200_000, 10)).astype(float)
    subsample = subsample_stratified(merge_duplicate_rows({"x": responses}), 1024)
    assert (len(subsample), subsample.total) == (pytest.approx(1024, rel=0.25), len(responses))
    assert subsample.counts @ subsample.columns["x"] / subsample.total == pytest.approx(responses.mean(0), abs=0.06)
