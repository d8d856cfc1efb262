"""Gradient-boosted trees that keep every row: the rival that anyone with a table has."""

from typing import Any

import torch
from avalanche.training.templates import BaseTemplate
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor, nn

from tceem_avalanche.baselines.closed_form import closed_form
from tceem_avalanche.baselines.stepwise import among
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.streams.stream import Stream


class BoostedTrees(nn.Module):
    """scikit-learn's histogram boosting, fitted anew on all rows so far.

    It returns log probabilities for `classes` classes. An empty cell stays NaN.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.rows: list[Tensor] = []
        self.labels: list[Tensor] = []

    def learn(self, features: Tensor, labels: Tensor) -> None:
        self.rows.append(features.flatten(1).cpu())
        self.labels.append(labels.cpu())
        rows, labels = torch.cat(self.rows), torch.cat(self.labels)
        # Early stopping holds out a part of each class, which a class of one row does not have.
        can_hold_out = labels.unique(return_counts=True)[1].min() > 1
        self.trees = HistGradientBoostingClassifier(
            l2_regularization=1,  # without any, it diverges on rare classes
            early_stopping="auto" if can_hold_out else False,
            random_state=int(torch.randint(2**31, ())),
        )
        # scikit-learn cannot bin a column that is empty throughout.
        self.columns = ~rows.isnan().all(0)
        self.trees.fit(rows[:, self.columns].numpy(), labels.numpy())

    def forward(self, rows: Tensor) -> Tensor:
        seen = self.trees.classes_.tolist()
        found = self.trees.predict_proba(rows.flatten(1).cpu()[:, self.columns].numpy())
        logs = torch.from_numpy(found[:, : len(seen)]).clamp(min=1e-300).log().float()
        return among(logs, seen, self.classes).to(rows.device)


def boosted_trees(stream: Stream, **common: Any) -> BaseTemplate:
    """scikit-learn's HistGradientBoostingClassifier on all rows so far, for tables."""
    if input_kind(next(iter(stream.train.values()))[0][0].shape) == "photo":
        raise TceemError("boosted-trees is for tables, and this stream holds photos. Leave it out.")
    return closed_form(BoostedTrees(len(stream.classes)), common)
