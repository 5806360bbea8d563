"""A model's weights as files."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from tokenmill.errors import first_line
from tokenmill.stored import read_json, write_json

_INDEX = "model.safetensors.index.json"


def stored_tensors(model: Any) -> dict[str, torch.Tensor]:
    """The model's own floating-point tensors that are saved, with tied ones once."""
    saved, found = model.state_dict().keys(), [*model.named_parameters(), *model.named_buffers()]
    return {name: tensor for name, tensor in found if name in saved and tensor.is_floating_point()}


def is_exact(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    # In parts, as one matrix can be half of a small model.
    return all(torch.equal(part.to(dtype).to(part.dtype), part) for part in tensor.detach().flatten().split(2**20))


def save(model: Any, folder: Path, dtype: torch.dtype, most_bytes: int) -> None:
    """Store in `dtype` each tensor that it holds exactly. The model is of no further use."""
    for tensor in stored_tensors(model).values():
        if dtype != tensor.dtype and is_exact(tensor, dtype):
            tensor.data = tensor.data.to(dtype)
    try:
        model.save_pretrained(folder, max_shard_size=most_bytes)
    except SafetensorError as error:
        raise OSError(f"cannot write the weights. Is the disk full? ({first_line(error)})") from None


def _bin_name(name: str) -> str:
    return f"pytorch_{name.replace('.safetensors', '.bin')}"


def to_pickles(folder: Path) -> None:
    """transformers 5 still reads PyTorch's own format, but no longer writes it."""
    for file in sorted(folder.glob("model*.safetensors")):
        # Given a path, torch would name the archive inside after it.
        with (folder / _bin_name(file.name)).open("wb") as pickled:
            torch.save(load_file(file), pickled)
        file.unlink()
    if (folder / _INDEX).exists():
        index = read_json(folder / _INDEX)
        renamed = {key: _bin_name(name) for key, name in index["weight_map"].items()}
        write_json(folder / _bin_name(_INDEX), index | {"weight_map": renamed})
        (folder / _INDEX).unlink()
