"""Avalanche's streaming LDA, with its per-sample updates summed a batch at a time."""

from typing import Any

import torch
from avalanche.training import StreamingLDA
from torch import Tensor


class BatchedStreamingLDA(StreamingLDA):
    """The same means and covariance as `StreamingLDA`, by one matrix product per batch."""

    def _before_update(self, **kwargs: Any) -> None:
        super()._before_update(**kwargs)
        self._rows: list[Tensor] = []

    def fit(self, x: Tensor, y: Tensor) -> None:
        self._rows.append(x)

    @torch.no_grad()
    def _after_update(self, **kwargs: Any) -> None:
        features, self._rows = torch.cat(self._rows), []
        deviations = torch.empty_like(features)
        for label in self.mb_y.unique():
            rows = self.mb_y == label
            own, count = features[rows], self.cK[label]
            counts = count + torch.arange(1, len(own) + 1, device=own.device)[:, None]
            means = (count * self.muK[label] + own.cumsum(0)) / counts
            # Each sample is compared with its class's mean as it stood just before it.
            deviations[rows] = own - torch.cat([self.muK[label][None], means[:-1]])
            self.muK[label], self.cK[label] = means[-1], counts[-1, 0]
        before = self.num_updates + torch.arange(len(features), device=features.device)[:, None]
        scatter = deviations.T @ (deviations * before / (before + 1))
        self.Sigma: Tensor = (self.num_updates * self.Sigma + scatter) / (before[-1, 0] + 1)
        self.num_updates += len(features)
        super()._after_update(**kwargs)
