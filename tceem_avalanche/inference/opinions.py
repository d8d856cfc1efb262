"""The opinions whose mean is the default's answer.

Each gives probabilities (n, C) for a `Batch`, as if all classes were equally likely.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from tceem_avalanche.inference.batch import Batch
from tceem_avalanche.readout.algebra import summed

#: An expert with less of the weight than this is not run.
_LEAST_WEIGHT = 1e-3


class Opinion:
    """From inputs to class probabilities."""

    #: True if each record votes by itself, and so knows no class but its own.
    is_by_record = False

    def __call__(self, batch: Batch, membership: Tensor) -> Tensor:
        """(n, C), given the weight of each record for each input, (n, T)."""
        raise NotImplementedError

    def weight(self, batch: Batch) -> float:
        """Its weight in the mean; 0 if it has nothing to say."""
        return 1.0


class Clusters(Opinion):
    """The class of the clusters that explain the input best."""

    def __call__(self, batch: Batch, membership: Tensor) -> Tensor:
        assert batch.reading
        return batch.reading.classes


class OnDraws(Opinion):
    """A classifier of the readout, "ridge" or "discriminant", which all domains have taught."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, batch: Batch, membership: Tensor) -> Tensor:
        assert batch.reading
        return getattr(batch.parts.readout, self.name)(batch.reading.rows).softmax(1)

    def weight(self, batch: Batch) -> float:
        assert batch.parts.readout
        return batch.parts.readout.weights[self.name]


class SelectorVotes(Opinion):
    """Each record's class scores, at the temperature that its held-out samples gave."""

    is_by_record = True

    def __call__(self, batch: Batch, membership: Tensor) -> Tensor:
        assert batch.class_scores
        temperatures = batch.parts.class_temperatures
        logits = {
            place: (scores - scores.amax(1, keepdim=True)) / temperatures[place]
            for place, scores in batch.class_scores.items()
        }
        return _mixed(logits, membership, batch.parts.seen_columns, len(batch.parts.classes))

    def weight(self, batch: Batch) -> float:
        return float(batch.class_scores is not None and not batch.parts.is_table)


class ExpertVotes(Opinion):
    """The experts, weighted by membership: the paper's equation 1."""

    is_by_record = True

    def __call__(self, batch: Batch, membership: Tensor) -> Tensor:
        wanted = membership >= membership.amax(1, keepdim=True) * _LEAST_WEIGHT
        weights = membership * wanted
        weights = weights / weights.sum(1, keepdim=True)
        biases = batch.parts.expert_biases
        logits = {place: own - biases[place] for place, own in batch.expert_logits(wanted).items()}
        return _mixed(logits, weights, batch.parts.expert_columns, len(batch.parts.classes))


def _mixed(
    logits: Mapping[int, Tensor], weights: Tensor, columns: Sequence[Tensor], width: int
) -> Tensor:
    """The weighted sum of the records' probabilities, each in its own `columns`."""
    votes = torch.cat([weights[:, p, None] * own.softmax(1) for p, own in logits.items()], 1)
    return summed(votes, torch.cat([columns[place] for place in logits]), width)
