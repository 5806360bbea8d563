"""Real SLURM daemons on loopback: `make test-slurm`. The GPUs are fake: requests are checked, and CPUs compute."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from tests.drive import read_folder, run, would_run
from tests.tiny import PAGES, ROOT
from tests.train.runs import differing, points, report, weights

pytestmark = pytest.mark.slurm


def ask(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module", autouse=True)
def cluster():
    # munged refuses a socket under pytest's own folders, which only their owner may enter.
    script, state = Path(__file__).with_name("local-slurm"), Path(f"/tmp/tokenmill-slurm-{os.getpid()}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCAL_SLURM_DIR", str(state))
        try:
            subprocess.run([script, "up"], check=True)
            patch.setenv("SLURM_CONF", str(state / "slurm.conf"))
            patch.setenv("PATH", str(state / "bin"), prepend=":")
            yield
        finally:
            subprocess.run([script, "down"], check=True)


class Run:
    """Snakemake in the background, with the shipped profile."""

    def __init__(self, config, *arguments):
        Path("config.yaml").write_text(yaml.safe_dump(config))
        profile = yaml.safe_load((ROOT / "slurm/config.yaml").read_text())
        profile["default-resources"] |= {"slurm_partition": "cpu", "gpu_partition": "gpu"}
        # This cluster keeps no accounts, and its jobs take seconds.
        profile |= {"slurm-status-command": "squeue", "latency-wait": 5}
        profile |= {"slurm-init-seconds-before-status-checks": 1, "seconds-between-status-checks": 1}
        Path("slurm").mkdir()
        Path("slurm/config.yaml").write_text(yaml.safe_dump(profile))
        self._before = max([0, *map(int, ask("squeue", "-h", "-t", "all", "-o", "%i").split())])
        command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--profile", "slurm", *arguments]
        with Path("console").open("w") as console:
            self._process = subprocess.Popen(command, stdout=console, stderr=console)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def jobs(self, rule="", state="all"):
        """Return what SLURM knows of this run's jobs, the first one first."""
        ids = [each for each in map(int, ask("squeue", "-h", "-t", state, "-o", "%i").split()) if each > self._before]
        found = [dict(re.findall(r"(\S+?)=(\S*)", ask("scontrol", "show", "job", str(each)))) for each in sorted(ids)]
        return [job for job in found if rule in job["Comment"]]

    def until(self, condition):
        deadline = time.monotonic() + 600
        while not (found := condition()):
            assert self._process.poll() is None and time.monotonic() < deadline, self.said()
            time.sleep(0.2)
        return found

    def said(self):
        return "\n".join(path.read_text() for path in [*Path("logs/slurm").rglob("*.log"), Path("console")])

    def finish(self):
        assert self._process.wait(900) == 0, self.said()
        return Path("console").read_text()


def set_partitions(state):
    for partition in ("cpu", "gpu"):
        ask("scontrol", "update", f"PartitionName={partition}", f"State={state}")


def packed():
    """Without the records, which hold scores: their last bits follow the number of threads."""
    files = (path for path in Path("results/packed").rglob("*.*") if path.suffix in (".bin", ".json"))
    return {str(path): path.read_bytes() for path in files}


