"""Several tasks' in-domain models, standing in for one."""

import torch
from torch import Tensor

from tceem_avalanche.features.base import Features
from tceem_avalanche.selectors.base import InDomainModel, task_score
from tceem_avalanche.selectors.view import View


class Merged(InDomainModel):
    """The best of the models' scores, or with `average` their mean, as in the paper.

    `columns` gives, for each model, where its classes stand among the `width` merged ones.
    """

    def __init__(
        self,
        models: list[InDomainModel],
        extractors: list[Features | None],
        columns: list[Tensor],
        width: int,
        average: bool,
    ) -> None:
        self.models, self.extractors, self.average = models, extractors, average
        self.columns, self.width = columns, width

    def score(self, samples: View) -> Tensor:
        scores = torch.stack([task_score(model, view) for model, view in self._views(samples)])
        return scores.mean(0) if self.average else scores.amax(0)

    def class_scores(self, samples: View) -> Tensor | None:
        parts = [view.scores_of(model.class_scores) for model, view in self._views(samples)]
        if parts[0] is None:
            return None
        lowest = torch.cat(parts, 1).amin(1, keepdim=True).expand(-1, self.width)
        placed = [
            lowest.scatter_reduce(1, columns.expand(part.shape[0], -1), part, "amax")
            for part, columns in zip(parts, self.columns, strict=True)
        ]
        return torch.stack(placed).amax(0)

    def _views(self, samples: View) -> list[tuple[InDomainModel, View]]:
        views = [samples.using(extractor, samples.experts) for extractor in self.extractors]
        return list(zip(self.models, views, strict=True))
