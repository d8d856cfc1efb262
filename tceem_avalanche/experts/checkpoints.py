"""Reading the weights of an expert that was trained elsewhere. No code from the file is run."""

from pathlib import Path

from torch import Tensor, nn

from tceem_avalanche.errors import TceemError


def read_weights(file: Path) -> dict[str, Tensor]:
    """A safetensors file, or a torch file with a state dict, bare or under a usual key."""
    from timm.models import clean_state_dict, load_state_dict

    if not file.is_file():
        raise TceemError(f"There is no checkpoint {file}. Check the path.")
    try:
        content = load_state_dict(str(file), use_ema=False, weights_only=True)
    except Exception as error:
        raise TceemError(
            f"{file} is damaged, or holds objects other than tensors, whose loading could run "
            f"code ({type(error).__name__}). Save the model's state_dict() alone."
        ) from None
    content = clean_state_dict(content.get("model_state_dict", content))  # torch's tutorials' key
    if not all(isinstance(value, Tensor) for value in content.values()):
        raise TceemError(f"{file} holds no state dict. Save the model's state_dict() alone.")
    return content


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
