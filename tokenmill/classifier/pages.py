"""Texts as model inputs: tokenized, sorted by length, and cut into batches of a fixed number of tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tokenmill.classifier.folder import Opened
from tokenmill.progress import Progress

# On a CPU, larger batches fall out of the cache and get slower. A GPU needs large ones to be kept busy.
TOKENS_A_BATCH = {"cpu": 2048, "cuda": 32768}


@dataclass
class Page:
    ids: np.ndarray
    types: np.ndarray | None
    # Whether the text was longer than max_length.
    cut: bool


def tokenize(opened: Opened, texts: Sequence[str]) -> list[Page]:
    """Tokenize as a plain transformers loop would, which is how the classifier was trained."""
    if not texts:
        return []
    encoded = opened.tokenizer(list(texts), truncation=True, max_length=opened.max_length, return_attention_mask=False)
    types = encoded.get("token_type_ids")
    pages = []
    for index, ids in enumerate(encoded["input_ids"]):
        if encoded.encodings:
            cut = bool(encoded.encodings[index].overflowing)
        else:
            cut = len(opened.tokenizer(texts[index], verbose=False)["input_ids"]) > len(ids)
        pages.append(Page(np.array(ids, np.int64), np.array(types[index], np.int64) if types else None, cut))
    return pages


def batches(pages: Sequence[Page], budget: int) -> Iterator[list[int]]:
    """Yield indexes of pages of like length, at most `budget` tokens with padding, leaving out pages with no tokens.

    The longest come first, so that a lack of memory shows at once.
    """
    order = sorted((at for at, page in enumerate(pages) if len(page.ids)), key=lambda at: -len(pages[at].ids))
    start = 0
    while start < len(order):
        count = max(1, budget // len(pages[order[start]].ids))
        yield order[start : start + count]
        start += count


def pad(pages: Sequence[Page], pad_id: int, device: torch.device) -> dict[str, torch.Tensor]:
    width = max(len(page.ids) for page in pages)

    def stack(rows: Sequence[np.ndarray], filler: int) -> torch.Tensor:
        table = np.full((len(rows), width), filler, np.int64)
        for line, row in zip(table, rows, strict=True):
            line[: len(row)] = row
        return torch.from_numpy(table).to(device, non_blocking=True)

    inputs = {
        "input_ids": stack([page.ids for page in pages], pad_id),
        "attention_mask": stack([np.ones_like(page.ids) for page in pages], 0),
    }
    if types := [page.types for page in pages if page.types is not None]:
        inputs["token_type_ids"] = stack(types, 0)
    return inputs


@torch.inference_mode()
def run_sorted(
    forward: Callable[[Sequence[Page]], torch.Tensor],
    pages: Sequence[Page],
    budget: int,
    width: int,
    progress: Progress | None = None,
) -> np.ndarray:
    """Return `width` outputs for each page, in the order given. A page with no tokens gets NaN."""
    order, outputs = [], []
    for batch in batches(pages, budget):
        # Outputs stay on the device until the end, so that a GPU does not wait for us between batches.
        outputs.append(forward([pages[at] for at in batch]))
        order += batch
        if progress:
            progress.advance(len(batch))
    result = np.full((len(pages), width), np.nan, np.float32)
    if order:
        result[order] = torch.cat(outputs).float().cpu().numpy()
    return result
