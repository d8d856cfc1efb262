"""Principal components of other features, from running moments."""

from collections.abc import Iterable

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.base import Features, as_features, require_fixed
from tceem_avalanche.features.moments import Moments
from tceem_avalanche.options import Count


class Projection(Features):
    """Coordinates in a fixed basis."""

    def __init__(
        self, base: Features, moments: Moments, rank: int, whiten: bool, device: torch.device
    ) -> None:
        self.base = base
        self.mean = torch.from_numpy(moments.mean).float().to(device)
        variances, axes = torch.linalg.eigh(torch.from_numpy(moments.covariance))
        if whiten:
            axes = axes / (variances + 1e-6 * variances.max() + 1e-30).sqrt()
        self.basis = axes.flip(1)[:, :rank].float().contiguous().to(device)

    def __call__(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) @ self.basis


class StreamingPCA(Features):
    """PCA of the tasks seen so far. Each task keeps the basis as it stood at its own time."""

    needs = ("pooled statistics",)
    task_local = False

    def __init__(
        self, rank: Count = 100, base: str | Features = "pixels", whiten: bool = False
    ) -> None:
        self.rank, self.whiten = rank, whiten
        self.base = as_features(base)
        require_fixed(self.base, "pca")
        self.moments: Moments | None = None

    def for_task(self, samples: Samples) -> Features:
        assert self.base is not None
        self.moments = Moments(samples.features_of(self.base), self.moments)
        return Projection(self.base, self.moments, self.rank, self.whiten, samples.device)


class LookAheadPCA(StreamingPCA):
    """PCA of the whole unlabelled stream, later tasks included: not a continual method."""

    needs = ("look-ahead",)

    def look_ahead(self, stream: Iterable[Samples]) -> None:
        """Fit the basis. The strategy calls this before the first task."""
        self.moments = None
        for samples in stream:
            super().prepare(samples)
            assert self.base is not None
            self.moments = Moments(samples.features_of(self.base), self.moments)

    def prepare(self, samples: Samples) -> Features:
        if self.moments is None or self.base is None:
            raise TceemError("pca-look-ahead needs the whole stream in advance. Use pca instead.")
        projection = Projection(self.base, self.moments, self.rank, self.whiten, samples.device)
        projection.needs, projection.task_local = self.needs, False
        return projection
