"""What one task keeps of its features for the readout."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.state import Component, convert_tensors

#: A record keeps about this many numbers at most, or one mean a class if that is more.
NUMBERS = 2**21
ROWS_PER_CLUSTER = 20
#: A smaller cluster is dissolved, and a smaller class keeps no directions of its own.
LEAST_MEMBERS = 5
MOST_CLUSTERS = 24
RANK = 32
SHARED_RANK = 128
_TRIAL_ROWS = 500


class Statistics(Component):
    """Each class as a few Gaussian clusters, from `features` (n, d) and `labels` (n,).

    Vectors are kept in half precision, for columns standardised by `centre` and `scale`. There
    are at most half as many directions as rows, so they do not span the rows.

    Attributes
    ----------
    classes, counts : each cluster's class, as a position in ``labels.unique()``, and its size.
    means : (clusters, d).
    directions : the next `ranks[k]` rows F belong to cluster k. FᵀF is its leading scatter.
    shared, diagonal : the scatter that those leave is sharedᵀ shared + diag(diagonal).
    rest : each cluster's share of that.
    error : how hard the classes are to tell apart, as a leave-one-out error rate.
    """

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        generator = torch.Generator().manual_seed(0)
        rows, self.centre, self.scale = _standardised(features.detach().cpu().float())
        order = labels.cpu().argsort(stable=True)
        by_label = order.split(labels.unique(return_counts=True)[1].tolist())
        # In the order of their first rows, so that the numbering of the classes changes nothing.
        positions = torch.stack([members[0] for members in by_label]).argsort()
        classes = [by_label[position] for position in positions]
        self.error = _error(rows, classes, generator)
        vectors = NUMBERS // rows.shape[1]
        most = min(MOST_CLUSTERS, max(1, vectors // (RANK * len(classes))))
        found = [_clusters(rows, members, most, generator) for members in classes]
        clusters = [members for of_class in found for members in of_class]
        rank = min(RANK, rows.shape[1], max(0, vectors // len(clusters) - 1))

        means, directions, rest = [], [], []
        for members in clusters:
            part = rows[members]
            means.append(part.mean(0))
            part = _evened(part.sub_(means[-1]))
            own = min(rank, len(part) // 2) if len(part) >= LEAST_MEMBERS else 0
            mixes = _leading_mixes(part, own, generator)
            directions.append(mixes.T @ part)
            rows[members] = part.addmm_(mixes, directions[-1], alpha=-1)
            rest.append(part.norm().square())

        self.classes = positions.repeat_interleave(torch.tensor([len(own) for own in found]))
        self.counts = torch.tensor([len(members) for members in clusters])
        self.ranks = torch.tensor([len(own) for own in directions])
        self.means, self.directions = torch.stack(means).half(), torch.cat(directions).half()
        self.rest = F.normalize(torch.stack(rest), p=1, dim=0)
        spare = max(0, (len(rows) - len(clusters)) // 2 - len(self.directions))
        shared = _leading_mixes(rows, min(SHARED_RANK, spare, rows.shape[1]), generator).T @ rows
        self.diagonal = (rows.square_().sum(0) - shared.square().sum(0)).clamp_min(0)
        self.shared = shared.half()
        convert_tensors(self, lambda tensor: tensor.to(features.device))


def _standardised(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A standardised copy, the means and the deviations. A constant column has deviation 0."""
    # By the range first: no square overflows, and a constant column becomes exactly 0.
    low = features.amin(0)
    span = features.amax(0) - low
    rows = (features - low).div_(span.where(span > 0, 1))
    mean = rows.mean(0)
    rows -= mean
    deviation = (sum(part.square().sum(0) for part in rows.split(1024)) / len(rows)) ** 0.5
    return rows.div_(torch.where(span > 0, deviation, 1)), low + span * mean, span * deviation


def _error(rows: Tensor, classes: list[Tensor], generator: torch.Generator) -> float:
    """The leave-one-out error of a kernel ridge regression, on a sample of each class."""
    classes = classes[: _TRIAL_ROWS // 10]
    each = _TRIAL_ROWS // len(classes)
    picked = [own[torch.randperm(len(own), generator=generator)[:each]] for own in classes]
    sizes = torch.tensor([len(own) for own in picked])
    sample, labels = rows[torch.cat(picked)], torch.repeat_interleave(sizes)
    gaps = (_gaps(sample, sample) + sample.square().sum(1, keepdim=True)).clamp_min(0)
    kernel = (-gaps / (gaps.mean() + 1e-6)).clamp_min(-15).exp() + 0.1 * torch.eye(len(sample))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    targets = F.one_hot(labels).float()
    left_out = targets - inverse @ targets / inverse.diagonal()[:, None]
    return float((left_out.argmax(1) != labels).float().mean())


def _clusters(rows: Tensor, members: Tensor, most: int, generator: torch.Generator) -> list[Tensor]:
    """`members`, split by k-means into parts of at least `LEAST_MEMBERS`."""
    count = min(most, len(members) // ROWS_PER_CLUSTER)
    if count < 2:
        return [members]
    sample = rows[members[torch.randperm(len(members), generator=generator)[: 64 * count]]]
    centres = sample[:count]
    for _ in range(8):
        chosen = F.one_hot(_gaps(sample, centres).argmin(1), count).T.float()
        centres = (chosen @ sample + 1e-3 * centres) / (chosen.sum(1, keepdim=True) + 1e-3)
    gaps = torch.cat([_gaps(rows[part], centres) for part in members.split(1024)])
    while True:
        nearest = gaps.argmin(1)
        sizes = nearest.bincount(minlength=gaps.shape[1])
        if sizes.min() >= LEAST_MEMBERS:
            return list(members[nearest.argsort(stable=True)].split(sizes.tolist()))
        gaps = gaps[:, torch.arange(len(sizes)) != sizes.argmin()]


def _gaps(rows: Tensor, centres: Tensor) -> Tensor:
    """Squared distances (n, k), less a constant in each row."""
    return torch.addmm(centres.square().sum(1), rows, centres.T, alpha=-2)


def _evened(centred: Tensor) -> Tensor:
    """Rows cut to twice the median length, or an odd one would become a direction by itself."""
    lengths = centred.norm(dim=1, keepdim=True).clamp_min(1e-12)
    return centred.mul_((2 * lengths.median() / lengths).clamp_max(1))


def _leading_mixes(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Orthonormal weights (n, count) that mix `rows` into nearly their leading directions.

    Unlike eigenvectors, these change little when rounding changes the rows a little.
    """
    start = torch.randn(rows.shape[1], count, generator=generator)
    mixes = torch.linalg.qr(rows @ start).Q
    return torch.linalg.qr(rows @ (mixes.T @ rows).T).Q
