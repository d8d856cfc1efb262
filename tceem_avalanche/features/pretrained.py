"""A frozen timm model as features."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.data.cache import Identity
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import fast_products
from tceem_avalanche.features.backbone import (
    Preprocess,
    check_timm_name,
    own_interpolation,
    timm_network,
)
from tceem_avalanche.features.base import Features, as_floats
from tceem_avalanche.features.transformer import (
    is_splittable,
    tail_blocks,
    tail_features,
    trunk_tokens,
)
from tceem_avalanche.options import Count
from tceem_avalanche.state import weights_digest

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_SIZE = 112


class Timm(Features):
    """Unit-length features from a frozen timm model, as in ``timm/resnet18.a1_in1k``.

    What is not named follows the backbone that the ensemble has, if it has one.

    Parameters
    ----------
    model : DINOv2-small by default.
    size : the side in pixels at which the model sees an image, 112 by default.
    middle : read a vision transformer's fourth block from the end as well as its last. Without
        it, and in other families, the features are the model's pooled output.
    precision : ``auto`` multiplies in bfloat16 where the hardware has that.
    """

    batch_size = 32
    network: nn.Sequential

    def __init__(
        self,
        model: str | None = None,
        size: Count | None = None,
        pretrained: bool = True,
        middle: bool = True,
        precision: Literal["auto", "fp32"] = "auto",
    ) -> None:
        self.model, self.size = model or DEFAULT_BACKBONE, size or DEFAULT_SIZE
        check_timm_name(self.model)
        self.pretrained, self.middle, self.precision = pretrained, middle, precision
        self.normalise, self.interpolation = True, own_interpolation(self.model)
        given = {
            "model": model,
            "size": size,
            "pretrained": model or not pretrained,
            "middle": not middle,
            "precision": precision != "auto",
        }
        #: The settings in which another backbone must agree, to stand in for this one.
        self.named = [name for name, is_given in given.items() if is_given]

    @property
    def needs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("pretrained weights",) if self.pretrained else ()

    def prepare(self, samples: Samples) -> Features:
        if not hasattr(self, "network"):
            self.normalise = in_unit_range(samples)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                self.network = self._build(self.pretrained).to(samples.device)
            self.middle = self.middle and is_splittable(self.network[1])
            scale_for(samples, self.network)
        return self

    def borrowing(self, known: Sequence[Features]) -> Features:
        def agrees(other: Features) -> bool:
            return all(getattr(other, name) == getattr(self, name) for name in self.named)

        if hasattr(self, "network"):
            return self
        return next((other for other in known if type(other) is type(self) and agrees(other)), self)

    def __call__(self, inputs: Tensor) -> Tensor:
        preprocess, model = self.network
        with fast_products(inputs.device, self.precision == "auto"):
            if not self.middle:
                return F.normalize(self.network(inputs))
            tokens = trunk_tokens(model, preprocess(inputs))
            return tail_features(model, tail_blocks(model), tokens)

    @property
    def key(self) -> Hashable:
        settings = self.model, self.size, self.middle, self.precision, self.interpolation
        return Identity(type(self)), *settings, weights_digest(self.network)

    def get_state(self) -> dict[str, Any]:
        if not hasattr(self, "network"):  # the selector never asked for features
            return super().get_state()
        return {**vars(self), "network": dict(self.network.state_dict())}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if "network" in state:
            self.network = self._build(pretrained=False)
            self.network.load_state_dict(state["network"])

    def _build(self, pretrained: bool) -> nn.Sequential:
        settings = self.model, self.size, 0, pretrained, self.normalise, self.interpolation
        return timm_network(*settings).eval().requires_grad_(False)


def backbone_among(known: Sequence[Features]) -> Timm | None:
    return next((features for features in known if isinstance(features, Timm)), None)


def in_unit_range(samples: Samples) -> bool:
    """Whether the images lie in [0, 1]. Others have been normalised by their owner already."""
    images = as_floats(samples.take(torch.arange(min(len(samples), 16))))
    return bool(images.min() >= 0 and images.max() <= 1)


def scale_for(samples: Samples, network: nn.Module) -> None:
    """Make `network` expect values up to 255, if the samples are bytes."""
    for module in network.modules():
        if isinstance(module, Preprocess) and samples.first.dtype == torch.uint8:
            module.mean, module.std = 255 * module.mean, 255 * module.std
