import pytest

from tokenmill.config.training import Recipe
from tokenmill.train.schedule import blocks_in_run, learning_rate


@pytest.mark.parametrize(
    ("settings", "blocks"),
    [({}, 100), ({"epochs": 0.07}, 7), ({"steps": 3}, 24), ({"tokens": 80}, 8), ({"tokens": 81}, 16)],
)
def test_the_length_of_a_run(settings, blocks):
    assert blocks_in_run(Recipe(batch_size=8, **settings), blocks=100, sequence_length=10) == blocks


def test_wsd_warms_up_holds_and_falls_in_a_line():
    rates = [learning_rate(Recipe(learning_rate=1), step, 100) for step in (1, 5, 50, 80, 81, 90, 100)]
    assert rates == pytest.approx([0.2, 1, 1, 1, 20 / 21, 11 / 21, 1 / 21])


def test_cosine_falls_to_a_tenth():
    rates = [learning_rate(Recipe(learning_rate=1, schedule="cosine", warmup=0.2), step, 100) for step in (20, 60, 100)]
    assert rates == pytest.approx([1, 0.55, 0.1])
