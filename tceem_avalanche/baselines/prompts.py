"""Methods that learn prompts for a frozen vision transformer."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.baselines.stepwise import StepwiseModel, among
from tceem_avalanche.baselines.transformers import BATCH, FrozenTransformer
from tceem_avalanche.data.samples import Samples


class _Domain(nn.Module):
    centres: Tensor

    def __init__(self, centres: Tensor, classes: list[int], length: int) -> None:
        super().__init__()
        width, self.classes = centres.shape[1], classes
        self.register_buffer("centres", centres)
        self.prompt = nn.Parameter(torch.empty(length, width).uniform_(-1, 1) / width**0.5)
        self.head = nn.Linear(width, len(classes))


class SPrompts(StepwiseModel):
    """S-iPrompts (Wang et al., 2022): a prompt and a head per domain, found by k-means centres."""

    def __init__(self, network: nn.Module, classes: int, length: int, clusters: int) -> None:
        super().__init__()
        self.backbone = FrozenTransformer(network)
        self.domains: Any = nn.ModuleList()
        self.classes, self.length, self.clusters = classes, length, clusters

    def begin(self, samples: Samples) -> nn.Module:
        from sklearn.cluster import KMeans

        queries = samples.map(self.backbone.query, BATCH).cpu().numpy()
        with warnings.catch_warnings(action="ignore"):  # of fewer distinct images than centres
            found = KMeans(min(self.clusters, len(queries)), n_init=10, random_state=0).fit(queries)
        self.domains.requires_grad_(False)
        centres = torch.tensor(found.cluster_centers_)
        self.domains.append(_Domain(centres, samples.classes.tolist(), self.length))
        return self.domains[-1]

    def forward(self, images: Tensor) -> Tensor:
        if self.training or len(self.domains) == 1:
            return self._answer(self.domains[-1], images)
        queries = self.backbone.query(images)
        distances = [torch.cdist(queries, domain.centres, p=1).amin(1) for domain in self.domains]
        chosen = torch.stack(distances).argmin(0)
        outputs = queries.new_empty(len(images), self.classes)
        for number in chosen.unique().tolist():
            outputs[chosen == number] = self._answer(self.domains[number], images[chosen == number])
        return outputs

    def _answer(self, domain: _Domain, images: Tensor) -> Tensor:
        features, _ = self.backbone.prompted(images, domain.prompt.expand(len(images), -1, -1))
        return among(domain.head(features), domain.classes, self.classes)


class L2P(StepwiseModel):
    """Learning to prompt (Wang et al., 2022): each image takes the prompts whose keys fit best."""

    clip = 1.0

    def __init__(
        self, network: nn.Module, classes: int, pool: int, length: int, top: int, pull: float
    ) -> None:
        super().__init__()
        self.backbone = FrozenTransformer(network)
        self.top, self.pull = min(top, pool), pull
        self.prompts = nn.Parameter(0.01 * torch.rand(pool, length, self.backbone.width))
        self.keys = nn.Parameter(0.01 * torch.rand(pool, self.backbone.width))
        self.head = nn.Linear(self.backbone.width, classes)
        self.current: list[int] = []
        self.seen: list[int] = []

    def begin(self, samples: Samples) -> nn.Module:
        self.current = samples.classes.tolist()
        self.seen = sorted({*self.seen, *self.current})
        return nn.ParameterList([self.prompts, self.keys, *self.head.parameters()])

    def forward(self, images: Tensor) -> Tensor:
        fits, chosen = (self.backbone.query(images) @ F.normalize(self.keys).T).topk(self.top)
        if self.training:
            self.penalty = self.pull * (1 - fits).sum(1).mean()
        _, features = self.backbone.prompted(images, self.prompts[chosen].flatten(1, 2))
        allowed = self.current if self.training else self.seen
        return among(self.head(features)[:, allowed], allowed, self.head.out_features)
