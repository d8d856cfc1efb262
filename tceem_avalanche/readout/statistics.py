"""What one task keeps of its features for the readout."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche import defaults
from tceem_avalanche.data.concealing import LEAST_ROWS, row_marks
from tceem_avalanche.devices import product
from tceem_avalanche.readout.algebra import evened, folded, squared_gaps
from tceem_avalanche.state import Component, convert_tensors

#: The clusters keep about this many numbers at most, or one mean a class if that is more.
NUMBERS = 2**21
ROWS_PER_CLUSTER, MOST_CLUSTERS = 10, 48
SHARED_RANK = 96
#: Clusters are sought in so many leading directions. Other estimates use so many rows.
_CLUSTERED_WIDTH, _SAMPLE, _TRIAL_ROWS = 48, 1500, 500
_FEW_VIEWS = 20


class Statistics(Component):
    """Each class as a few Gaussian clusters, from `features` (n, d) and `labels` (n,).

    Vectors are kept in half precision, for columns standardised by `centre` and `scale`. There
    are at most half as many directions as rows, so they do not span the rows. Rows with equal
    `groups` are taken for views of one sample.

    Attributes
    ----------
    classes, counts : each cluster's class, as a position in ``labels.unique()``, and its size.
    means : (clusters, d).
    directions : the next `ranks[k]` rows F belong to cluster k. FᵀF is its leading scatter.
    shared, diagonal : the scatter that those leave is sharedᵀ shared + diag(diagonal).
    rest : each cluster's share of that.
    """

    def __init__(self, features: Tensor, labels: Tensor, groups: Tensor | None = None) -> None:
        with torch.autocast("cpu", enabled=False):
            self._fit(features.detach().cpu().float(), labels.cpu(), groups)
        convert_tensors(self, lambda tensor: tensor.to(features.device))

    @property
    def mean(self) -> Tensor:
        """Of the features, with all classes counting alike."""
        return self.centre + self.scale * (self._shares @ self.means.float())

    def sample(self, count: int) -> Tensor:
        """Made-up features (count, d), in which all classes are equally likely."""

        def normal(width: int) -> Tensor:
            return torch.randn(count, width, device=self.centre.device)

        cluster = torch.multinomial(self._shares, count, replacement=True)
        is_own = torch.repeat_interleave(self.ranks) == cluster[:, None]
        along = (normal(len(self.directions)) * is_own) @ self.directions.float()
        across = normal(len(self.shared)) @ self.shared.float()
        across += normal(len(self.diagonal)) * self.diagonal.sqrt()
        gaps = (along + self.rest[cluster, None].sqrt() * across) / self.counts[
            cluster, None
        ].sqrt()
        return self.centre + self.scale * (self.means[cluster] + gaps)

    def of_columns(self, positions: Tensor) -> Statistics:
        """Those of some of the features."""
        part = copy.copy(self)
        for name in "centre", "scale", "means", "directions", "shared", "diagonal":
            setattr(part, name, getattr(self, name)[..., positions])
        return part

    @property
    def _shares(self) -> Tensor:
        totals = self.classes.bincount(self.counts.float())
        return self.counts / totals[self.classes] / len(totals)

    def _fit(self, features: Tensor, labels: Tensor, groups: Tensor | None) -> None:
        generator = torch.Generator().manual_seed(0)
        rows, self.centre, self.scale = _standardised(features)
        by_label = labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist())
        # In the order of their first rows, so that the numbering of the classes changes nothing.
        positions = torch.stack([members[0] for members in by_label]).argsort()
        classes = [by_label[position] for position in positions]

        vectors, identities = NUMBERS // rows.shape[1], _identities(rows, groups)
        most = min(MOST_CLUSTERS, vectors // ((defaults.CLUSTER_RANK + 1) * len(classes)))
        found = [clusters_of(rows, members, identities, most, generator) for members in classes]
        clusters = [members for of_class in found for members in of_class]
        self.classes = positions.repeat_interleave(torch.tensor([len(own) for own in found]))
        self.counts = torch.tensor([len(members) for members in clusters])
        rank = min(defaults.CLUSTER_RANK, rows.shape[1], max(0, vectors // len(clusters) - 1))
        self.ranks = (self.counts // 2).clamp_max(rank) * (self.counts >= LEAST_ROWS)

        means, directions, rest = [], [], []
        for members, rank in zip(clusters, self.ranks.tolist(), strict=True):
            part = rows[members]
            means.append(part.mean(0))
            part = evened(part.sub_(means[-1]))
            mixes = _leading_mixes(part, rank, generator)
            directions.append(mixes.T @ part)
            rows[members] = part.addmm_(mixes, directions[-1], alpha=-1)
            rest.append(part.norm().square())
        self.means, self.directions = _halved(torch.stack(means)), _halved(torch.cat(directions))
        self.rest = F.normalize(torch.stack(rest), p=1, dim=0)

        spare = (len(rows) - len(clusters)) // 2 - len(self.directions)
        rows = folded(rows, _SAMPLE, generator)
        rank = max(0, min(SHARED_RANK, spare, rows.shape[1]))
        shared = _leading_mixes(rows, rank, generator).T @ rows
        self.diagonal = (rows.square().sum(0) - shared.square().sum(0)).clamp_min(0)
        self.shared = _halved(shared)


def _standardised(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A standardised copy, the means and the deviations. A constant column has deviation 0."""
    # By the range first: no square overflows, and a constant column becomes exactly 0.
    low = features.amin(0)
    span = features.amax(0) - low
    rows = (features - low).div_(span.where(span > 0, 1))
    mean = rows.mean(0)
    rows -= mean
    squares = torch.stack([part.square().sum(0) for part in rows.split(256)]).sum(0)
    deviation = (squares / len(rows)).sqrt()
    return rows.div_(deviation.where(span > 0, 1)), low + span * mean, span * deviation


