import numpy as np

from tokenmill.score.histogram import Histogram


def test_the_histograms_of_shards_add_up_to_numpys_of_the_whole():
    chance = np.random.default_rng(0)
    shards = [chance.normal(2, 1, 500), np.full(3, 2.5), np.array([np.nan]), np.empty(0), chance.normal(-7, 0.01, 9)]
    stored = [Histogram.model_validate_json(Histogram.of(shard).model_dump_json()) for shard in shards]
    added, scores = sum(stored, Histogram()), np.concatenate(shards)
    edges = np.arange(min(added.counts), max(added.counts) + 2)
    expected, _ = np.histogram(scores[~np.isnan(scores)], edges * added.width)
    assert [added.counts.get(number, 0) for number in edges[:-1]] == expected.tolist()
    assert added == Histogram.of(scores) and added.total == 512 and 32 <= len(expected) <= 64
