import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.options import Count, NonNegative, Positive
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.components import principal_components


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
    """

    def __init__(
        self, rank: Count = 128, prior: Positive = 100.0, balance: NonNegative = 3.0
    ) -> None:
        self.rank, self.prior, self.balance = rank, prior, balance

    def fit(self, samples: Samples) -> None:
        features, labels = samples.features, samples.labels
        classes, counts = labels.unique(return_counts=True)
        fits = []
        for label in classes:
            rows = features[labels == label]
            # With fewer components than samples, the subspace does not contain the samples.
            fits.append(principal_components(rows, min(self.rank, min(rows.shape) // 2)))
        spread = sum(fit.total for fit in fits) / len(fits)
        self.floor = 1e-6 * spread + 1e-30
        unseen = spread * self.prior * len(fits) / len(features) + self.floor
        self.means, self.bases, freedom = [fit.mean for fit in fits], [], []
        for fit in fits:
            residual = max(fit.total - float(fit.variances.sum()), 0.0)
            noise = (residual + unseen) / (features.shape[1] - len(fit.variances))
            trust = fit.variances / (fit.variances + noise)
            self.bases.append(fit.basis * trust.sqrt())
            freedom.append(trust.sum())
        self.offsets = self.balance * torch.stack(freedom) / counts

    def class_scores(self, samples: Samples) -> Tensor:
        features, distances = samples.features, []
        for mean, basis in zip(self.means, self.bases, strict=True):
            centred = features - mean
            # Not norm(): onnxruntime sums that too roughly for a difference of near equals.
            distances.append(centred.square().sum(1) - (centred @ basis).square().sum(1))
        return self.offsets - torch.stack(distances, 1).clamp_min(self.floor).log()

    def distance(self, scores: Tensor) -> Tensor:
        return (-scores / 2).exp()
