"""Only the beginning of a long text is tokenized, which must not show."""

import pytest
import transformers

from tests.tiny import SHARED, TEXTS, read_jsonl
from tokenmill.classifier.folder import Opened
from tokenmill.classifier.tokens import tokenize

WHOLE = " ".join(TEXTS)
AWKWARD = [
    *("", " ", "[SEP] <s> </s> [PAD] <pad> <|endoftext|>", WHOLE, WHOLE.replace(" ", "\n"), WHOLE.replace(" ", "    ")),
    *(" " * 9000 + WHOLE, "\x00 \u200b " * 3000 + "late words", "漢字かな" * 3000, "x" * 150 + " y"),
    *(("a" * length + " ") * 200 for length in (20, 99, 101, 400)),
    *("the " * count + " " * 900 for count in range(35, 70)),
]


def assert_as_plain(tokenizer, texts, max_length):
    pages = tokenize(Opened("model", None, tokenizer, max_length), texts)
    for text, page in zip(texts, pages, strict=True):
        plain = tokenizer(text, truncation=True, max_length=max_length)
        types = None if page.types is None else page.types.tolist()
        assert (page.ids.tolist(), types) == (plain["input_ids"], plain.get("token_type_ids")), text[:80]
        assert page.cut == (len(tokenizer(text, verbose=False)["input_ids"]) > max_length), text[:80]


@pytest.mark.parametrize("settings", [{}, {"truncation_side": "left"}, {"split_special_tokens": True}])
def test_tokens_are_those_of_a_plain_loop(bert, tokenizer, settings):
    for folder in (bert, tokenizer):
        assert_as_plain(transformers.AutoTokenizer.from_pretrained(folder, **settings), [*AWKWARD, *TEXTS * 2], 40)


def test_so_they_are_for_a_tokenizer_that_exists_only_in_python():
    assert_as_plain(transformers.CanineTokenizer(), ["", "Short.", TEXTS[0]], 40)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
)
def test_so_they_are_with_real_tokenizers(name):
    files = [path for path in (SHARED / "web/fineweb-a.jsonl", SHARED / "web/fineweb2.jsonl") if path.exists()]
    real = [row["text"] for path in files for row in read_jsonl(path)[:150]]
    assert_as_plain(transformers.AutoTokenizer.from_pretrained(name), [*AWKWARD, *real], 128)
