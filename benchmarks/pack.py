"""Whole commands that turn JSON Lines into token chunks: tokenmill, litdata.optimize and datatrove, in one run.

    pip install -e '.[benchmark]'
    python benchmarks/pack.py pages.jsonl more.jsonl.gz

The pages are repeated up to the size asked for, in one file for each core, as the other two need. Each command starts
from nothing but those files and the tokenizer. Ours includes Snakemake, hashing the files and the tokenizer's gate. All
its ids are then compared with tokenizer.json's.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

SNAKEFILE = Path(__file__).absolute().parent.parent / "Snakefile"
CORES = len(os.sched_getaffinity(0))
CORPUS, TOKENIZER = Path("corpus"), Path("tokenizer")


def read_texts(files: list[Path]) -> list[str]:
    import pyarrow as pa

    lines = (line for file in files for line in pa.input_stream(file).read().splitlines())
    return [text for line in lines if line.strip() and (text := json.loads(line)["text"]).strip()]


def write_corpus(texts: list[str], megabytes: int) -> int:
    """Return the number of documents."""
    lines = cycle([json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n" for text in texts])
    CORPUS.mkdir()
    documents = 0
    for number in range(CORES):
        with (CORPUS / f"{number:03d}.jsonl").open("wb") as file:
            while file.tell() < megabytes * 10**6 / CORES:
                file.write(next(lines))
                documents += 1
    return documents


def _tokenize_file(path: str, tokenizer: Any) -> Iterator[Any]:
    with open(path, "rb") as file:
        for line in file:
            yield tokenizer.encode(json.loads(line)["text"], bos=False, eos=True)


def run_litdata() -> None:
    from litdata import TokensLoader, optimize
    from litgpt import Tokenizer

    optimize(
        partial(_tokenize_file, tokenizer=Tokenizer(TOKENIZER)),
        sorted(map(str, CORPUS.absolute().iterdir())),
        "litdata",
        num_workers=CORES,
        chunk_bytes="200MB",
        item_loader=TokensLoader(),
    )


def run_datatrove() -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    eos = json.loads((TOKENIZER / "tokenizer_config.json").read_bytes()).get("eos_token", "<|endoftext|>")
    tokenize = DocumentTokenizer(
        "datatrove", tokenizer_name_or_path=str(TOKENIZER / "tokenizer.json"), eos_token=eos, shuffle_documents=False
    )
    LocalPipelineExecutor([JsonlReader(str(CORPUS)), tokenize], tasks=CORES, workers=CORES).run()


OTHERS = {"litdata": run_litdata, "datatrove": run_datatrove}
# The peak is that of the largest process. A small parent starts the command, as a child inherits its parent's figure.
_MEASURED = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure(*command: str | Path) -> tuple[float, float]:
    """Return seconds and peak megabytes."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _MEASURED, sys.executable, *command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-4000:])
    return time.perf_counter() - started, int(done.stdout) * 1024 / 1e6


def run_tokenmill() -> tuple[float, float]:
    dataset = {"name": "data", "tokenizer": str(TOKENIZER), "validation": 0, "mix": [{"source": "pages"}]}
    Path("config.yaml").write_text(
        json.dumps({"sources": [{"name": "pages", "path": "corpus"}], "datasets": [dataset]})
    )
    return measure("-m", "snakemake", "-s", SNAKEFILE, "--cores", str(CORES), "pack")


def check_ids(texts: list[str], documents: int) -> int:
    """Compare every stored token with the reference's, and return how many there are."""
    import tokenizers

    reference = tokenizers.Tokenizer.from_file(str(TOKENIZER / "tokenizer.json"))
    reference.encode_special_tokens = True
    folder = Path("results/packed/data")
    manifest = json.loads((folder / "dataset.json").read_bytes())
    encodings = reference.encode_batch_fast(texts, add_special_tokens=False)
    once = np.concatenate([[*each.ids, manifest["eos_id"]] for each in encodings]).astype(manifest["dtype"])
    done = 0
    for chunk in manifest["chunks"]["train"]:
        ids = np.fromfile(folder / "train" / chunk["file"], manifest["dtype"], offset=12)
        ids = ids[: len(ids) - chunk["filling"]]
        if not np.array_equal(ids, np.resize(np.roll(once, -done), len(ids))):
            sys.exit(f"{chunk['file']} does not hold the ids that tokenizer.json gives")
        done += len(ids)
    rounds, rest = divmod(documents, len(texts))
    if done != rounds * len(once) + sum(len(each.ids) + 1 for each in encodings[:rest]):
        sys.exit("the chunks do not hold all documents")
    return done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="*", help="JSON Lines with a `text` column")
    parser.add_argument("--megabytes", type=int, default=400)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--beside", nargs="*", choices=OTHERS, default=list(OTHERS), help="with none, only tokenmill")
    parser.add_argument("--only-run", choices=OTHERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only_run:
        return OTHERS[arguments.only_run]()
    if not (texts := read_texts(arguments.files)):
        parser.error("give at least one file with pages")
    from tokenmill.fetch.models import cached_folder

    tokenizer, script = cached_folder(arguments.tokenizer, "tokenizer").absolute(), Path(__file__).absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(tokenizer, TOKENIZER, ignore=shutil.ignore_patterns("*.safetensors"))
        documents = write_corpus(texts, arguments.megabytes)
        results = {"tokenmill": run_tokenmill()}
        tokens = check_ids(texts, documents)
        results |= {name: measure(script, "--only-run", name) for name in arguments.beside}
    print(f"{arguments.megabytes:,} MB of {len(texts):,} pages, {tokens:,} tokens, all as tokenizer.json gives them")
    print(f"tokenmill's largest process took {results['tokenmill'][1]:,.0f} MB")
    print(f"{f'{CORES} cores':12}{'seconds':>9}{'MB/s':>8}{'tokenmill is':>14}")
    for name, (seconds, _) in results.items():
        print(f"{name:12}{seconds:9.1f}{arguments.megabytes / seconds:8.1f}{seconds / results['tokenmill'][0]:13.1f}x")


if __name__ == "__main__":
    main()
