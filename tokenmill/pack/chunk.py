"""litdata's files for tokens: a chunk of one item, and the index of a folder of chunks.

litdata's own writer holds a chunk in memory, writes no file for an empty one, stamps the time into the index and
imports torch. The format is a 12-byte header before the tokens; a test holds our bytes equal to that writer's.
"""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from tokenmill.errors import UserError

# The number of items, then the offsets at which the one item starts and ends.
_HEADER = struct.Struct("<III")
_MOST_BYTES = 2**32 - 1
# litdata's numbers for torch's types.
_DATA_FORMATS = {"uint16": "no_header_tensor:20", "int32": "no_header_tensor:16"}


class ChunkWriter:
    def __init__(self, file: BinaryIO, dtype: np.dtype) -> None:
        self._file, self.dtype, self._hash = file, dtype, xxhash.xxh3_128()
        self.tokens = 0
        file.write(bytes(_HEADER.size))

    def append(self, ids: np.ndarray) -> None:
        self.tokens += len(ids)
        if size_of(self.tokens, self.dtype) > _MOST_BYTES:
            raise UserError("a litdata chunk holds at most 4 GiB, and this shard has more. Lower its `shard_size`.")
        data = ids.astype(self.dtype, copy=False).tobytes()
        self._file.write(data)
        self._hash.update(data)

    def finish(self) -> str:
        """Write the header, and return the hash of the tokens."""
        self._file.seek(0)
        self._file.write(_HEADER.pack(1, _HEADER.size, size_of(self.tokens, self.dtype)))
        return self._hash.hexdigest()


def size_of(tokens: int, dtype: np.dtype) -> int:
    return _HEADER.size + tokens * dtype.itemsize


def read_tokens(path: Path, dtype: np.dtype, start: int, count: int) -> np.ndarray:
    return np.fromfile(path, dtype, count, offset=size_of(start, dtype))


def index(chunks: Sequence[tuple[str, int]], dtype: np.dtype, content: str) -> dict[str, Any]:
    """Return index.json for chunks given as (file name, tokens)."""
    return {
        "chunks": [
            {"chunk_bytes": size_of(tokens, dtype), "chunk_size": 1, "dim": tokens, "filename": name}
            for name, tokens in chunks
        ],
        "config": {
            "chunk_bytes": _MOST_BYTES,
            "chunk_size": None,
            "compression": None,
            "data_format": [_DATA_FORMATS[dtype.name]],
            "data_spec": '[1, {"type": null, "context": null, "children_spec": []}]',
            "encryption": None,
            "item_loader": "TokensLoader",
        },
        # litdata drops its cached copy of a remote dataset when this changes. A hash does that and is reproducible.
        "updated_at": content,
    }
