"""Decompression that reads a file to its last byte, or fails."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import pyzstd

from tokenmill.plan.files import Compression
from tokenmill.plan.hashing import BLOCK

ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, pyzstd.ZstdError)

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "xz": lzma.LZMADecompressor,
    "bzip2": bz2.BZ2Decompressor,
    # Large dumps are often made with `zstd --long=31`.
    "zstd": partial(pyzstd.ZstdDecompressor, option={pyzstd.DParameter.windowLogMax: 31}),
}


class _Streams(io.RawIOBase):
    """The libraries' own file objects take a later stream with a damaged start for the end, and so lose its rows."""

    def __init__(self, file: BinaryIO, compression: Compression) -> None:
        self._file, self._new, self._stream = file, _DECOMPRESSORS[compression], _DECOMPRESSORS[compression]()
        self._padding = b"\0" if compression == "xz" else b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        found = b""
        while not found:
            if self._stream.eof:
                data = self._stream.unused_data
                while not (data := data.lstrip(self._padding)):
                    if not (data := self._file.read(BLOCK)):
                        return 0
                self._stream = self._new()
            elif not self._stream.needs_input:
                data = b""
            elif not (data := self._file.read(BLOCK)):
                raise EOFError("it ends in the middle")
            found = self._stream.decompress(data, len(buffer))
        buffer[: len(found)] = found
        return len(found)


def decompressed(file: BinaryIO, compression: Compression) -> Any:
    return gzip.open(file) if compression == "gzip" else io.BufferedReader(_Streams(file, compression), BLOCK)
