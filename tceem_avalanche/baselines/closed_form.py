"""Classifiers that are worked out from statistics of frozen features, with no gradient steps."""

from typing import Any

import torch
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.data.samples import CHUNK
from tceem_avalanche.streams.reading import read_samples

#: The output for a class that a model has not met.
NEVER = -1e9


class ClosedForm(SupervisedTemplate):
    """Hands each experience whole to its model's `learn(features, labels)`."""

    def check_model_and_optimizer(self, **kwargs: Any) -> None:
        self.model.to(self.device)

    @torch.no_grad()
    def _train_exp(self, experience: Any, eval_streams: Any = None, **kwargs: Any) -> None:
        samples = read_samples(self.adapted_dataset, self.device)
        self.model.learn(samples.inputs, samples.labels)


def closed_form(model: nn.Module, common: dict[str, Any]) -> ClosedForm:
    """The strategy for `model`, which takes the place of the one among Avalanche's arguments."""
    return ClosedForm(**common | {"model": model, "optimizer": None})


class NearestMean(nn.Module):
    """The class whose mean over all experiences is nearest.

    There are `width` features and `classes` classes. With `normalise`, the features are brought to
    unit length first, and nearness is the cosine.
    """

    sums: Tensor
    counts: Tensor

    def __init__(self, width: int, classes: int, normalise: bool) -> None:
        super().__init__()
        self.normalise = normalise
        self.register_buffer("sums", torch.zeros(classes, width))
        self.register_buffer("counts", torch.zeros(classes))

    def learn(self, features: Tensor, labels: Tensor) -> None:
        self.sums.index_add_(0, labels, self._normalised(features))
        self.counts += labels.bincount(minlength=len(self.counts))

    def forward(self, features: Tensor) -> Tensor:
        means = self.sums / self.counts.clamp(min=1)[:, None]
        distances = self._distances(self._normalised(features), means)
        return (-distances).where(self.counts > 0, NEVER)

    def _normalised(self, features: Tensor) -> Tensor:
        return F.normalize(features) if self.normalise else features

    def _distances(self, features: Tensor, means: Tensor) -> Tensor:
        return torch.cdist(features, self._normalised(means)).square()


class FeCAM(NearestMean):
    """Goswami et al. (2023): the Mahalanobis distance under each class's shrunk correlations."""

    def __init__(self, width: int, classes: int, normalise: bool, shrinkage: float) -> None:
        super().__init__(width, classes, normalise)
        self.shrinkage = shrinkage
        #: By class: its covariance's Cholesky factor, which serves both learning and answering.
        self.factors: dict[int, Tensor] = {}

    def learn(self, features: Tensor, labels: Tensor) -> None:
        super().learn(features, labels)
        for label in labels.unique().tolist():
            own = self._normalised(features[labels == label])
            if (own == own[0]).all():  # no spread to measure
                continue
            covariance = own.T.cov().view(own.shape[1], -1)
            covariance.diagonal().add_(self.shrinkage * covariance.diagonal().mean())
            if (old := self.factors.get(label)) is not None:
                # As the authors do on CORe50, the newest domain weighs as much as all before it.
                covariance = (old @ old.T + covariance) / 2
            self.factors[label] = torch.linalg.cholesky(covariance)

    def _distances(self, features: Tensor, means: Tensor) -> Tensor:
        distances = torch.cdist(features, means).square()
        for label, factor in self.factors.items():
            # A row's length is that feature's deviation, which turns covariance into correlation.
            offsets = (features - means[label]) * factor.norm(dim=1)
            whitened = torch.linalg.solve_triangular(factor, offsets.T, upper=False)
            distances[:, label] = whitened.square().sum(0)
        return distances


class RandomRidge(nn.Module):
    """RanPAC's second phase (McDonnell et al., 2023): ridge regression on random ReLU features."""

    projection: Tensor
    gram: Tensor
    targets: Tensor
    weights: Tensor

    def __init__(self, inputs: int, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("projection", torch.randn(inputs, width))
        self.register_buffer("gram", torch.zeros(width, width))
        self.register_buffer("targets", torch.zeros(width, classes))
        self.register_buffer("weights", torch.zeros(width, classes))
        self.penalty, self.seen = 0.0, [False] * classes

    def forward(self, features: Tensor) -> Tensor:
        outputs = self._lifted(features) @ self.weights
        return outputs.where(torch.tensor(self.seen, device=outputs.device), NEVER)

    def learn(self, features: Tensor, labels: Tensor) -> None:
        for label in labels.unique().tolist():
            self.seen[label] = True
        order = torch.randperm(len(labels))
        features, wanted = features[order], F.one_hot(labels[order], len(self.seen)).float()
        self._add(self.gram, self.targets, features, wanted)
        self.penalty = self._best_penalty(features, wanted)
        system = _precise(self.gram)
        system.diagonal().add_(self.penalty)
        factor = torch.linalg.cholesky(system)
        self.weights.copy_(torch.cholesky_solve(_precise(self.targets), factor).float())

    def _lifted(self, features: Tensor) -> Tensor:
        return (features @ self.projection).relu_()

    def _add(self, gram: Tensor, targets: Tensor, features: Tensor, wanted: Tensor) -> None:
        for rows, own in zip(features.split(CHUNK), wanted.split(CHUNK), strict=True):
            lifted = self._lifted(rows)
            gram.addmm_(lifted.T, lifted)
            targets.addmm_(lifted.T, own)

    def _best_penalty(self, features: Tensor, wanted: Tensor) -> float:
        """The power of ten with the least squared error on the experience's last fifth."""
        # Smaller penalties would drown in the rounding of the Gram matrix.
        least = 1e-6 * len(self.gram) ** 0.5 * float(self.gram.diagonal().mean())
        penalties = [10.0**power for power in range(-8, 9) if 10.0**power >= least] or [least]
        cut = max(1, int(0.8 * len(features)))
        held = self._lifted(features[cut:])
        if cut < len(self.gram):  # the same solution from the smaller, dual system
            lifted = self._lifted(features[:cut])
            gram, targets, held = lifted @ lifted.T, wanted[:cut], held @ lifted.T
        else:
            gram, targets = torch.zeros_like(self.gram), torch.zeros_like(self.targets)
            self._add(gram, targets, features[:cut], wanted[:cut])
        values, basis = torch.linalg.eigh(_precise(gram))
        left, right = _precise(held) @ basis, basis.T @ _precise(targets)

        def error(penalty: float) -> float:
            found = left / (values.clamp(min=0) + penalty) @ right
            return float((found - _precise(wanted[cut:])).square().sum())

        return min(penalties, key=error)


def _precise(values: Tensor) -> Tensor:
    """In double precision, which of the accelerators only CUDA is sure to have."""
    return (values if values.is_cuda else values.cpu()).double()
