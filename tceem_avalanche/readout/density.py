"""How well each cluster explains an input."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tceem_avalanche.devices import product
from tceem_avalanche.readout.algebra import squared_gaps
from tceem_avalanche.readout.pool import Pool
from tceem_avalanche.state import Component

#: A cluster's scatter is added to the pooled covariance over this plus a third of its size.
PRIOR = 50
#: The degrees of freedom, and the weight of a cluster's log-volume, where theory would give 1.
FREEDOM, VOLUME = 30, 0.6
#: Features are less independent than a density assumes, so its logarithm is divided by this.
SOFTNESS = 4
#: Every variance is raised by this share of their mean.
FLOOR = 0.03
#: All clusters together keep this many directions at most, which bounds the cost of a prediction.
DIRECTIONS = 8192


class Density(Component):
    """A Student-t density for each cluster: the pooled covariance, plus its own directions."""

    def __init__(self, pool: Pool) -> None:
        identity = torch.eye(pool.width)
        floor = FLOOR * pool.within.trace() / pool.width + 0.3 / pool.counts.sum()
        factor = torch.linalg.cholesky(pool.within + floor * identity)
        self.whitener = torch.linalg.solve_triangular(factor, identity, upper=False).T.contiguous()
        self.means = pool.means @ self.whitener
        directions = product(pool.directions, self.whitener).split(pool.ranks.tolist())
        rank = min(int(pool.ranks.max()), DIRECTIONS // len(directions))
        own = pad_sequence([rows[:rank] for rows in directions], batch_first=True)
        own /= (PRIOR + pool.counts / 3).sqrt()[:, None, None]
        factors = torch.linalg.cholesky((own @ own.mT).double() + torch.eye(rank)).float()
        axes = torch.linalg.solve_triangular(factors, own, upper=False)
        self.axes = axes.flatten(0, 1).contiguous()
        self.shifts = -(axes @ self.means[:, :, None]).flatten()
        volumes = factors.diagonal(dim1=1, dim2=2).log().sum(1)
        cells = (pool.table > 0).sum(0)[pool.labels]
        self.offsets = (pool.counts / pool.cell_counts / cells).log() - VOLUME * volumes

        def size(scatter: Tensor) -> Tensor:
            return (self.whitener * (scatter @ self.whitener)).sum()

        scatters = torch.stack([rows.square().sum() for rows in directions])
        scatters += pool.rest * size(pool.remainder)
        #: The squared distance at which a new member of each cluster is expected.
        self.usual = (scatters + 10 * size(pool.within) + 1e-6) / (pool.counts + 9)
        self.usual *= 1 + 1 / pool.counts

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The softened densities over the highest, and the squared distances over the usual."""
        rows = product(rows, self.whitener)
        gaps, rank = squared_gaps(rows, self.means), len(self.axes) // len(self.means)
        # A log-density is offset - power × log(FREEDOM + distance²), but for a constant.
        left = gaps.float() + FREEDOM
        if rank:  # A product sums a few numbers several times as fast as sum does.
            along = product(rows, self.axes.T, self.shifts).square_().unflatten(1, (-1, rank))
            left -= along @ along.new_ones(rank)
        power = (FREEDOM + len(self.whitener)) / 2 / SOFTNESS
        logs = left.clamp_min_(FREEDOM).log_().mul_(-power).add_(self.offsets / SOFTNESS)
        return logs.sub_(logs.amax(1, keepdim=True)).clamp_min_(-60).exp_(), gaps.div_(self.usual)
