"""A baseline's model, inputs and strategy."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from tceem_avalanche import options as text_options
from tceem_avalanche.baselines import Baseline
from tceem_avalanche.baselines.transformers import BATCH, is_transformer
from tceem_avalanche.bench.backbones import named
from tceem_avalanche.bench.inputs import Inputs
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import MLP, Architecture, LinearHead, Trees
from tceem_avalanche.experts.modules import suited_to
from tceem_avalanche.experts.training import Training
from tceem_avalanche.features.backbone import timm_network
from tceem_avalanche.features.base import Features, ModuleFeatures
from tceem_avalanche.features.pretrained import Timm, in_unit_range, scale_for
from tceem_avalanche.streams.loading import BatchedLoading
from tceem_avalanche.streams.stream import Stream
from tceem_avalanche.streams.varied import is_varied


@dataclass
class Built:
    strategy: Any
    stream: Stream
    training: Training
    #: Parts that the strategy relies on without holding them.
    outside: list[Any]
    #: None if the method brings its own classifier.
    expert: Architecture | None
    #: False if it takes no gradient steps, so that `training` means nothing to it.
    is_trained: bool = True


@dataclass
class BaselineBuilder:
    baseline: Baseline
    options: dict[str, Any]
    training: Training
    inputs: Inputs

    def build(self, expert: Architecture, features: Features | None, **common: Any) -> Built:
        baseline, inputs = self.baseline, self.inputs
        if baseline.reads != "inputs":
            inputs.standardise_table()
        used: Architecture | None = None
        is_trained = True
        if baseline.reads == "model":
            used, model = self._model(expert, features)
        elif baseline.reads == "inputs":
            model, is_trained = nn.Linear(1, 1), False  # stands in; it has no network
            if features is not None:
                self._extract(features, rescale=False)
        else:
            self.training = self.training.over(baseline.defaults)
            is_named = features is not None
            features = features or expert.chosen_for(inputs.first).features
            if baseline.reads == "backbone":
                model = self._transformer(features)
            else:
                model = nn.Linear(1, 1)  # stands in; these methods have no network
                is_trained = self._extract(features, rescale=is_named)
        model = (
            suited_to(model.to(inputs.device), inputs.first) if used else model.to(inputs.device)
        )
        if "stream" in text_options.parameters(baseline.build):
            common["stream"] = inputs.stream
        strategy = baseline.build(
            model=model,
            optimizer=self.training.make_optimizer(model.parameters()),
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=self.training.batch,
            train_epochs=self.training.epochs_for(len(inputs.first)),
            eval_mb_size=256,
            **common,
            **self.options,
        )
        strategy.plugins.append(BatchedLoading())
        return Built(strategy, inputs.stream, self.training, [*inputs.used, used], used, is_trained)

    def _model(
        self, expert: Architecture, features: Features | None
    ) -> tuple[Architecture, nn.Module]:
        inputs, classes = self.inputs, len(self.inputs.stream.classes)
        if features is not None:
            self._extract(features, rescale=True)
        expert = expert.chosen_for(inputs.first)
        if named(expert) == "adapter":  # only our strategy trains those
            expert = LinearHead(expert.features or "timm")
        if isinstance(expert, Trees):  # a baseline trains a network
            expert = expert.perceptron()
        if isinstance(expert, MLP) and expert.features is None:
            inputs.remove_background()
        expert = expert.prepare(inputs.first)
        self.training = self.training.over(expert.training)
        if expert.features is None or is_varied(inputs.stream):
            return expert, expert(classes)
        inputs.extract(expert.features)
        return expert, expert.network(classes, pretrained=True)

    def _extract(self, features: Features | None, rescale: bool) -> bool:
        """Whether the backbone was adapted first."""
        inputs, adapt = self.inputs, self.baseline.adapt
        network = self._timm(features) if adapt and self.options.get("adapt", True) else None
        is_adapted = network is not None and is_transformer(network)
        if adapt and network is not None and is_adapted:
            inputs.used.append(features)
            middle = isinstance(features, Timm) and features.middle
            adapted = adapt(network, inputs.stream, self.training, inputs.device, middle)
            features, rescale = ModuleFeatures(adapted), False
            features.batch_size = BATCH
        features = features or ModuleFeatures(nn.Flatten())
        inputs.extract(features.prepare(inputs.first).for_task(inputs.first))
        if rescale:
            inputs.rescale()
        return is_adapted

    def _transformer(self, features: Features | None) -> nn.Module:
        if (network := self._timm(features)) is None:
            raise TceemError(
                "This method needs a pretrained backbone, and the experiment has none. "
                "Give all methods one, as in --backbone timm/vit_small_patch14_dinov2.lvd142m."
            )
        self.inputs.used.append(features)
        return network

    def _timm(self, features: Features | None) -> nn.Module | None:
        """A network of its own for the timm model that `features` names."""
        if not isinstance(features, Timm):
            return None
        first = self.inputs.first
        normalise = features.normalise and in_unit_range(first)
        settings = features.model, features.size, 0, features.pretrained, normalise
        network = timm_network(*settings, interpolation=features.interpolation)
        scale_for(first, network)
        return network
