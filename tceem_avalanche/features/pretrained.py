"""A frozen timm model as features."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.data.cache import Identity
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import can_pack, fast_products, product_type
from tceem_avalanche.features.backbone import (
    Preprocess,
    check_timm_name,
    in_whole_patches,
    own_interpolation,
    timm_network,
)
from tceem_avalanche.features.base import Features, as_floats
from tceem_avalanche.features.packed import packed
from tceem_avalanche.features.transformer import (
    block_features,
    embedded,
    is_plain_transformer,
    pooled_features,
)
from tceem_avalanche.options import Count
from tceem_avalanche.state import weights_digest

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_SIZE = 112
_CPU_PIXELS = 28 * 112**2


class Timm(Features):
    """Unit-length features from a frozen timm model, as in ``timm/resnet18.a1_in1k``.

    What is not named follows the backbone that the ensemble has, if it has one.

    Parameters
    ----------
    model : DINOv2-small by default.
    size : the side in pixels at which the model sees an image, 112 by default. It is rounded to
        whole patches.
    middle : read a vision transformer's fourth block from the end as well as its last. Without
        it, and in other families, the features are the model's pooled output.
    precision : ``auto`` multiplies in bfloat16 where the hardware has that.
    normalise : false feeds pixels in [0, 1] as they are, as most papers on continual learning do.
    """

    network: nn.Sequential

    def __init__(
        self,
        model: str | None = None,
        size: Count | None = None,
        pretrained: bool = True,
        middle: bool = True,
        precision: Literal["auto", "fp32"] = "auto",
        normalise: bool = True,
    ) -> None:
        self.model, self.size = model or DEFAULT_BACKBONE, size or DEFAULT_SIZE
        check_timm_name(self.model)
        self.size = in_whole_patches(self.model, self.size)
        self.pretrained, self.middle, self.precision = pretrained, middle, precision
        self.normalise, self.interpolation = normalise, own_interpolation(self.model)
        given = {
            "model": model,
            "size": size,
            "pretrained": model or not pretrained,
            "middle": not middle,
            "precision": precision != "auto",
            "normalise": not normalise,
        }
        #: The settings in which another backbone must agree, to stand in for this one.
        self.named = [name for name, is_given in given.items() if is_given]

    @property
    def needs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("pretrained weights",) if self.pretrained else ()

    def prepare(self, samples: Samples) -> Features:
        if not hasattr(self, "network"):
            self.normalise = self.normalise and in_unit_range(samples)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                self.network = self._build(self.pretrained).to(samples.device)
            self.middle = self.middle and self.is_transformer
            scale_for(samples, self.network)
        return self

    def borrowing(self, known: Sequence[Features]) -> Features:
        def agrees(other: Any) -> bool:
            # This size has been rounded to the patches of a model that may be only the default.
            theirs = vars(other) | {"size": in_whole_patches(self.model, other.size)}
            return all(theirs[name] == getattr(self, name) for name in self.named)

        if hasattr(self, "network"):
            return self
        return next((other for other in known if type(other) is type(self) and agrees(other)), self)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.is_transformer:
            return self.encode(self.embed(inputs))
        with fast_products(inputs.device, self.precision == "auto"):
            return F.normalize(self.network(inputs))

    @property
    def batch_size(self) -> int:  # type: ignore[override]
        """On a processor, a larger batch than this would spend its time on getting memory."""
        return max(1, min(32, _CPU_PIXELS // self.size**2)) if self._device.type == "cpu" else 32

    @property
    def rounds(self) -> bool:
        """Whether it multiplies in bfloat16, here and now."""
        return product_type(self._device, self.precision == "auto") == torch.bfloat16

    @property
    def _device(self) -> torch.device:
        return next(self.network.buffers()).device

    @property
    def is_transformer(self) -> bool:
        """Whether the model comes apart into `embed` and `encode`."""
        return is_plain_transformer(self.network[1])

    def embed(self, inputs: Tensor) -> Tensor:
        """The tokens of the images `inputs` before the first block, in the type of the products."""
        tokens = embedded(self.network[1], self.network[0](inputs.float()))
        return tokens.bfloat16() if self.rounds else tokens

    def encode(self, tokens: Tensor, blocks: Sequence[nn.Module] = ()) -> Tensor:
        """The features (n, d) of embedded `tokens`. Other `blocks` may replace the model's."""
        model: Any = self.network[1]
        may_round = self.precision == "auto"
        if not blocks and can_pack(tokens):
            model = packed(model, product_type(self._device, may_round))
        read = block_features if self.middle else pooled_features
        with fast_products(tokens.device, may_round):
            return read(model, blocks or model.blocks, tokens.float())

    @property
    def token_bytes(self) -> int:
        """The size of what `embed` gives for one image."""
        model: Any = self.network[1]
        values = (model.patch_embed.num_patches + model.num_prefix_tokens) * model.embed_dim
        return values * (2 if self.rounds else 4)

    @property
    def key(self) -> Hashable:
        return Identity(type(self)), *self._settings

    @property
    def lasting_name(self) -> str | None:
        # A subclass's code may change between processes.
        return repr((self._settings, self.rounds)) if type(self) is Timm else None

    @property
    def _settings(self) -> tuple[Any, ...]:
        settings = self.model, self.size, self.middle, self.precision, self.interpolation
        return *settings, weights_digest(self.network)

    def get_state(self) -> dict[str, Any]:
        if not hasattr(self, "network"):  # the selector never asked for features
            return super().get_state()
        return super().get_state() | {"network": dict(self.network.state_dict())}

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
