"""What jobs ask of a cluster. tests/slurm shows that SLURM is given it."""

import pytest

from tests.drive import plan
from tests.tiny import ARCHITECTURE, PAGES
from tokenmill.errors import UserError
from tokenmill.workflow.cluster import Cluster
from tokenmill.workflow.needs import Need, Needs

PROFILE = {"slurm_partition": "short", "gpu_partition": "big"}


def asked(config, stage, *names, attempt=1, **profile):
    cluster, steps = Cluster.of(PROFILE | profile), plan(config)
    shard = [next(iter(steps.positions["web"]))] * (stage in ("score", "pack"))
    return cluster.resources(stage, getattr(Needs(steps, cluster.has_gpus), stage)(*names, *shard), attempt)


@pytest.mark.parametrize(
    ("settings", "profile", "expected"),
    [
        ({}, {}, ("gpu:1", "big")),
        ({"backend": "openvino"}, {}, (None, "short")),
        ({"precision": "int8"}, {}, (None, "short")),
        ({}, {"gpu_partition": "none"}, (None, "short")),
    ],
)
def test_scoring_asks_for_a_gpu_only_if_it_can_use_one(packing, bert, settings, profile, expected):
    config = packing() | {"classifiers": [{"name": "edu", "model": bert} | settings]}
    config["sources"][0]["score_with"] = ["edu"]
    for found in (asked(config, "score", "web", "edu", **profile), asked(config, "prepare", "edu", **profile)):
        assert (found["gres"], found["slurm_partition"]) == expected
    assert "gres" not in asked(config, "pack", "web", **profile)


def test_needs_follow_the_model_and_the_shard(training, packing):
    small = asked(training(ARCHITECTURE, tokens="10B"), "train", "lm")
    large = asked(training("Llama-3.2-1B", tokens="10B", devices=8, nodes=2), "train", "lm")
    assert (large["gres"], large["nodes"]) == ("gpu:8", 2)
    # The weights and both moments of 1.5 billion parameters, and 16 GPUs at a petaflop each.
    assert large["mem_mb"] > 18_000 > small["mem_mb"] and large["runtime"] > 6 * 1.2e9 * 1e10 / 16e15 / 60
    little, much = (asked(packing(PAGES * times, "1GB"), "pack", "web") for times in (1, 300))
    assert much["mem_mb"] > little["mem_mb"] and much["runtime"] > little["runtime"]


def test_a_retry_asks_for_more_up_to_the_clusters_limits():
    cluster, need = Cluster.of({"max_runtime": 100, "max_mem_mb": "2000"}), Need(megabytes=1000, seconds=900)
    found = [tuple(cluster.resources("pack", need, attempt).values()) for attempt in (1, 2, 3)]
    assert found == [(1000, 30), (1500, 60), (2000, 100)]
    with pytest.raises(UserError, match="`max_runtime` in the profile must be a whole number"):
        Cluster.of({"max_runtime": "24h"})
