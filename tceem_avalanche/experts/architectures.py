"""Expert architectures by name. A saved ensemble rebuilds its experts from these."""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field
from torch import nn

from tceem_avalanche import registry
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.forest import Forest
from tceem_avalanche.experts.modules import Head, InputLayer, Linear, Scale
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.features.backbone import (
    Preprocess,
    check_timm_name,
    in_whole_patches,
    own_interpolation,
    timm_network,
)
from tceem_avalanche.features.base import Features, as_features
from tceem_avalanche.features.pretrained import backbone_among, in_unit_range
from tceem_avalanche.options import Count, Index, NonNegative, Positive, signature_of
from tceem_avalanche.state import Component

#: A table has at most so many columns; wider rows are rather embeddings. On a table, a narrow
#: network is as accurate as a wide one in a quarter of the time.
_NARROW, _TABLE_HIDDEN = 256, 128


class Architecture(Component):
    """Makes one expert per call, as ``architecture(num_classes)``. Only `network` is required."""

    #: Frozen features that the network reads instead of the inputs.
    features: Features | None = None
    #: Training settings that suit it, for the command line: optimizer, lr, momentum, batch, epochs.
    training: ClassVar[dict[str, Any]] = {}
    #: The shape of one input of the network, known after `prepare`.
    shape: tuple[int, ...]

    def network(self, outputs: int, pretrained: bool) -> nn.Module:
        """A fresh network. `pretrained` is False when saved weights will replace its own."""
        raise NotImplementedError

    def chosen_for(self, samples: Samples) -> Architecture:
        """The architecture that this one stands for, on inputs like these."""
        return self

    def borrowing(self, known: Sequence[Features]) -> Self:
        """Before `prepare`: a copy whose features stand on a `known` backbone, if one will do."""
        twin = copy.copy(self)
        twin.features = self.features and self.features.borrowing(known)
        return twin

    def prepare(self, samples: Samples) -> Architecture:
        """Fit the architecture to the shape of these inputs."""
        self.shape = tuple(samples.first.shape)
        if self.features is not None:
            self.features = self.features.prepare(samples)
            self.shape = tuple(Samples(samples.first[None]).features_of(self.features).shape[1:])
        return self

    def __call__(self, outputs: int, pretrained: bool = True) -> nn.Module:
        network = self.network(outputs, pretrained)
        return network if self.features is None else Head(self.features, network)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.features = copy.copy(self.features)
        return twin


class MLP(Architecture):
    """A ReLU perceptron; the default is the 400-400 network of Hsu et al. (2018)."""

    def __init__(
        self, hidden: Count = 400, layers: Index = 2, features: str | Features | None = None
    ) -> None:
        self.hidden, self.layers = hidden, layers
        self.features = None if features is None else as_features(features)

    def network(self, outputs: int, pretrained: bool) -> nn.Module:
        widths = [torch.Size(self.shape).numel(), *[self.hidden] * self.layers, outputs]
        network = nn.Sequential(nn.Flatten(), InputLayer(widths[0], widths[1]))
        for inputs, units in pairwise(widths[1:]):
            network.extend([nn.ReLU(), Linear(inputs, units)])
        return network


class LinearHead(Architecture):
    """A linear head on a frozen backbone that all tasks and the selector share."""

    training: ClassVar[dict[str, Any]] = {"batch": 32}
    #: Set by the expert `auto`: a task also gets adapters, if they pay.
    tries_adapters = False

    def __init__(self, features: str | Features = "timm") -> None:
        self.features = as_features(features)

    def network(self, outputs: int, pretrained: bool) -> nn.Module:
        (width,) = self.shape
        # The features have unit length; this gives each coordinate about unit size.
        return nn.Sequential(Scale(width**0.5), Linear(width, outputs))


class TimmExpert(Architecture):
    """A timm model that is fine-tuned in full, as in ``timm/resnet18.a1_in1k``."""

    training: ClassVar[dict[str, Any]] = {"lr": 1e-4, "batch": 32, "epochs": 5}

    def __init__(
        self, model: str = "resnet18.a1_in1k", size: Count = 224, pretrained: bool = True
    ) -> None:
        check_timm_name(model)
        self.model, self.size, self.pretrained = model, in_whole_patches(model, size), pretrained
        self.interpolation = own_interpolation(model)
        self.needs = ("pretrained weights",) if pretrained else ()

    def prepare(self, samples: Samples) -> Architecture:
        self.normalise = in_unit_range(samples)
        return super().prepare(samples)

    def network(self, outputs: int, pretrained: bool) -> nn.Module:
        pretrained = pretrained and self.pretrained
        settings = self.model, self.size, outputs, pretrained, self.normalise, self.interpolation
        return timm_network(*settings)


