"""From blocks to the documents in them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tokenmill.inspect.block import Decoder
from tokenmill.pack.manifest import Manifest
from tokenmill.trace.scores import ShardScores


def documents_in(folder: Path, manifest: Manifest, split: str, indexes: Iterable[int]) -> Iterator[dict[str, Any]]:
    decoder = Decoder(folder, manifest, split)
    for block in map(decoder.describe, indexes):
        scores = ShardScores(decoder.blocks.record(decoder.blocks.locate(block["block"])[0]))
        documents = [
            {"source": block["source"], **each}
            | {"scores": scores.of(each["file"], each["row"]), "text": "".join(run["text"] for run in each["text"])}
            for each in block["documents"]
        ]
        yield {"split": split, "block": block["block"], "documents": documents}
