"""Padding never changes a count-weighted sum, and a block size always covers its rows."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.data.rows import Rows
from workbench.density.padding import pad_rows, round_up_block_size, stack_rows


def create_rows(row_count):
    rng = np.random.default_rng(row_count)
    return Rows({"x": rng.normal(size=(row_count, 2))}, rng.integers(1, 5, row_count).astype(float))


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.integers(256, 2000))
def test_padded_blocks_have_the_weighted_sum_of_the_rows(row_count, max_block_size):
    rows, block_size = create_rows(row_count), round_up_block_size(row_count, max_block_size)
    blocks = [pad_rows(rows, block_size, start) for start in range(0, row_count, block_size)]
    assert {len(block) for block in blocks} == {block_size}
    assert len(blocks) * block_size <= row_count * 5 // 4 + 8  # KernelExecutor stacks this many rows
    np.testing.assert_allclose(sum(b.counts @ b.columns["x"] for b in blocks), rows.counts @ rows.columns["x"])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=6))
def test_stacked_datasets_equal_the_padded_datasets(row_counts):
    datasets = list(map(create_rows, row_counts))
    stacked = stack_rows(datasets)
    for index, rows in enumerate(datasets):
        expected = pad_rows(rows, max(row_counts))
        np.testing.assert_array_equal(stacked.columns["x"][index], expected.columns["x"])
        np.testing.assert_array_equal(stacked.counts[index], expected.counts)
