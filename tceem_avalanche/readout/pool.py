"""The clusters of all records, brought into one space."""

import copy
import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

from tceem_avalanche.devices import product
from tceem_avalanche.readout.algebra import folded
from tceem_avalanche.readout.statistics import Statistics
from tceem_avalanche.state import convert_tensors

#: A domain's name, the numbers of a task's classes, and the task's statistics.
type DomainStatistics = tuple[str, Tensor, Statistics]

#: Wider features are cut to their leading directions: this many, and two more for each class.
WIDTH, MOST_WIDTH = 256, 512
#: The leading directions are found from about this many of the records' vectors.
_SAMPLED = 2000


class Pool:
    """K clusters in `width` dimensions, where an input x lies at projection @ (x - centre).

    A *cell* is one class in one domain. The clusters stand in an order that depends on their
    content alone. Their `labels` are positions among `classes`, the class numbers in use.
    """

    def __init__(self, records: Sequence[DomainStatistics], generator: torch.Generator) -> None:
        order = sorted(range(len(records)), key=lambda position: _key(records[position]))
        names, numbers, parts = zip(*(records[position] for position in order), strict=True)
        sizes = torch.tensor([len(part.counts) for part in parts])
        domains = {name: number for number, name in enumerate(dict.fromkeys(names))}
        labels = [own[part.classes] for own, part in zip(numbers, parts, strict=True)]
        self.classes, self.labels = torch.cat(labels).cpu().unique(return_inverse=True)
        self.records = torch.tensor(order).repeat_interleave(sizes)
        self.domains = torch.tensor([domains[name] for name in names]).repeat_interleave(sizes)
        self.counts = torch.cat([part.counts for part in parts]).cpu().float()
        self.ranks = torch.cat([part.ranks for part in parts]).cpu()
        #: The rows in each cell, (domains, classes), and in each cluster's cell, (K,).
        self.table = torch.zeros(len(domains), len(self.classes))
        self.table.index_put_((self.domains, self.labels), self.counts, accumulate=True)
        self.cell_counts = self.table[self.domains, self.labels]
        #: The empty cells of domains that share a class with another. Class-IL leaves none.
        shown = self.table > 0
        self.missing = ~shown & (shown & (shown.sum(0) > 1)).any(1, keepdim=True)
        #: One class alone cannot show what in its look is the class, and what the domain.
        self.is_single = shown.sum(1) == 1
        #: Such domains, where a domain of several classes has that class too.
        self.is_lone = self.is_single & (shown & shown[~self.is_single].any(0)).any(1)
        #: The labels in the order of their first clusters, which no renumbering changes.
        self.class_order = torch.tensor(list(dict.fromkeys(self.labels.tolist())))

        self.centre, inverse = _common_scale(parts)
        weights = (self.counts / self.cell_counts.sqrt()).split(sizes.tolist())
        basis = self._basis(parts, weights, inverse, generator)
        self.projection, self.width = (basis.T * inverse).contiguous(), basis.shape[1]
        means, directions, shared, rest, diagonal = [], [], [], [], torch.zeros_like(inverse)
        for part in (_rescaled(part, self.centre, inverse) for part in parts):
            means.append(part.means @ basis)
            directions.append(product(part.directions, basis))
            shared.append(part.shared @ basis)
            diagonal += part.diagonal
            left = shared[-1].square().sum() + part.diagonal @ basis.square().sum(1)
            rest.append(part.rest * left)
        self.means, self.directions = torch.cat(means), torch.cat(directions)
        remainder = torch.cat(shared).T @ torch.cat(shared) + (basis.T * diagonal) @ basis
        #: A cluster's scatter is that of its directions, and its share `rest` of the `remainder`.
        self.remainder, self.rest = remainder, torch.cat(rest) / remainder.trace().clamp_min(1e-20)
        freedom = (self.counts - 1).sum().clamp_min(1)
        #: The pooled covariance inside a cluster.
        self.within = (remainder + product(self.directions.T, self.directions)) / freedom

    def lone_shifts(self) -> Tensor:
        """How far each lone domain lies from its class in the domains of several, (lone, width)."""

        def mean(clusters: Tensor) -> Tensor:
            return self.counts[clusters] @ self.means[clusters] / self.counts[clusters].sum()

        shifts = []
        for domain in torch.where(self.is_lone)[0]:
            peers = (self.labels == self.table[domain].argmax()) & ~self.is_single[self.domains]
            shifts.append(mean(self.domains == domain) - mean(peers))
        return torch.stack(shifts) if shifts else self.means[:0].clone()

    def _basis(
        self,
        parts: Sequence[Statistics],
        weights: Sequence[Tensor],
        inverse: Tensor,
        generator: torch.Generator,
    ) -> Tensor:
        """Orthonormal columns that span the leading directions of all the data."""
        width = min(WIDTH + 2 * len(self.classes), MOST_WIDTH)
        if len(inverse) <= width:
            return torch.eye(len(inverse))
        sampled, diagonal = [], torch.zeros_like(inverse)
        for stored, weight in zip(parts, weights, strict=True):
            part, each = _rescaled(stored, self.centre, inverse), weight / stored.counts.cpu()
            rows = torch.cat(
                [
                    2 * weight.sqrt()[:, None] * part.means,  # they matter most
                    each.sqrt().repeat_interleave(part.ranks)[:, None] * part.directions,
                    each.mean().sqrt() * part.shared,
                ]
            )
            sampled.append(folded(rows, -(-_SAMPLED // len(parts)), generator))
            diagonal += each.mean() * part.diagonal
        rows = torch.cat(sampled)
        # With fewer rows than columns wanted, the floor and not the rounding picks the others.
        diagonal = (diagonal + 1e-4 * rows.square().sum(0).mean() + 1e-12)[:, None]
        basis = torch.randn(len(inverse), width, generator=generator)
        for _ in range(2):
            basis = torch.linalg.qr(product(rows.T, product(rows, basis)) + diagonal * basis).Q
        return basis


def _key(record: DomainStatistics) -> tuple[str, list[int], bytes, list[int]]:
    """Orders the records of one domain by what no change of units or class numbers touches."""
    name, numbers, part = record
    signs = hashlib.sha256((part.means.cpu() > 0.01).numpy().tobytes()).digest()
    return name, part.counts.tolist(), signs, numbers.tolist() + part.centre.tolist()


def _common_scale(parts: Sequence[Statistics]) -> tuple[Tensor, Tensor]:
    """The columns' means over all records, and one over their deviations; 0 if constant."""
    weights = torch.stack([part.counts.sum() for part in parts]).cpu().double().sqrt()
    weights /= weights.sum()
    centres = torch.stack([part.centre for part in parts]).cpu().double()
    scales = torch.stack([part.scale for part in parts]).cpu().double()
    centre = weights @ centres
    deviation = (weights @ (scales.square() + (centres - centre).square())).sqrt()
    varies = deviation > 3e-7 * centre.abs() + 1e-30  # by more than single precision's rounding
    return centre.float(), torch.where(varies, 1 / deviation, 0).float()


def _rescaled(stored: Statistics, centre: Tensor, inverse: Tensor) -> Statistics:
    """A copy on the CPU, for columns that are standardised as all records' are."""
    part = copy.copy(stored)
    convert_tensors(part, Tensor.cpu)
    ratio = part.scale * inverse
    part.means = part.means * ratio + (part.centre - centre) * inverse
    part.directions, part.shared = part.directions * ratio, part.shared * ratio
    part.diagonal = part.diagonal * ratio.square()
    return part
