"""How well each cluster explains an input."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tceem_avalanche import defaults
from tceem_avalanche.devices import product
from tceem_avalanche.readout.algebra import squared_gaps
from tceem_avalanche.readout.pool import Pool
from tceem_avalanche.state import Component

#: All clusters together keep this many directions at most, which bounds the cost of a prediction.
DIRECTIONS = 8192


class Density(Component):
    """A Student-t density for each cluster: the pooled covariance, plus its own directions."""

    def __init__(self, pool: Pool) -> None:
        identity = torch.eye(pool.width)
        # The second term is for a handful of rows, which may show no variance at all.
        floor = defaults.VARIANCE_FLOOR * pool.within.diagonal().mean() + 0.3 / pool.counts.sum()
        factor = torch.linalg.cholesky(pool.within + floor * identity)
        self.whitener = torch.linalg.solve_triangular(factor, identity, upper=False).T.contiguous()
        self.means = pool.means @ self.whitener
        directions = product(pool.directions, self.whitener).split(pool.ranks.tolist())
        rank = min(int(pool.ranks.max()), DIRECTIONS // len(directions))
        own = pad_sequence([rows[:rank] for rows in directions], batch_first=True)
        own /= (defaults.CLUSTER_PRIOR + pool.counts / 3).sqrt()[:, None, None]
        factors = torch.linalg.cholesky((own @ own.mT).double() + torch.eye(rank)).float()
        axes = torch.linalg.solve_triangular(factors, own, upper=False)
        self.axes = axes.flatten(0, 1).contiguous()
        self.shifts = -(axes @ self.means[:, :, None]).flatten()
        volumes = factors.diagonal(dim1=1, dim2=2).log().sum(1)
        cells = (pool.table > 0).sum(0)[pool.labels]
        shares = pool.counts / pool.cell_counts / cells
        self.offsets = shares.log() - defaults.CLUSTER_VOLUME * volumes
        self.freedom, self.temperature = defaults.CLUSTER_FREEDOM, defaults.CLUSTER_TEMPERATURE

    def __call__(self, rows: Tensor, without: Tensor | None = None) -> Tensor:
        """The probability of each cluster, (n, clusters), with all classes equally likely.

        The clusters that the mask `without` marks get none.
        """
        rows = product(rows, self.whitener)
        gaps, rank = squared_gaps(rows, self.means), len(self.axes) // len(self.means)
        if rank:  # A product sums a few numbers several times as fast as sum does.
            along = product(rows, self.axes.T, self.shifts).square_().unflatten(1, (-1, rank))
            gaps -= along @ along.new_ones(rank)
        power = (self.freedom + len(self.whitener)) / 2
        logs = gaps.clamp_min_(0).add_(self.freedom).log_().mul_(-power).add_(self.offsets)
        logs = logs if without is None else logs.masked_fill_(without, -torch.inf)
        # The floor keeps denormal numbers out.
        return logs.div_(self.temperature).log_softmax(1).clamp_min_(-60).exp_()
