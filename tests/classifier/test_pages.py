import numpy as np

from tokenmill.classifier.pages import Page, batches


def test_batches_hold_each_page_once_within_the_budget_and_waste_little_on_padding():
    lengths = np.random.default_rng(0).integers(1, 513, 1000)
    found = list(batches([Page(np.ones(length), None, False) for length in lengths], budget=2048))
    padded = [len(batch) * lengths[batch].max() for batch in found]
    assert sorted(at for batch in found for at in batch) == list(range(1000))
    assert max(padded) <= 2048
    assert sum(padded) < 1.02 * lengths.sum()
    assert len(found) < 1.15 * lengths.sum() / 2048
