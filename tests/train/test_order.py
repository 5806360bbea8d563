import numpy as np
import pytest

from tokenmill.train.order import block_at


@pytest.mark.parametrize("blocks", [1, 2, 3, 4, 5, 16, 17, 1000])
def test_each_epoch_holds_every_block_once(blocks):
    for epoch in range(3):
        assert sorted(block_at(epoch * blocks + at, blocks, 7) for at in range(blocks)) == list(range(blocks))


def test_epochs_and_seeds_shuffle_differently_and_neighbours_are_unrelated():
    orders = [[block_at(start + at, 3000, seed) for at in range(3000)] for start, seed in ((0, 0), (3000, 0), (0, 1))]
    correlations = np.corrcoef([range(3000), np.roll(orders[0], 1), *orders])
    assert np.abs(correlations - np.eye(5)).max() < 0.07


def test_a_position_in_a_huge_dataset_needs_no_table():
    found = {block_at(10**12 + at, 7 * 10**9, 0) for at in range(100)}
    assert len(found) == 100 and min(found) < 10**9 < 6 * 10**9 < max(found) < 7 * 10**9
