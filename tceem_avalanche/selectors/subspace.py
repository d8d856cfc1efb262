from collections.abc import Callable, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from tceem_avalanche.devices import product
from tceem_avalanche.options import Count, NonNegative, Positive
from tceem_avalanche.selectors import mixture
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.components import principal_components
from tceem_avalanche.selectors.outline import Outline, Outlines
from tceem_avalanche.selectors.view import View

#: On validation data, smaller classes gained nothing from clusters.
CLUSTERED_FROM = 1000


class Subspace(InDomainModel):
    """A probabilistic PCA per class; the default. It keeps no samples.

    The score is -log(|r|² + Σ pᵢ² σ² / (λᵢ + σ²)) + b, for the coordinates p along the components,
    their variances λ, the residual r and the variance σ² of a direction outside the subspace.

    A subspace from few samples fits new ones worse, so large tasks would draw the inputs of small
    ones. The offset b = balance × Σ λᵢ / (λᵢ + σ²) / n, the fit's degrees of freedom per sample,
    makes up for that.

    Parameters
    ----------
    rank : components per class, at most half the features and half the class's samples.
    prior : raises σ² as if this many samples had shown pure noise. It steadies small tasks.
    clusters : in a class of 1,000 samples or more, the leading components follow a `Mixture` of
        up to this many Gaussians.
    shortlist : keep an `Outline`, so that among many tasks only the likely ones are scored.
    """

    rough_margin, conceals = 0.2, True

    def __init__(
        self,
        rank: Count = 96,
        prior: Positive = 100.0,
        balance: NonNegative = 3.0,
        clusters: Annotated[int, Field(ge=1, le=50)] = 8,
        shortlist: bool = True,
    ) -> None:
        self.rank, self.prior, self.balance = rank, prior, balance
        self.clusters, self.shortlist = clusters, shortlist

    def fit(self, samples: View) -> None:
        features, labels = samples.features, samples.labels
        classes, counts = labels.unique(return_counts=True)
        groups = (features[labels == label] for label in classes)
        # With fewer components than samples, the subspace does not contain the samples.
        fits = [principal_components(rows, min(self.rank, min(rows.shape) // 2)) for rows in groups]
        spread = sum(fit.total for fit in fits) / len(fits)
        self.floor = 1e-6 * spread + 1e-30
        unseen = spread * self.prior * len(fits) / len(features) + self.floor
        self.means, self.bases, freedom = [fit.mean for fit in fits], [], []
        self.mixtures: list[mixture.Mixture | None] = []
        for label, fit in zip(classes, fits, strict=True):
            residual = max(fit.total - float(fit.variances.sum()), 0.0)
            noise = (residual + unseen) / (features.shape[1] - len(fit.variances))
            trust = fit.variances / (fit.variances + noise)
            self.bases.append(fit.basis * trust.sqrt())
            freedom.append(trust.sum())
            leading = fit.variances[trust > 0.5][: mixture.COMPONENTS]
            rows = features[labels == label]
            self.mixtures.append(self._mixture(rows, fit.mean, self.bases[-1], leading, noise))
        self.offsets = self.balance * torch.stack(freedom) / counts
        self.outline = Outline(features, labels, self.balance) if self.shortlist else None

    def class_scores(self, samples: View) -> Tensor:
        features, columns = samples.features, []
        # A new matrix for each of many classes would leave the heap in pieces, gigabytes of them.
        scratch = torch.empty_like(features)
        for mean, basis, clusters in zip(self.means, self.bases, self.mixtures, strict=True):
            along, distances = _project(scratch.copy_(features), mean, basis)
            columns.append(distances if clusters is None else clusters(along, distances))
        return self.offsets - torch.stack(columns, 1).clamp_min(self.floor).log()

    def distance(self, scores: Tensor) -> Tensor:
        return (-scores / 2).exp()

    def rough_score(self, samples: View) -> Tensor:
        return self.rough_scorer([self])(samples)[:, 0]

    @property
    def has_rough_score(self) -> bool:
        return self.shortlist and super().has_rough_score

    @classmethod
    def rough_scorer(cls, models: Sequence[Any]) -> Callable[[View], Tensor]:
        if cls.rough_score is not Subspace.rough_score:
            return super().rough_scorer(models)
        return Outlines([model.outline for model in models])

    def _mixture(
        self, rows: Tensor, mean: Tensor, basis: Tensor, variances: Tensor, noise: float
    ) -> mixture.Mixture | None:
        if self.clusters == 1 or len(rows) < CLUSTERED_FROM or not len(variances):
            return None
        along, distances = _project(rows, mean, basis)
        leading, distances = along[:, : len(variances)], distances.clamp_min(self.floor)
        return mixture.Mixture(leading, distances, variances, noise, len(mean), self.clusters)


def _project(rows: Tensor, mean: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """The coordinates along `basis`, and the squared length that they leave. It uses up `rows`."""
    centred = rows.sub_(mean)
    along = product(centred, basis)
    # Not norm(): onnxruntime sums that too roughly for a difference of near equals.
    return along, centred.square_().sum(1) - along.square().sum(1)
