from collections.abc import Sequence

import torch
from torch import Tensor

from tceem_avalanche.data.samples import CHUNK
from tceem_avalanche.features.moments import require_square_fits
from tceem_avalanche.options import Positive
from tceem_avalanche.selectors.base import Selector
from tceem_avalanche.selectors.view import View

_BLOCK = 512


class Ridge(Selector):
    """Ridge regression on one-hot (task, class), from sums that are pooled over tasks.

    `penalty` is relative to the mean squared length of a feature vector.
    """

    needs = ("pooled statistics",)

    def __init__(self, penalty: Positive = 0.03) -> None:
        self.penalty = penalty
        self.widths: list[int] = []

    def add_task(self, samples: View) -> None:
        self._accumulate(samples)
        self.weights = self._solve(self.penalty)

    def class_scores(self, samples: View) -> Sequence[Tensor]:
        return samples.scores_of(self._regress).split(self.widths, 1)

    def distance(self, scores: Tensor) -> Tensor:
        return (1 - scores).clamp_min(0)

    def without(self, held_out: View, classes: Tensor) -> Selector:
        trial = self.copy()
        trial._accumulate(held_out, classes, sign=-1)
        trial.weights = trial._solve(trial.penalty)
        return trial

    def _design(self, features: Tensor) -> Tensor:
        return features

    def _regress(self, samples: View) -> Tensor:
        return self._design(samples.features) @ self.weights

    def _accumulate(self, samples: View, classes: Tensor | None = None, sign: int = 1) -> None:
        """Add a new task, or with `classes` add or take away samples of the latest one."""
        if not self.widths:
            design = self._design(samples.features[:1])
            require_square_fits(design)
            self.count = 0
            self.gram = design.new_zeros((design.shape[1],) * 2)
            self.sums = design.new_zeros((design.shape[1], 0))
        if classes is None:
            classes = samples.classes
            self.widths.append(len(classes))
            self.sums = torch.nn.functional.pad(self.sums, (0, len(classes)))
        for part in samples.chunks(4 * CHUNK):
            design = self._design(part.features)
            # The matrix is symmetric, so only the blocks of its lower triangle are summed.
            for start in range(0, design.shape[1], _BLOCK):
                end = start + _BLOCK
                block = design[:, start:end].T
                self.gram[start:end, :end].addmm_(block, design[:, :end], alpha=sign)
            targets = (part.labels[:, None] == classes).float()
            self.sums[:, -len(classes) :] += sign * (design.T @ targets)
        self.count += sign * len(samples)

    def _solve(self, penalty: float) -> Tensor:
        system = self.gram.cpu().double().tril_()  # not every device has double precision
        system += system.tril(-1).T
        # Sums in single precision are only this exact; the floor keeps the system definite.
        system.diagonal().add_(system.trace() * max(penalty / self.count, 2e-7) + 1e-30)
        weights = torch.cholesky_solve(self.sums.cpu().double(), torch.linalg.cholesky(system))
        return weights.float().contiguous().to(self.sums.device)
