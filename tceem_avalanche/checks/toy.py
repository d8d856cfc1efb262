"""Small, easy tasks on which any selector should work."""

from typing import Any

import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.recipe import empty_set
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.learning.fitting import Expert, with_task
from tceem_avalanche.selectors.tokens import block_tokens
from tceem_avalanche.selectors.view import View

TASKS = 3
_DIMENSIONS = 48


class _Expert(nn.Module):
    """Sure of itself near its own two classes only, with a "not mine" output."""

    def __init__(self, centres: Tensor) -> None:
        super().__init__()
        self.centres = centres

    def forward(self, inputs: Tensor) -> Tensor:
        logits = 8 - (inputs[:, None] - self.centres).norm(dim=2)
        return nn.functional.pad(logits, (0, 1))


class ToyFeatures(Pixels):
    """The inputs themselves, which also stand in for a transformer's tokens."""


@block_tokens.register
def _(extractor: ToyFeatures, samples: Samples, block: int) -> Tensor:
    return samples.features_of(extractor)[:, None].repeat(1, 5, 1)


class Toy:
    """Three tasks of two well separated classes, each with `sizes` samples of the two."""

    def __init__(self, spec: Any, sizes: tuple[int, int] = (80, 80)) -> None:
        generator = torch.Generator().manual_seed(0)
        centres = 1.5 * torch.randn(TASKS, 2, _DIMENSIONS, generator=generator)

        def draw(task: int, labels: Tensor) -> Tensor:
            noise = torch.randn(len(labels), _DIMENSIONS, generator=generator)
            return centres[task, labels] + 0.3 * noise

        self.labels = torch.repeat_interleave(torch.tensor(sizes))
        self.experts = [_Expert(own[self.labels.unique()]) for own in centres]
        self.training = [draw(task, self.labels) for task in range(TASKS)]
        self.tasks = torch.arange(TASKS).repeat_interleave(20)
        self.classes = torch.arange(len(self.tasks)) % 2
        self.inputs = torch.cat([draw(*pair) for pair in enumerate(self.classes.chunk(TASKS))])
        self.records = empty_set(spec, ToyFeatures(), "hard", None)
        self.fitted_on: list[Samples] = []

    def fit(self) -> Toy:
        for task, (inputs, expert) in enumerate(zip(self.training, self.experts, strict=True)):
            self.fitted_on.append(samples := Samples(inputs, self.labels))
            trained = Expert(expert, samples.classes)
            self.records = with_task(self.records, str(task), samples, trained, seed=0)
        return self

    @torch.no_grad()
    def scores(self, samples: Samples | None = None) -> Tensor:
        """The tasks' scores, then any class scores."""
        tasks = self.records.tasks
        samples = Samples(self.inputs) if samples is None else samples
        view = View(samples, None, [task.expert for task in tasks])
        scores, by_class = self.records.routing.read(tasks, range(len(tasks)), view)
        return torch.cat([scores, *(by_class or ())], 1)
