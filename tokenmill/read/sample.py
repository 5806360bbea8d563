"""The first documents of a source, on which a gate compares a fast path with its reference."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import islice

from tokenmill.job import Frozen
from tokenmill.plan import hub
from tokenmill.plan.pieces import Piece
from tokenmill.plan.shards import load_list
from tokenmill.read.documents import Document, Reading
from tokenmill.read.found import Found, found_in
from tokenmill.read.peek import unsplit
from tokenmill.read.streams import streamed


class Sample(Frozen):
    """Where to find real documents. A gate keeps it out of its job, lest a changed shard redo the others."""

    shards: str
    reading: Reading
    # For a Hub source, whose first rows are read from the Hub if its files are still being fetched.
    commit: str | None = None

    def first(self, count: int) -> list[Document]:
        """Return the first documents that are not blank."""
        if self.commit:
            return hub.request("the first rows", partial(self._first, count))
        return self._first(count)

    def _first(self, count: int) -> list[Document]:
        return list(islice(self._documents(count), count))

    def _pieces(self) -> Iterator[Piece]:
        for piece in unsplit(piece for shard in load_list(self.shards) for piece in shard.pieces()):
            yield streamed(piece, self.commit) if self.commit and not os.path.exists(piece.path) else piece

    def _documents(self, count: int) -> Iterator[Document]:
        good, bad = 0, []
        for found in found_in(self._pieces(), self.reading):
            if isinstance(found, Found):
                good += 1
                yield found.document
                continue
            # `keep` may drop a bad row, so that is left to its shard's job, unless all of them are bad.
            bad.append(found)
            if len(bad) >= count and not good:
                break
        if bad and not good:
            raise bad[0]