class DNetPAD(Architecture):
    """D-NetPAD, the paper's iris expert: DenseNet-121 on the grey iris crop, in [0, 1]."""

    training: ClassVar[dict[str, Any]] = {
        "optimizer": "sgd",
        "lr": 0.005,
        "momentum": 0.9,
        "batch": 20,
        "epochs": 50,
    }

    def __init__(self, size: Count = 224, pretrained: bool = True) -> None:
        self.size, self.pretrained = size, pretrained
        self.needs = ("pretrained weights",) if pretrained else ()

    def network(self, outputs: int, pretrained: bool) -> nn.Module:
        # timm's DenseNet has torchvision's weights and names, so D-NetPAD's checkpoints fit.
        pretrained = pretrained and self.pretrained
        model = timm_network("densenet121.tv_in1k", self.size, outputs, pretrained)[1]
        return nn.Sequential(Preprocess(self.size, 0.485, 0.229, grey=True), model)


class Trees(Architecture):
    """Gradient-boosted trees, for tables. They take empty cells and categories as they are.

    Parameters
    ----------
    rounds : the most trees for each class. Fewer are kept if held-out rows gain nothing from more.
    leaves, depth : the most that one tree has.
    lr : the share of each tree's correction that is applied.
    penalty : of the squared values of the leaves.
    """

    #: Set by the expert `auto`: a perceptron takes their place under options that need a network.
    is_optional = False

    def __init__(
        self,
        rounds: Count = 100,
        leaves: Annotated[int, Field(ge=2)] = 31,
        depth: Count = 10,
        lr: Positive = 0.15,
        penalty: NonNegative = 1.0,
    ) -> None:
        self.rounds, self.leaves, self.depth = rounds, leaves, depth
        self.lr, self.penalty = lr, penalty

    @property
    def settings(self) -> dict[str, Any]:
        """Under scikit-learn's names."""
        sizes = {"max_iter": self.rounds, "max_leaf_nodes": self.leaves, "max_depth": self.depth}
        return sizes | {"learning_rate": self.lr, "l2_regularization": self.penalty}

    def prepare(self, samples: Samples) -> Architecture:
        if len(samples.shape) != 1:
            raise TceemError(
                f"The expert trees takes rows of a table, and these inputs have the shape "
                f"{samples.shape}. Use another expert, such as mlp."
            )
        return super().prepare(samples)

    def network(self, outputs: int, pretrained: bool) -> nn.Module:
        return Forest(outputs)

    def perceptron(self) -> MLP:
        """What stands in for them where there must be a network."""
        return MLP(_TABLE_HIDDEN)


class OwnExpert(Architecture):
    """The caller's ``(num_classes) -> nn.Module``, where a benchmark needs an architecture."""

    def __init__(self, factory: Callable[[int], nn.Module]) -> None:
        self.factory, self.needs = as_expert_factory(factory), getattr(factory, "needs", ())

    def network(self, outputs: int, pretrained: bool) -> nn.Module:
        return self.factory(outputs)


class AutoExpert(Architecture):
    """A head on `features`, or on the ensemble's backbone. Else it follows the input: a head on
    frozen DINOv2-small for photos, trees for a table of up to 256 columns, and the MLP for the
    rest. A head gets adapters where they pay.
    """

    def __init__(self, features: str | Features | None = None) -> None:
        self.features = None if features is None else as_features(features)

    def borrowing(self, known: Sequence[Features]) -> Self:
        twin = super().borrowing(known)
        twin.features = twin.features or backbone_among(known)
        return twin

    def chosen_for(self, samples: Samples) -> Architecture:
        if self.features is None and input_kind(samples.first.shape) != "photo":
            if samples.table and len(samples.table["columns"]) <= _NARROW:
                trees = Trees()
                trees.is_optional = True
                return trees
            is_narrow = len(samples.shape) <= 1 and samples.first.numel() <= _NARROW
            return MLP(_TABLE_HIDDEN) if is_narrow else MLP()
        head = LinearHead(self.features or "timm")
        head.tries_adapters = True
        return head


class NoExpert(Architecture):
    """No weights and no opinion, for the selector's direct readout."""

    def network(self, outputs: int, pretrained: bool) -> nn.Module:
        return _Undecided(outputs)


class _Undecided(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.zeros(inputs.shape[0], self.outputs, device=inputs.device)


def as_expert_factory(spec: Any) -> Callable[[int], nn.Module]:
    """A maker of experts from a registered name, an `Architecture` or the caller's function."""
    factory = registry.create("experts", spec) if isinstance(spec, str) else spec
    cure = (
        "expert must make a new model for each experience. In place of Avalanche's model "
        "argument, write expert=lambda num_classes: MyModel(num_classes)."
    )
    if isinstance(factory, nn.Module) or not callable(factory):
        raise TceemError(cure)
    try:
        signature_of(factory).bind(2)
    except TypeError as error:
        raise TceemError(f"{cure} This one does not take just that number ({error}).") from None
    return factory.copy() if isinstance(factory, Architecture) else factory
