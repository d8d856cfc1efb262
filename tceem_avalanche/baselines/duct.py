"""DUCT (Zhou et al., 2025): fine-tuned backbones merged into one, and their heads transported."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from tceem_avalanche.baselines.closed_form import NEVER
from tceem_avalanche.baselines.stepwise import Stepwise, StepwiseModel, among
from tceem_avalanche.baselines.transformers import BATCH, CosineHead
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import fast_products
from tceem_avalanche.experts.optimizers import optimizer_for
from tceem_avalanche.experts.training import Training
from tceem_avalanche.streams.reading import read_samples

_SINKHORN_STEPS, _SINKHORN_TOLERANCE = 1000, 1e-6


class DUCT(StepwiseModel):
    """Dual consolidation. One head has a row for each class of each experience.

    Parameters
    ----------
    network : a `timm_network` that returns pooled features.
    classes : how many the stream has.
    merge : the largest share of each experience's change of the weights that the backbone takes.
    transport : the share of an earlier head that the transported newest head replaces.
    entropy : the regularisation of the transport plan.
    """

    pretrained: Tensor
    head: CosineHead

    def __init__(
        self, network: nn.Module, classes: int, merge: float, transport: float, entropy: float
    ) -> None:
        super().__init__()
        self.network, self.class_count = network.eval(), classes
        self.merge, self.transport, self.entropy = merge, transport, entropy
        self.register_buffer("pretrained", self._weights())
        #: For each experience: its classes, and their means under the pretrained weights.
        self.classes: list[list[int]] = []
        self.means: list[Tensor] = []

    def train(self, mode: bool = True) -> DUCT:
        super().train(mode).network.eval()  # running statistics could not be merged
        return self

    @torch.no_grad()
    def begin(self, samples: Samples) -> nn.Module:
        self.to(samples.device).eval()
        self._merged: Tensor | None = self._weights()
        self._set_weights(self.pretrained)
        classes = samples.classes.tolist()
        self.means.append(self._class_means(samples))
        head = CosineHead(self.means[-1].shape[1], sum(map(len, self.means))).to(samples.device)
        if self.classes:
            head.weight[: -len(classes)] = self.head.weight
        self.classes.append(classes)
        self.head = head
        self.network.requires_grad_(True)
        return head

    @torch.no_grad()
    def merge_backbone(self, samples: Samples) -> None:
        """Add a share of the fine-tuning's change to the earlier ones', and freeze the result.

        The share falls with the cosine between the class means before and after that change.
        """
        assert self._merged is not None
        share = self.merge * F.cosine_similarity(self.means[-1], self._class_means(samples)).mean()
        self._set_weights(self._merged + share * (self._weights() - self.pretrained))
        self._merged = None
        self.network.requires_grad_(False).zero_grad()

    @torch.no_grad()
    def end(self, samples: Samples) -> None:
        *earlier, newest = self.head.weight.split(list(map(len, self.classes)))
        for head, means in zip(earlier, self.means[:-1], strict=True):
            plan = transport_plan(torch.cdist(means, self.means[-1]), self.entropy)
            head.lerp_(plan @ newest, self.transport)

    def forward(self, images: Tensor) -> Tensor:
        parts = self.head(self._features(images)).split(list(map(len, self.classes)), 1)
        if self.training:
            return among(parts[-1], self.classes[-1], self.class_count)
        outputs = parts[0].new_full((len(images), self.class_count), NEVER)
        for classes, part in zip(self.classes, parts, strict=True):
            outputs[:, classes] = outputs[:, classes].maximum(part)
        return outputs

    def _class_means(self, samples: Samples) -> Tensor:
        features = samples.map(self._features, BATCH)
        return torch.stack([features[samples.labels == c].mean(0) for c in samples.classes])

    def _features(self, images: Tensor) -> Tensor:
        with fast_products(images.device):
            return self.network(images)

    def _weights(self) -> Tensor:
        return parameters_to_vector(self.network.parameters()).detach()

    def _set_weights(self, vector: Tensor) -> None:
        weights = list(self.network.parameters())
        for weight, part in zip(weights, vector.split([w.numel() for w in weights]), strict=True):
            weight.copy_(part.view_as(weight))


def transport_plan(cost: Tensor, entropy: float) -> Tensor:
    """Sinkhorn's plan between uniform weights on the rows and the columns of `cost`. It sums to 1.

    It is worked out in logarithms, since exp(-cost / entropy) is 0 at the usual settings.
    """
    plan, (rows, columns) = -cost.cpu().double() / entropy, cost.shape
    for _ in range(_SINKHORN_STEPS):
        plan = plan.log_softmax(0) - math.log(columns)
        excess = plan.logsumexp(1, keepdim=True) + math.log(rows)
        plan = plan - excess
        if excess.abs().max() < _SINKHORN_TOLERANCE:
            break
    return plan.exp().float().to(cost.device)


class DuctTraining(Stepwise):
    """Trains backbone and head, merges the backbone, and then trains the head alone.

    The backbone's rate is `backbone_rate` times the head's. The last phase has `head_epochs`; by
    default the authors' five, or more on a small experience, like every other training.
    """

    model: DUCT
    train_epochs: int

    def __init__(self, *, backbone_rate: float, head_epochs: int | None, **common: Any) -> None:
        super().__init__(**common)
        self.backbone_rate, self.head_epochs = backbone_rate, head_epochs

    def check_model_and_optimizer(self, **kwargs: Any) -> None:
        super().check_model_and_optimizer(**kwargs)
        rate = self.backbone_rate * self.optimizer.defaults["lr"]
        self.optimizer.add_param_group({"params": self.model.network.parameters(), "lr": rate})

    def _train_exp(self, experience: Any, eval_streams: Any = None, **kwargs: Any) -> None:
        super()._train_exp(experience, eval_streams, **kwargs)
        self.model.merge_backbone(read_samples(self.adapted_dataset, self.device))
        self.optimizer.param_groups.pop()
        self.optimizer = optimizer_for(self.model.head, self.optimizer)
        size, epochs = len(experience.dataset), self.train_epochs
        usual = Training(least_epochs=5, batch=self.train_mb_size).epochs_for(size)
        self.train_epochs = usual if self.head_epochs is None else self.head_epochs
        try:
            super()._train_exp(experience, eval_streams, **kwargs)
        finally:
            self.train_epochs = epochs
