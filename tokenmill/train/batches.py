"""Blocks as the tensors of a step."""

from collections.abc import Iterable

import numpy as np
import torch

from tokenmill.pack.blocks import Blocks


def batch_of(blocks: Blocks, indexes: Iterable[int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return inputs and targets."""
    chosen = [blocks[index] for index in indexes]
    inputs, targets = np.stack([block.ids[:-1] for block in chosen]), np.stack([block.labels for block in chosen])
    return torch.from_numpy(inputs), torch.from_numpy(targets)
