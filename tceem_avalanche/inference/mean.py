"""The default's answer: the mean of the opinions, each under the domain's class frequencies."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.inference.batch import Batch
from tceem_avalanche.inference.opinions import Clusters, ExpertVotes, OnDraws, SelectorVotes

#: All but the experts, whose share each record measures.
OPINIONS = Clusters(), OnDraws("ridge"), OnDraws("discriminant"), SelectorVotes()


class Heard(NamedTuple):
    """The mean of the `OPINIONS` and the experts' opinion, (n, C) each."""

    others: Tensor
    experts: Tensor
    #: The experts' share of the answer if they count as one more opinion.
    equal_share: float


def routed(batch: Batch, scores: Tensor) -> Tensor:
    """The membership (n, T): the mean of the clusters' and the selector's, from `task_scores`."""
    selector, clusters = scores.unbind(2)
    parts = batch.parts
    by_clusters = clusters.masked_fill(selector.isneginf(), -torch.inf).softmax(1)
    if parts.is_table:
        return by_clusters
    gaps = (selector - selector.amax(1, keepdim=True)) / parts.temperature
    # A domain counts once, however many records it has.
    return (by_clusters + (gaps + parts.sizes.log()).softmax(1)) / 2


def heard(batch: Batch, membership: Tensor) -> Heard:
    weights = {opinion: weight for opinion in OPINIONS if (weight := opinion.weight(batch))}
    said = {opinion: opinion(batch, membership) for opinion in weights}
    pooled = [opinion for opinion in weights if not opinion.is_by_record]
    # A record cannot vote on a class that it lacks, so there it follows the pooled opinions.
    lent = F.normalize(torch.stack([weights[one] * said[one] for one in pooled]).sum(0), p=1)
    lent = lent * (membership @ batch.parts.lacking)
    frequencies = membership @ batch.parts.frequencies

    def completed(probabilities: Tensor, is_by_record: bool) -> Tensor:
        if is_by_record:
            probabilities = probabilities * (1 - lent.sum(1, keepdim=True)).clamp_min(0) + lent
        return F.normalize(probabilities * frequencies, p=1)

    parts = [weights[one] * completed(said[one], one.is_by_record) for one in weights]
    total, experts = sum(weights.values()), completed(ExpertVotes()(batch, membership), True)
    return Heard(torch.stack(parts).sum(0) / total, experts, 1 / (total + 1))


def mean_answer(batch: Batch, membership: Tensor) -> Tensor:
    """Probabilities (n, C)."""
    others, experts, equal_share = heard(batch, membership)
    shares = [
        t.expert_share if t.expert_share is not None else equal_share for t in batch.parts.tasks
    ]
    share = membership @ membership.new_tensor(shares)[:, None]
    return (1 - share).clamp_min(0) * others + share * experts
