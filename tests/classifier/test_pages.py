import numpy as np
import pytest
import torch

from tokenmill.classifier.pages import Page, run_sorted
from tokenmill.errors import UserError

LENGTHS = np.random.default_rng(0).integers(1, 513, 1000)
PAGES = [Page(np.full(length, at), None, False) for at, length in enumerate(LENGTHS)]


class Numbering:
    """Gives each page's number, and has memory for `room` tokens."""

    def __init__(self, budget, room=10**9):
        self.budget, self.room, self.sizes, self.failures = budget, room, [], 0

    def __call__(self, pages):
        if (size := len(pages) * max(len(page.ids) for page in pages)) > self.room:
            self.failures += 1
            raise torch.OutOfMemoryError
        self.sizes.append(size)
        return torch.tensor([[page.ids[0]] for page in pages])


def test_batches_hold_each_page_once_within_the_budget_and_waste_little_on_padding():
    assert run_sorted(forward := Numbering(2048), PAGES, 1)[:, 0].tolist() == list(range(1000))
    assert max(forward.sizes) <= 2048
    assert sum(forward.sizes) < 1.02 * LENGTHS.sum()
    assert len(forward.sizes) < 1.15 * LENGTHS.sum() / 2048


def test_a_lack_of_gpu_memory_halves_the_batch_for_good_and_loses_no_page(messages):
    forward = Numbering(32768, room=5000)
    for _ in range(2):
        assert run_sorted(forward, PAGES, 1)[:, 0].tolist() == list(range(1000))
    assert (forward.budget, forward.failures) == (4096, 3)
    assert "Going on with batches of 4,096 tokens" in messages.text


def test_a_page_that_does_not_fit_alone_is_an_error():
    with pytest.raises(UserError, match="for a single page of 512 tokens"):
        run_sorted(Numbering(32768, room=500), PAGES, 1)