def test_the_whole_workflow_on_two_nodes_with_a_cancelled_job_gives_the_chunks_of_a_local_run(
    training, bert, monkeypatch
):
    def config():
        made = training(rows=PAGES[:45], steps=2)
        made["sources"][0] |= {"score_with": ["edu"], "shard_size": "14kB"}
        made["datasets"][0]["mix"][0]["keep"] = "int_score >= 2"
        made["datasets"][0]["dedup"] = "minhash"
        made["evaluations"] = [{"name": "held", "source": "web", "limit": 2, "max_length": 32}]
        return made | {"classifiers": [{"name": "edu", "model": bert, "backend": "torch", "precision": "fp32"}]}

    with Run(config(), "--groups", "pack_shard=pack", "--group-components", "pack=9") as running:
        cancelled = running.until(lambda: running.jobs("score_shard", "running"))[0]
        ask("scancel", cancelled["JobId"])
        running.finish()
    shards, scoring = len(list(Path("results/scored/web/edu").iterdir())), running.jobs("score_shard")
    assert len(scoring) == shards + 1 >= 3 and {job["NodeList"] for job in scoring} == {"n1", "n2"}
    again = running.jobs(cancelled["Comment"])[1]
    for key in ("MinMemoryNode", "TimeLimit"):
        assert (len(again[key]), again[key]) > (len(cancelled[key]), cancelled[key])
    for job in running.jobs():
        on_gpu = any(rule in job["Comment"] for rule in ("prepare_classifier", "score_shard", "train_", "evaluate_"))
        assert (job["Partition"], job.get("TresPerNode")) == (("gpu", "gres:gpu:1") if on_gpu else ("cpu", None)), job
    # Preparing, signing, the join, one group that packs, the index, training, export, evaluation and the report.
    assert len(running.jobs()) == len(scoring) + shards + 8
    assert sorted(row["id"] for row in read_folder("results/scored/web/edu")) == [page["id"] for page in PAGES[:45]]
    assert Path("results/models/lm/model.safetensors").exists() and would_run() == {}
    on_the_cluster = packed()
    Path("local").mkdir()
    monkeypatch.chdir("local")
    run(config(), skip=["train", "export", "evaluate"])
    assert packed() == on_the_cluster


def test_a_config_edited_while_jobs_queue_is_not_used_and_the_next_run_applies_it(packing):
    config = packing(PAGES[:10], "1MB")
    set_partitions("DOWN")
    with Run(config) as running:
        try:
            running.until(lambda: running.jobs("pack_shard", "pending"))
            config["datasets"][0]["sequence_length"] = 16
            Path("config.yaml").write_text(yaml.safe_dump(config))
        finally:
            set_partitions("UP")
        assert "config.yaml was edited after this run began" in running.finish()
    assert json.loads(Path("results/packed/data/dataset.json").read_text())["sequence_length"] == 32
    assert would_run() == {"pack_shard": 1, "index_dataset": 1}


def test_training_on_two_nodes_outlives_its_time_limit_and_a_preemption(training, monkeypatch):
    def config(**train):
        return training(rows=PAGES[:20], steps=300, batch_size=4, checkpoint_every=20, **train)

    def requeued(said=""):
        """Return the step at which it stopped, once it has gone on from there."""
        running.until(lambda: running.jobs("train_model")[0]["JobState"] == "PENDING")
        stopped = max(points())
        assert said.format(stopped) in Path("logs/train/lm.log").read_text()
        # SLURM would let it wait two minutes. A restart at once can be taken for the start that has just ended.
        ask("scontrol", "update", f"JobId={job['JobId']}", "StartTime=now+5", "TimeLimit=30")
        running.until(lambda: max(points()) > stopped + 20)
        return stopped

    run(config(), skip=["train", "export"])
    with Run(config(nodes=2), "train", "--set-threads", "train_model=1") as running:
        running.until(points)
        (job,) = running.jobs("train_model")
        assert (job["NumNodes"], job["TresPerNode"], job["NodeList"]) == ("2", "gres:gpu:1", "n[1-2]")
        # What SLURM sends before the time limit, as the job asked it to.
        ask("scancel", "--signal=USR1", job["JobId"])
        timed_out = requeued("told to stop, after step {} of")
        # What a preemption does.
        ask("scontrol", "requeue", job["JobId"])
        preempted = requeued()
        running.finish()
    assert len(running.jobs("train_model")) == 1
    assert [(each["from_step"], each["nodes"]) for each in report()["ran_on"]] == [
        (0, 2),
        (timed_out, 2),
        (preempted, 2),
    ]
    found = weights()
    Path("unbroken").mkdir()
    monkeypatch.chdir("unbroken")
    run(config(devices=2), skip=["export"])
    assert differing(weights(), found) == []
