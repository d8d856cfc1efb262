"""Calibration of scores: temperatures and monotone maps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tceem_avalanche.state import Component


class ScoreMap(Component):
    """The piecewise linear function through the points (`x`, `y`), flat beyond them."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self.x, self.y = x.float(), y.float()

    def __call__(self, scores: Tensor) -> Tensor:
        steps = self.x.diff().clamp_min(torch.finfo(torch.float32).tiny)
        passed = ((scores[:, None] - self.x[:-1]) / steps).clamp(0, 1)
        return self.y[0] + passed @ self.y.diff()


class Sigmoid(ScoreMap):
    """sigmoid(slope * score + offset)."""

    def __init__(self, slope: float, offset: float) -> None:
        self.slope, self.offset = slope, offset

    def __call__(self, scores: Tensor) -> Tensor:
        return torch.sigmoid(self.slope * scores + self.offset)


def percentile(scores: Tensor) -> ScoreMap:
    """A score's rank among `scores`, from 0 to 1."""
    levels = torch.linspace(0, 1, 101)
    return ScoreMap(scores.cpu().quantile(levels).to(scores.device), levels.to(scores.device))


def isotonic(scores: Tensor, is_own: Tensor) -> ScoreMap:
    from sklearn.isotonic import IsotonicRegression

    model = IsotonicRegression().fit(scores.cpu().double().numpy(), is_own.double().numpy())
    return ScoreMap(*map(scores.new_tensor, (model.X_thresholds_, model.y_thresholds_)))


def affine(scores: Tensor, is_own: Tensor) -> ScoreMap:
    from sklearn.linear_model import LogisticRegression

    mean, scale = float(scores.mean()), float(scores.std()) or 1.0
    standard = ((scores - mean) / scale).cpu().double().numpy()[:, None]
    model = LogisticRegression().fit(standard, is_own.numpy())
    slope = model.coef_.item() / scale
    return Sigmoid(slope, model.intercept_.item() - slope * mean)


def best_temperature(
    logits: Sequence[Tensor],
    targets: Sequence[Tensor],
    around: float,
    weights: Tensor | None = None,
) -> float:
    """The most probable temperature under a log-normal prior centred on `around`.

    Without the prior, held-out data with no errors would drive the temperature to zero.
    `weights` say how much each sample counts.
    """
    exponents = torch.linspace(-3, 9, 121, device=logits[0].device)
    temperatures = around * exponents.exp()
    cost = 2 * exponents.square()
    shares = 1 if weights is None else weights / weights.mean()
    for scores, classes in zip(logits, targets, strict=True):
        # As many temperatures at once as stay in the processor's cache.
        parts = temperatures[:, None, None].split(max(1, 2**16 // max(1, scores.numel())))
        rows = torch.arange(len(scores), device=scores.device)
        logs = torch.cat([(scores / part).log_softmax(2)[:, rows, classes] for part in parts])
        cost -= (shares * logs).sum(1)
    return float(temperatures[cost.argmin()])
