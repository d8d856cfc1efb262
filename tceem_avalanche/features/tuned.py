"""The paper's feature extractor, fine-tuned for each task."""

import copy
from collections.abc import Hashable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.data.cache import Identity
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.features.backbone import check_timm_name, in_whole_patches, timm_network
from tceem_avalanche.features.base import Features
from tceem_avalanche.features.pretrained import DEFAULT_BACKBONE, in_unit_range, scale_for
from tceem_avalanche.features.small_cnn import small_cnn
from tceem_avalanche.features.trunk import split_network
from tceem_avalanche.features.tuning import tune
from tceem_avalanche.options import Count, Index, Positive
from tceem_avalanche.state import weights_digest

PAPER_BACKBONE = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
_OWN_BACKBONES = {"vector": "mlp", "small image": "cnn", "photo": DEFAULT_BACKBONE}


class Trunk(Features):
    """The frozen first part of a backbone, which a prediction runs once for all tasks."""

    bulky = True
    batch_size = 32

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)


class FineTuned(Features):
    """A copy of a backbone per task, tuned on the centre and mean-shifted intra-class losses.

    Parameters
    ----------
    backbone : a timm model's name, a torch module, ``cnn`` or ``mlp`` (small and untrained), or
        ``auto``: mlp for vectors, cnn for small images, DINOv2-small for photos.
    size : the side to which a timm model's images are resized.
    blocks : tune only this many last blocks, and share the frozen trunk before them.
    epochs : 0 leaves the backbone as it is, which is the paper's "Pre-trained ViT-DM".
    lr : by default 1e-3 for the untrained backbones and 1e-5 for any other.
    batch : pairs per step.
    limit : tune on at most this many samples of a task; 0 for all.
    """

    def __init__(
        self,
        backbone: str | nn.Module = "auto",
        size: Count = 112,
        blocks: Count | None = None,
        epochs: Index = 1,
        optimizer: Literal["adam", "sgd"] = "adam",
        lr: Positive | None = None,
        batch: Count = 32,
        tau: Positive = 0.25,
        limit: Index = 3000,
        pretrained: bool = True,
    ) -> None:
        if isinstance(backbone, str) and backbone not in ("auto", "cnn", "mlp"):
            check_timm_name(backbone)
            size = in_whole_patches(backbone, size)
        self.backbone, self.size, self.blocks, self.pretrained = backbone, size, blocks, pretrained
        self.epochs, self.optimizer, self.lr, self.batch = epochs, optimizer, lr, batch
        self.tau, self.limit = tau, limit

    def prepare(self, samples: Samples) -> Features:
        self.shape = tuple(samples.first.shape)
        if self.backbone == "auto":
            self.backbone = _OWN_BACKBONES[input_kind(self.shape)]
        untrained = self.backbone in ("cnn", "mlp")
        self.lr = self.lr or (1e-3 if untrained else 1e-5)
        if isinstance(self.backbone, str) and self.pretrained and not untrained:
            self.needs = ("pretrained weights",)
        self.normalise = in_unit_range(samples)
        self._assemble(self.pretrained, samples.device)
        scale_for(samples, self.base.network if isinstance(self.base, Trunk) else self.initial)
        return self

    def for_task(self, samples: Samples) -> Features:
        tuning = self.epochs, self.optimizer, self.lr, self.batch, self.tau, self.limit
        key = self.key, tuning, torch.initial_seed()
        if self.epochs == 0:
            return self
        return TaskExtractor(self, samples.once(key, lambda: self._tuned(samples)))

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.normalize(self.initial(inputs).flatten(1))

    @property
    def key(self) -> Hashable:
        name = self.backbone if isinstance(self.backbone, str) else Identity(self.backbone)
        networks = [self.initial, *([self.base.network] if isinstance(self.base, Trunk) else [])]
        return FineTuned, name, self.size, *map(weights_digest, networks)

    def get_state(self) -> dict[str, Any]:
        if not hasattr(self, "initial"):  # the selector never asked for features
            return super().get_state()
        trunk = self.base.network.state_dict() if isinstance(self.base, Trunk) else {}
        return {**vars(self), "base": dict(trunk), "initial": dict(self.initial.state_dict())}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if "initial" not in state:
            return
        self._assemble(False, torch.device("cpu"))
        self.initial.load_state_dict(state["initial"])
        if isinstance(self.base, Trunk):
            self.base.network.load_state_dict(state["base"])

    def _assemble(self, pretrained: bool, device: torch.device) -> None:
        network = self._network(pretrained).to(device).eval().requires_grad_(False)
        self.base, self.initial = None, network
        self.batch_size = 128 if self.backbone in ("cnn", "mlp") else 32
        if self.blocks:
            trunk, self.initial = split_network(network, self.blocks)
            self.base = Trunk(trunk)

    def _network(self, pretrained: bool) -> nn.Module:
        if isinstance(self.backbone, nn.Module):
            return copy.deepcopy(self.backbone)
        if self.backbone == "mlp":
            inputs = torch.Size(self.shape).numel()
            return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 256), nn.ReLU())
        if self.backbone == "cnn":
            return small_cnn(self.shape)
        return timm_network(self.backbone, self.size, 0, pretrained, self.normalise)

    def _tuned(self, samples: Samples) -> nn.Module:
        # The network stays in eval mode: it is scored as it is trained, one input at a time.
        network = copy.deepcopy(self.initial).requires_grad_(True)
        make_optimizer: Any = torch.optim.Adam if self.optimizer == "adam" else torch.optim.SGD
        optimizer = make_optimizer(network.parameters(), lr=self.lr)
        whole = (
            nn.Sequential(self.base.network, network) if isinstance(self.base, Trunk) else network
        )
        chosen = samples.subset(torch.randperm(len(samples))[: self.limit or None])
        with torch.enable_grad():
            tune(whole, optimizer, chosen, self.epochs, self.batch, self.tau)
        return network.requires_grad_(False)


class Paper(FineTuned):
    """The paper's settings: ViT-B/16 at 224 px, SGD 1e-5, batch 15, 100 epochs on all samples."""

    def __init__(
        self,
        backbone: str = PAPER_BACKBONE,
        size: Count = 224,
        blocks: Count | None = None,
        epochs: Index = 100,
        lr: Positive = 1e-5,
        limit: Index = 0,
    ) -> None:
        super().__init__(backbone, size, blocks, epochs, "sgd", lr, batch=15, limit=limit)


class TaskExtractor(Features):
    """One task's tuned network, or its tail after the shared trunk."""

    def __init__(self, recipe: FineTuned, network: nn.Module) -> None:
        self.recipe, self.network = recipe, network
        self.base, self.batch_size = recipe.base, recipe.batch_size

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.normalize(self.network(inputs).flatten(1))

    @property
    def key(self) -> Hashable:
        return TaskExtractor, Identity(self.network)

    def get_state(self) -> dict[str, Any]:
        return {"recipe": self.recipe, "weights": dict(self.network.state_dict())}

    def set_state(self, state: dict[str, Any]) -> None:
        TaskExtractor.__init__(self, state["recipe"], copy.deepcopy(state["recipe"].initial))
        self.network.load_state_dict(state["weights"])
