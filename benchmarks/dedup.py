"""Whole commands that remove near-copies: tokenmill and datatrove's MinHash, in one run. Then ten times the input.

    pip install -e '.[benchmark]'
    python benchmarks/dedup.py pages.jsonl more.jsonl
    python benchmarks/dedup.py pages.jsonl --documents 300_000 --words 30 --alone

The corpus is the pages, then as many as are needed with their words shuffled, which makes them distinct. Every tenth
has a copy at the end with 1% of its words changed. Ours includes Snakemake, hashing and writing the kept text.
"""

import argparse
import contextlib
import json
import random
import tempfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import pyarrow.parquet as pq
from pack import CORES, CORPUS, SNAKEFILE, measure, read_texts


def _rows(texts: list[str], documents: int, most_words: int | None) -> Iterator[dict[str, str]]:
    chance, copies = random.Random(0), []
    for at, text in enumerate(islice(cycle(texts), documents)):
        words = text.split()
        words = words if at < len(texts) else chance.sample(words, min(len(words), most_words or len(words)))
        yield {"id": f"page-{at}", "text": " ".join(words := words[:most_words])}
        if at % 10 == 0:
            for place in chance.sample(range(len(words)), round(len(words) / 100)):
                words[place] = "".join(chance.choices("abcdefghij", k=8))
            copies.append({"id": f"copy-{at}", "text": " ".join(words)})
    yield from copies


def write_corpus(texts: list[str], documents: int, most_words: int | None, files: int) -> None:
    CORPUS.mkdir()
    rows = _rows(texts, documents, most_words)
    for number in range(files):
        with (CORPUS / f"{number:03d}.jsonl").open("w") as file:
            some = islice(rows, None if number == files - 1 else int(1.1 * documents / files))
            file.writelines(json.dumps(row) + "\n" for row in some)


def run_datatrove() -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.hashes import xxhash as their_hashes
    from datatrove.utils.hashing import HashConfig
    from xxhash import xxh64_intdigest

    # It hands its quickest hash a str, which our version of xxhash refuses.
    their_hashes.xxhash64 = lambda text: xxh64_intdigest(text.encode())
    # FineWeb's shingles and bands.
    config, reader = minhash.MinhashConfig(hash_config=HashConfig(precision=64)), JsonlReader(str(CORPUS))
    removing = [reader, minhash.MinhashDedupFilter("removed"), JsonlWriter("kept", compression=None)]
    for steps, tasks in (
        ([reader, minhash.MinhashDedupSignature("signatures", config)], CORES),
        ([minhash.MinhashDedupBuckets("signatures", "buckets", config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster("buckets", "removed", config)], 1),
        (removing, CORES),
    ):
        LocalPipelineExecutor(steps, tasks=tasks, workers=min(tasks, CORES), start_method="fork").run()


def _outcome(name: str, measured: tuple[float, float], ids: list[str], documents: int) -> str:
    size, (seconds, peak) = sum(file.stat().st_size for file in CORPUS.iterdir()) / 1e6, measured
    # Either of a pair may be the one that stays.
    pages, planted = len({each.partition("-")[2] for each in ids}), -(-documents // 10)
    return (
        f"{name:10}{documents:>11,} pages {size:6.0f} MB {seconds:7.1f} s {size / seconds:6.2f} MB/s {peak:5.0f} MB at "
        f"most; {1 - (len(ids) - pages) / planted:.2%} of copies went, {pages / documents:.2%} of pages stayed"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="*", help="JSON Lines with a `text` column")
    parser.add_argument("--documents", type=int, default=20_000)
    parser.add_argument("--words", type=int, help="cut pages to so many, for more documents in the same time")
    parser.add_argument("--alone", action="store_true", help="without datatrove")
    parser.add_argument("--only-datatrove", action="store_true", help=argparse.SUPPRESS)
    given, script = parser.parse_args(), Path(__file__).absolute()
    if given.only_datatrove:
        return run_datatrove()
    if not (texts := read_texts(given.files)):
        parser.error("give at least one file with pages")
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_corpus(texts, documents := times * given.documents, given.words, times * CORES)
            # Each file is a shard, so ten times the input is ten times the shards.
            largest = max(file.stat().st_size for file in CORPUS.iterdir())
            source = {"name": "pages", "path": str(CORPUS), "shard_size": largest}
            dataset = {"name": "data", "dedup": "minhash", "mix": [{"source": "pages"}]}
            Path("config.yaml").write_text(json.dumps({"sources": [source], "datasets": [dataset]}))
            ours = measure("-m", "snakemake", "-s", SNAKEFILE, "--cores", str(CORES), "keep")
            ids = pq.read_table("results/kept/data/pages", columns=["id"])[0].to_pylist()
            print(_outcome("tokenmill", ours, ids, documents), flush=True)
            if times == 1 and not given.alone:
                theirs = measure(script, "--only-datatrove")
                lines = (line for file in Path("kept").iterdir() for line in file.read_bytes().splitlines())
                print(_outcome("datatrove", theirs, [json.loads(line)["id"] for line in lines], documents))
                print(f"tokenmill is {theirs[0] / ours[0]:.1f}x as fast", flush=True)


if __name__ == "__main__":
    main()
