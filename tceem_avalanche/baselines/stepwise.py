"""A strategy for models that choose, for each experience, which of their parts it trains."""

from typing import Any

import torch
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor, nn

from tceem_avalanche.baselines.closed_form import NEVER
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.optimizers import optimizer_for
from tceem_avalanche.streams.reading import read_samples


class StepwiseModel(nn.Module):
    #: What the last training batch adds to the loss.
    penalty: Tensor | float = 0.0
    #: The largest norm of a gradient, if there is one.
    clip: float | None = None

    def begin(self, samples: Samples) -> nn.Module:
        """Prepare for an experience, and return the part that it trains."""
        raise NotImplementedError

    def end(self, samples: Samples) -> None:
        """Finish the experience, once that part is trained."""


class Stepwise(SupervisedTemplate):
    """The optimizer starts afresh in each experience, on the part that the model names."""

    model: StepwiseModel
    optimizer: Any

    def check_model_and_optimizer(self, **kwargs: Any) -> None:
        learner = self.model.begin(read_samples(self.adapted_dataset, self.device))
        self.model.to(self.device).train()
        self.optimizer = optimizer_for(learner, self.optimizer)

    def _after_training_exp(self, **kwargs: Any) -> None:
        self.model.end(read_samples(self.adapted_dataset, self.device))
        super()._after_training_exp(**kwargs)

    def criterion(self) -> Tensor:
        penalty, self.model.penalty = self.model.penalty, 0.0
        return super().criterion() + penalty

    def optimizer_step(self) -> None:
        if self.model.clip:
            nn.utils.clip_grad_norm_(self.optimizer.param_groups[0]["params"], self.model.clip)
        super().optimizer_step()


def among(outputs: Tensor, classes: list[int], count: int) -> Tensor:
    """`outputs` for `classes`, as those of all `count` classes."""
    columns = torch.tensor(classes, device=outputs.device)
    return outputs.new_full((len(outputs), count), NEVER).index_copy(1, columns, outputs)
