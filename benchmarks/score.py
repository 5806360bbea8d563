"""Pages a second of our score job beside the FineWeb-Edu method, with BERT-base, in one run.

    python benchmarks/score.py pages.jsonl

Both read the same file, tokenize and score, with the model already loaded and warmed up, in the fastest float type that
the machine has. Ours also writes its parquet. Its scores are then compared with a plain fp32 transformers loop.
"""

import argparse
import contextlib
import json
import os
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import transformers

from tokenmill import hardware
from tokenmill.classifier.folder import open_classifier
from tokenmill.classifier.pages import tokenize
from tokenmill.plan.hashing import ScanCache
from tokenmill.plan.models import pin
from tokenmill.plan.shards import local_files, plan_shards
from tokenmill.read.documents import Reading
from tokenmill.read.shard import ShardReader
from tokenmill.score.gate import reference_logits
from tokenmill.score.job import ScoreJob, Settings
from tokenmill.score.outputs import Outputs
from tokenmill.score.scorer import Scorer, choices
from tokenmill.score.shard import write_scored

PAGES, MODEL = Path("pages.jsonl"), Path("model")


def save_classifier(encoder: str) -> None:
    """The FineWeb-Edu classifier is a BERT-base with one output. A random head costs the same as a trained one."""
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=1).save_pretrained(MODEL)
    transformers.AutoTokenizer.from_pretrained(encoder).save_pretrained(MODEL)


def read_texts() -> list[str]:
    with PAGES.open("rb") as file:
        return [json.loads(line)["text"] for line in file]


@torch.inference_mode()
def fineweb_edu_method(device: torch.device, batch_size: int) -> tuple[float, np.ndarray]:
    dtype = torch.bfloat16 if hardware.has_bf16(device) else torch.float32
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, dtype=dtype).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def score(texts: list[str]) -> np.ndarray:
        inputs = tokenizer(texts, return_tensors="pt", padding="longest", truncation=True).to(device)
        return model(**inputs).logits[:, 0].float().cpu().numpy()

    score(read_texts()[:4])
    started = time.perf_counter()
    texts = read_texts()
    scores = np.concatenate([score(texts[at : at + batch_size]) for at in range(0, len(texts), batch_size)])
    return time.perf_counter() - started, scores


def tokenmill_job(device: torch.device) -> tuple[float, np.ndarray]:
    with ScanCache() as cache:
        (shard,) = plan_shards(local_files([str(PAGES)], 2**62, {}, cache), 2**62)
        settings = Settings(classifier="bert", model=pin(str(MODEL), "model", cache))
    opened = open_classifier(MODEL, "bert", None)
    scorer = Scorer(opened, Outputs.of(opened, None), choices(opened, "auto", device)[0], device)
    print(f"tokenmill runs as: {scorer.choice}")
    scorer.logits(tokenize(opened, read_texts()[:4]))
    job = ScoreJob(settings=settings, prepared="", source="pages", reading=Reading(text="text"), shard=shard.ref)
    target = Path("scored.parquet")
    started = time.perf_counter()
    write_scored(ShardReader(job.source, shard.pieces), scorer, target, job)
    return time.perf_counter() - started, pq.read_table(target)["score"].to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="JSON Lines with a `text` column")
    parser.add_argument("--pages", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=512, help="of the FineWeb-Edu method")
    parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with arguments.file.open("rb") as file:
        lines = list(islice(filter(bytes.strip, file), arguments.pages))
    device = hardware.best_device()
    print(f"{len(lines)} pages; {os.cpu_count()} cores; {hardware.describe(device)}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        PAGES.write_bytes(b"".join(lines))
        save_classifier(arguments.encoder)
        results = {
            "FineWeb-Edu method": fineweb_edu_method(device, arguments.batch_size),
            "tokenmill": tokenmill_job(device),
        }
        reference = reference_logits(open_classifier(MODEL, "bert", None), read_texts())[:, 0]
    baseline = results["FineWeb-Edu method"][0]
    print(f"{'':20}{'seconds':>9}{'pages/s':>9}{'speed':>8}  mean error / standard deviation")
    for name, (seconds, scores) in results.items():
        error = np.abs(scores - reference).mean() / reference.std()
        print(f"{name:20}{seconds:9.1f}{len(lines) / seconds:9.2f}{baseline / seconds:7.2f}x  {error:.1e}")


if __name__ == "__main__":
    main()
