"""Reading the weights of an expert that was trained elsewhere. No code from the file is run."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tceem_avalanche.errors import TceemError


def read_weights(file: Path) -> dict[str, Tensor]:
    """A safetensors file, or a torch file with a state dict, bare or under a usual key."""
    if not file.is_file():
        raise TceemError(f"There is no checkpoint {file}. Check the path.")
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        raise TceemError(
            f"{file} is damaged, or holds objects other than tensors, whose loading could run "
            f"code ({type(error).__name__}). Save the model's state_dict() alone."
        ) from None
    for key in "state_dict", "model_state_dict", "model":
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    if not isinstance(content, Mapping) or not all(isinstance(v, Tensor) for v in content.values()):
        raise TceemError(f"{file} holds no state dict. Save the model's state_dict() alone.")
    return {name.removeprefix("module."): weights for name, weights in content.items()}


def load_weights(expert: nn.Module, weights: dict[str, Tensor]) -> None:
    """Fill `expert`, or the one model inside it that holds all of its parameters."""
    count = len(list(expert.parameters()))
    holders = [module for module in expert.modules() if len(list(module.parameters())) == count]
    holder = max(holders, key=lambda module: len(module.state_dict().keys() & weights.keys()))
    try:
        holder.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise TceemError(
            "The checkpoint does not fit this expert. Name its architecture with --expert, and the "
            f"class of each output with --classes. {detail}"
        ) from None
