"""Conversations as ids, with each token that is not learned stored as `~id`."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import tokenizers

from tokenmill.config.schema import LossOn
from tokenmill.encode.template import Template, named_tokens
from tokenmill.encode.tokenizer import Tokenizer
from tokenmill.encode.turns import Rendered, Turns, count_stand_ins, stand_in
from tokenmill.read.cells import BadRow
from tokenmill.read.conversation import Conversation

DTYPE = np.dtype("<i4")
_AT_ONCE = 128


class ChatTokenizer:
    def __init__(self, tokenizer: Tokenizer, texts: dict[str, str], name: str, loss_on: LossOn) -> None:
        self._tokenizer, self._loss_on = tokenizer, loss_on
        self.template = Template(texts, name, {"eos_token": tokenizer.eos} | named_tokens(tokenizer.folder))
        specials = tokenizer.specials
        self._turns = Turns(self.template, {token.content: id_ for id_, token in specials.items()}, tokenizer.name)
        self.end_of_turn = self._turns.end_ids[0]
        # A copy in which stand-ins are tokens and spellings are text. Tokenizing the stretches between special tokens
        # one by one would differ from the whole wherever the first word gets a space, or a token strips one.
        self._inner = tokenizer.copy()
        self._inner.post_processor = None
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        self._inner.add_tokens(
            [tokenizers.AddedToken(stand_in(id_), **{f: getattr(t, f) for f in flags}) for id_, t in specials.items()]
        )
        stand_ins = [self._inner.token_to_id(stand_in(id_)) for id_ in specials]
        self._true_id = np.arange(max(tokenizer.vocab_size, *(id_ + 1 for id_ in stand_ins)), dtype=DTYPE)
        self._true_id[stand_ins] = list(specials)
        self._is_stand_in, self._is_special = np.zeros((2, len(self._true_id)), bool)
        self._is_stand_in[stand_ins] = True
        self._is_special[[id_ for id_ in specials if id_ != tokenizer.unknown_id]] = True
        self._is_special[stand_ins] = False

    def render(self, conversation: Conversation) -> Rendered:
        return self._turns.render(conversation)

    def tokenize(self, rendered: Iterable[Rendered]) -> Iterator[tokenizers.Encoding]:
        """A few at a time, as the library holds over a hundred bytes for each token."""
        texts = (each.text for each in rendered)
        while some := list(islice(texts, _AT_ONCE)):
            yield from self._inner.encode_batch(some, add_special_tokens=False)

    def masked(self, rendered: Rendered, encoding: tokenizers.Encoding) -> np.ndarray:
        found = np.array(encoding.ids, DTYPE)
        written = self._is_stand_in[found]
        if self._is_special[found].any():
            typed = self._tokenizer.specials[int(found[self._is_special[found]][0])].content
            raise BadRow(f"{self._tokenizer.name} reads part of a turn as its special token {typed}. Drop the row")
        if written.sum() != count_stand_ins(rendered.text):
            raise BadRow(f"{self._tokenizer.name} does not see all special tokens where {self.template.name} puts them")
        ids = self._true_id[found]
        if self._loss_on == "all":
            return ids
        # Where the assistant says nothing at all, nothing is learned: not even to end its turn at once.
        own = [message for message in rendered.conversation.messages if message["role"] == "assistant"]
        if not any(message["content"].strip() or "tool_calls" in message for message in own):
            return ~ids
        starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        learned = np.zeros(len(ids), bool)
        for start, end in self._turns.spans(rendered):
            # A token that reaches into a turn is learned, unless it is a special one that only swallowed a space there.
            learned |= (starts < end) & np.where(written, starts >= start, ends > start)
        return np.where(learned, ids, ~ids)