def _identities(rows: Tensor, groups: Tensor | None) -> Tensor:
    """A number that is equal for copies of a row, or for the few views of one subject."""
    if groups is not None and len(groups.unique()) * _FEW_VIEWS >= len(rows):
        return groups.cpu()
    return row_marks(rows)


def clusters_of(
    rows: Tensor, members: Tensor, identities: Tensor, most: int, generator: torch.Generator
) -> list[Tensor]:
    """`members`, split by k-means into parts of at least `LEAST_ROWS` different samples."""
    count = min(most, len(members) // ROWS_PER_CLUSTER)
    if count < 2:
        return [members]
    places = rows[members]
    places -= places.mean(0)
    if rows.shape[1] > 2 * _CLUSTERED_WIDTH:
        some = _sample(places, _TRIAL_ROWS, generator)
        leading = _leading_mixes(some.T, min(_CLUSTERED_WIDTH, len(some) - 1), generator)
        places = product(places, leading)
    places = places.double()  # so that rounding, as from a change of units, seldom moves a row
    centres = (some := _sample(places, 128 * count, generator))[:count]
    for _ in range(10):
        nearest = squared_gaps(some, centres).argmin(1)
        sizes = nearest.bincount(minlength=count)[:, None] + 1e-3
        centres = (1e-3 * centres).index_add_(0, nearest, some) / sizes
    gaps, samples = (
        squared_gaps(places, centres),
        identities[members].unique(return_inverse=True)[1],
    )
    while True:
        nearest, count = gaps.argmin(1), gaps.shape[1]
        sizes = ((samples * count + nearest).unique() % count).bincount(minlength=count)
        if count == 1 or sizes.min() >= LEAST_ROWS:
            return list(members[nearest.argsort(stable=True)].split(nearest.bincount().tolist()))
        gaps = gaps[:, torch.arange(count) != sizes.argmin()]


def _sample(rows: Tensor, most: int, generator: torch.Generator) -> Tensor:
    return rows[torch.randperm(len(rows), generator=generator)[:most]]


def _leading_mixes(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Orthonormal weights (n, count) that mix `rows` into nearly their leading directions.

    Unlike eigenvectors, these change little when rounding changes the rows a little.
    """
    start = torch.randn(rows.shape[1], count, generator=generator)
    mixes = torch.linalg.qr(rows @ start).Q
    return torch.linalg.qr(rows @ (mixes.T @ rows).T).Q


def _halved(vectors: Tensor) -> Tensor:
    return vectors.clamp(-6e4, 6e4).half()
