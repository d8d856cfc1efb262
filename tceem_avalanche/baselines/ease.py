"""EASE (Zhou et al., 2024): adapters for each experience, and class means in each one's space."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.baselines.closed_form import NEVER
from tceem_avalanche.baselines.stepwise import StepwiseModel, among
from tceem_avalanche.baselines.transformers import (
    BATCH,
    CosineHead,
    FrozenTransformer,
    adapters_for,
)
from tceem_avalanche.data.samples import Samples


class EASE(StepwiseModel):
    """Expandable subspace ensemble. A *space* is the backbone's output under one set of adapters.

    Parameters
    ----------
    network : a `timm_network` that holds a plain vision transformer.
    classes : how many the stream has.
    width : of each adapter's bottleneck.
    others : the weight that all other spaces together have, beside 1 for a class's own.
    """

    def __init__(self, network: nn.Module, classes: int, width: int, others: float) -> None:
        super().__init__()
        self.backbone = FrozenTransformer(network)
        self.adapters = nn.ModuleList()
        self.class_count, self.width, self.others = classes, width, others
        self.head: CosineHead | None = None
        #: For each experience: its classes, and their measured means in its own and in the earlier
        #: spaces, (spaces, classes, features).
        self.classes: list[list[int]] = []
        self.means: list[Tensor] = []

    def begin(self, samples: Samples) -> nn.Module:
        self.adapters.requires_grad_(False).append(adapters_for(self.backbone.vit, self.width))
        self.classes.append(samples.classes.tolist())
        self.head = CosineHead(self.backbone.width, len(self.classes[-1]))
        return nn.ModuleList([self.adapters[-1], self.head])

    @torch.no_grad()
    def end(self, samples: Samples) -> None:
        self.eval()
        features = samples.map(self._in_each_space, BATCH)
        means = [features[samples.labels == label].mean(0) for label in self.classes[-1]]
        self.means.append(torch.stack(means, 1))
        self.head = None

    def forward(self, images: Tensor) -> Tensor:
        if self.head is not None:
            cosines = self.head(self.backbone.adapted(images, self.adapters[-1]))
            return among(cosines, self.classes[-1], self.class_count)
        features, count = (
            F.normalize(self._in_each_space(images), dim=2).transpose(0, 1),
            len(self.means),
        )
        outputs = features.new_full((len(images), self.class_count), NEVER)
        for task, classes in enumerate(self.classes):
            weights = features.new_full((count, 1, 1), self.others / max(1, count - 1))
            weights[task] = 1
            cosines = features @ F.normalize(self._completed(task), dim=2).mT
            outputs[:, classes] = outputs[:, classes].maximum((weights * cosines).sum(0))
        return outputs

    def _in_each_space(self, images: Tensor) -> Tensor:
        return torch.stack([self.backbone.adapted(images, own) for own in self.adapters], 1)

    def _completed(self, task: int) -> Tensor:
        """The task's class means in all spaces, although its images were gone before later ones.

        In a later space, a class is taken as a mix of the classes that were measured there. They
        weigh by the softmax of their cosines to it in its own space.
        """
        own, guessed = F.normalize(self.means[task][task]), []
        for space in range(task + 1, len(self.means)):
            here, there = (torch.cat([m[s] for m in self.means[space:]]) for s in (task, space))
            guessed.append((own @ F.normalize(here).T).softmax(1) @ there)
        return torch.stack([*self.means[task], *guessed])
