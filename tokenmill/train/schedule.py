"""How many steps a run has, and the learning rate of each."""

import math

from tokenmill.config.numbers import exact
from tokenmill.config.training import Recipe

# The share of a `wsd` run over which the rate falls, and the share of the rate at which `cosine` ends.
WSD_DECAY = 0.2
COSINE_FLOOR = 0.1


def blocks_in_run(train: Recipe, blocks: int, sequence_length: int) -> int:
    """Return how many blocks are trained on. By `epochs` that is exact, and the last step may be a short one."""
    if train.steps:
        return train.steps * train.batch_size
    if train.tokens:
        return -(-train.tokens // (train.batch_size * sequence_length)) * train.batch_size
    return math.ceil(exact(train.epochs or 1.0) * blocks)


def learning_rate(train: Recipe, step: int, steps: int) -> float:
    """Return the rate of a step, counted from 1. No step has a rate of zero."""
    warmup = math.ceil(exact(train.warmup) * steps)
    if step <= warmup:
        return train.learning_rate * step / warmup
    if train.schedule == "wsd":
        return train.learning_rate * min(1.0, (steps - step + 1) / (WSD_DECAY * steps + 1))
    wave = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    return train.learning_rate * (COSINE_FLOOR + (1 - COSINE_FLOOR) * wave)
