"""timm models, behind the preprocessing that their weights expect."""

import traceback
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.devices import has_bfloat16
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.features.base import as_images


class Preprocess(nn.Module):
    """Resizes images, repeats grey to three channels and normalises them."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        size: int,
        mean: Any = 0.0,
        std: Any = 1.0,
        grey: bool = False,
        interpolation: str = "bilinear",
    ) -> None:
        super().__init__()
        self.size, self.grey, self.interpolation = size, grey, interpolation
        for name, values in ("mean", mean), ("std", std):
            self.register_buffer(name, torch.tensor(values).expand(3).clone().view(3, 1, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        images = as_images(inputs, "timm")
        if images.shape[1] not in (1, 3):
            raise TceemError(f"This model takes 1 or 3 channels, not {images.shape[1]}.")
        if self.grey and images.shape[1] == 3:
            luma = images.new_tensor([0.299, 0.587, 0.114]).view(3, 1, 1)
            images = (images * luma).sum(1, keepdim=True)
        if images.shape[-2:] != (self.size, self.size):
            # With antialias, torch's bicubic kernel is Pillow's, on which the weights were trained.
            smooth = max(images.shape[-2:]) > self.size or self.interpolation == "bicubic"
            size = (self.size,) * 2
            images = F.interpolate(images, size, mode=self.interpolation, antialias=smooth)
        return (images - self.mean) / self.std


def timm_network(
    name: str,
    size: int,
    outputs: int = 0,
    pretrained: bool = True,
    normalise: bool = True,
    interpolation: str | None = "bilinear",
) -> nn.Sequential:
    """`Preprocess`, then the model. With no `outputs` it returns pooled features.

    An `interpolation` of None is the one that timm gives for these weights.
    """
    import timm

    check_timm_name(name)
    card = timm.get_pretrained_cfg(name)
    own_size = card.input_size[-1] if card else size
    arguments = {"img_size": size} if size != own_size and card.fixed_input_size else {}
    try:
        model: Any = timm.create_model(name, pretrained, num_classes=outputs, **arguments)
        if size != own_size:  # many families accept a size and then fail on the first image
            with torch.no_grad():
                model.eval()(torch.zeros(1, 3, size, size))
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        frames = traceback.extract_tb(error.__traceback__)
        is_download = any("huggingface_hub" in frame.filename for frame in frames)
        is_download |= isinstance(error, OSError)
        if size != own_size and not is_download and (card.has_weights or not pretrained):
            raise TceemError(
                f"The timm model {name!r} does not work at {size} px ({reason}). It was made for "
                f"{own_size} px: give it the option size={own_size}, or use --size {own_size}."
            ) from error
        raise TceemError(
            f"Cannot load the timm model {name!r} ({reason}). Pretrained weights come from the "
            "Hugging Face hub or its cache: check the name and the network."
        ) from error
    settings = model.pretrained_cfg
    mean, std = (settings["mean"], settings["std"]) if normalise else (0.0, 1.0)
    interpolation = interpolation or own_interpolation(name)
    return nn.Sequential(Preprocess(size, mean, std, interpolation=interpolation), model.train())


def in_whole_patches(name: str, size: int) -> int:
    """The side nearest to `size` of which this model sees all: it drops a part of a patch."""
    patch = _patch_side(name)
    return max(1, (2 * size + patch) // (2 * patch)) * patch


@cache
def _patch_side(name: str) -> int:
    import timm

    try:
        with torch.device("meta"):  # which makes no weights
            modules = timm.create_model(name).modules()
    except NotImplementedError, RuntimeError:  # a few families compute while they are built
        with torch.random.fork_rng(devices=[]):
            modules = timm.create_model(name).modules()
    return next((m.patch_size[0] for m in modules if isinstance(m, timm.layers.PatchEmbed)), 1)


def own_interpolation(name: str) -> str:
    """How images were resized when these weights were trained."""
    import timm

    return getattr(timm.get_pretrained_cfg(name), "interpolation", "bilinear")


def check_timm_name(name: str) -> None:
    """Allow timm's own models only: its other sources would read files or hosts by name."""
    import timm

    if ":" in name or not timm.is_model(name):
        raise TceemError(f"Unknown timm model {name!r}. timm.list_models() gives the choices.")
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise unknown_name("timm weights", name, known) from None


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on a GPU that has it in hardware, for fitting; no change elsewhere."""
    enabled = device.type == "cuda" and has_bfloat16(device)
    return torch.autocast("cuda" if enabled else "cpu", torch.bfloat16, enabled=enabled)
