"""The default's answer: the mean of the opinions, each under the domain's class frequencies."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche import defaults
from tceem_avalanche.inference.batch import Batch
from tceem_avalanche.inference.opinions import Clusters, ExpertVotes, OnDraws, SelectorVotes

#: All but the experts, whose share each record measures.
OPINIONS = Clusters(), OnDraws("ridge"), OnDraws("discriminant"), SelectorVotes()


class Heard(NamedTuple):
    """The mean of the `OPINIONS` and the experts' opinion, (n, C) each."""

    others: Tensor
    experts: Tensor
    #: The experts' share of the answer, (n, 1).
    share: Tensor


def routed(batch: Batch, scores: Tensor) -> Tensor:
    """The membership (n, T), from a batch's `task_scores`.

    It is the mean of the clusters' and the selector's. On a table, it is the histograms'.
    """
    selector, clusters, histograms = scores.unbind(2)
    parts = batch.parts
    # A domain counts once, however many records it has. The clusters see to that themselves.
    if parts.table_routing:
        return (histograms + parts.sizes.log()).softmax(1)
    by_clusters = clusters.masked_fill(selector.isneginf(), -torch.inf).softmax(1)
    if parts.is_table:
        return by_clusters
    gaps = (selector - selector.amax(1, keepdim=True)) / parts.temperature
    return (by_clusters + (gaps + parts.sizes.log()).softmax(1)) / 2


def heard(batch: Batch, membership: Tensor) -> Heard:
    weights = {opinion: weight for opinion in OPINIONS if (weight := opinion.weight(batch))}
    said = {opinion: opinion(batch, membership) for opinion in weights}
    pooled = [opinion for opinion in weights if not opinion.is_by_record]
    # A record cannot vote on a class that it lacks, so there it follows the pooled opinions.
    lent = F.normalize(torch.stack([weights[one] * said[one] for one in pooled]).sum(0), p=1)
    lent = lent * (membership @ batch.parts.lacking)
    frequencies = membership @ batch.parts.frequencies

    def completed(probabilities: Tensor, lent: Tensor) -> Tensor:
        probabilities = probabilities * (1 - lent.sum(1, keepdim=True)).clamp_min(0) + lent
        return F.normalize(probabilities * frequencies, p=1)

    total = sum(weights.values())
    others = [weights[one] * completed(said[one], lent * one.is_by_record) for one in weights]
    known = [task.expert_share for task in batch.parts.tasks]
    shares = [1 / (total + 1) if share is None else share for share in known]
    share = (membership @ membership.new_tensor(shares)[:, None]).clamp_max(1)
    # The more an expert has beaten the pooled opinions, the less it takes from them.
    experts = completed(ExpertVotes()(batch, membership), lent * (1 - share))
    temperatures = membership.new_tensor([task.temperature for task in batch.parts.tasks])
    logits = torch.stack(others).sum(0).clamp_min(1e-30).log()
    mean = (logits / (membership @ temperatures[:, None])).softmax(1)
    # A class that a domain has never shown may look just like one that it has.
    reserve = defaults.RESERVE * membership @ F.normalize(batch.parts.unshown, p=1)
    return Heard(mean * (1 - reserve.sum(1, keepdim=True)) + reserve, experts, share)


def mean_answer(batch: Batch, membership: Tensor) -> Tensor:
    """Probabilities (n, C)."""
    others, experts, share = heard(batch, membership)
    return (1 - share) * others + share * experts
