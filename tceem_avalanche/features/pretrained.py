from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.data.cache import Identity
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.backbone import Preprocess, check_timm_name, timm_network
from tceem_avalanche.features.base import Features, as_floats
from tceem_avalanche.options import Count
from tceem_avalanche.state import weights_digest

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"


class Timm(Features):
    """The normalised output of a frozen timm model, as in ``timm/resnet18.a1_in1k``."""

    batch_size = 32

    def __init__(
        self, model: str = DEFAULT_BACKBONE, size: Count = 112, pretrained: bool = True
    ) -> None:
        check_timm_name(model)
        self.model, self.size, self.pretrained = model, size, pretrained
        self.normalise = True

    @property
    def needs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("pretrained weights",) if self.pretrained else ()

    def prepare(self, samples: Samples) -> Features:
        if not hasattr(self, "network"):
            self.normalise = in_unit_range(samples)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                self.network = self._build(self.pretrained).to(samples.device)
            scale_for(samples, self.network)
        return self

    def borrowing(self, known: Sequence[Features]) -> Features:
        def settings(timm: Any) -> tuple[Any, ...]:
            return timm.model, timm.size, timm.pretrained

        if hasattr(self, "network"):
            return self
        twins = (
            other for other in known if type(other) is type(self) and hasattr(other, "network")
        )
        return next((other for other in twins if settings(other) == settings(self)), self)

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.normalize(self.network(inputs))

    @property
    def key(self) -> Hashable:
        return Identity(type(self)), self.model, self.size, weights_digest(self.network)

    def get_state(self) -> dict[str, Any]:
        if not hasattr(self, "network"):  # the selector never asked for features
            return super().get_state()
        return {**vars(self), "network": dict(self.network.state_dict())}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if "network" in state:
            self.network = self._build(pretrained=False)
            self.network.load_state_dict(state["network"])

    def _build(self, pretrained: bool) -> nn.Module:
        network = timm_network(self.model, self.size, 0, pretrained, self.normalise)
        return network.eval().requires_grad_(False)


def in_unit_range(samples: Samples) -> bool:
    """Whether the images lie in [0, 1]. Others have been normalised by their owner already."""
    images = as_floats(samples.take(torch.arange(min(len(samples), 16))))
    return bool(images.min() >= 0 and images.max() <= 1)


def scale_for(samples: Samples, network: nn.Module) -> None:
    """Make `network` expect values up to 255, if the samples are bytes."""
    for module in network.modules():
        if isinstance(module, Preprocess) and samples.first.dtype == torch.uint8:
            module.mean, module.std = 255 * module.mean, 255 * module.std
