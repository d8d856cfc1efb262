"""Made-up samples from the pooled clusters, on which classifiers can be fitted."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche import defaults
from tceem_avalanche.readout.pool import Pool

#: A cell's spread leans on the pooled one as if this many samples had shown that.
_SPREAD_PRIOR = 3.0


class Draws:
    """Draws in which all classes are equally likely, and every domain shows every class."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        # A lone domain would teach that its own look means its one class.
        cells = (pool.table > 0) * pool.table**defaults.SIZE_POWER * ~pool.is_lone[:, None]
        cells /= cells.sum(0) * cells.shape[1]
        #: Each cluster's share of the draws.
        self.weights = cells[pool.domains, pool.labels] * pool.counts / pool.cell_counts
        cell = pool.domains * len(pool.classes) + pool.labels
        present, own = cell.unique(return_inverse=True)
        shares = (pool.counts / pool.cell_counts)[:, None]
        means = torch.zeros(len(present), pool.width).index_add_(0, own, shares * pool.means)
        self._present, self._means = present, means
        self.offsets = _offsets(pool.table, present, means)
        plain = self.weights[:, None] * (pool.means - self.offsets[pool.domains])
        #: Each class's mean, without the domains' offsets.
        self.centres = torch.zeros(len(pool.classes), pool.width)
        self.centres.index_add_(0, pool.labels, plain, alpha=len(pool.classes))
        apart = (pool.means - means[own]) * (pool.counts / pool.counts.sum()).sqrt()[:, None]
        #: The pooled covariance inside a cell.
        self.spread = pool.within + apart.T @ apart

    def __call__(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Rows (count, width), cluster after cluster, and their labels."""
        pool, domains = self.pool, len(self.offsets)

        def normal(*shape: int) -> Tensor:
            return torch.randn(*shape, generator=generator)

        ends = self.weights.double().cumsum(0)[:-1]
        cluster = torch.searchsorted(ends, (torch.arange(count).double() + 2**0.5 - 1) / count)
        sizes = cluster.bincount(minlength=len(self.weights)).tolist()
        directions = pool.directions.split(pool.ranks.tolist())
        rows = torch.cat(
            [normal(n, len(own)) @ own for n, own in zip(sizes, directions, strict=True)]
        )
        # In place: among many classes, each copy of the rows takes 40 MB.
        rest = pool.rest.sqrt()[cluster, None]
        rows.addmm_(normal(count, pool.width).mul_(rest), _root(pool.remainder))
        lean = (_SPREAD_PRIOR / (_SPREAD_PRIOR + pool.cell_counts - 1))[cluster, None]
        rows *= ((1 - lean) / (pool.counts[cluster, None] - 1).clamp_min(1)).sqrt()
        rows.addmm_(normal(count, pool.width).mul_(lean.sqrt()), _root(self.spread))
        rows += pool.means[cluster]

        labels = self._impute(rows, pool.labels[cluster], pool.domains[cluster], generator)
        jitter = defaults.DOMAIN_JITTER / domains**0.5 * normal(count, domains)
        return rows.addmm_(jitter, self.offsets), labels

    def cells(self) -> tuple[Tensor, Tensor, Tensor]:
        """The means and labels of the cells that get draws, and the covariance around them.

        A cell's mean leans on *class + domain*, which is all that an empty cell has.
        """
        pool, classes = self.pool, len(self.pool.classes)
        domains, labels = torch.where(((pool.table > 0) | pool.missing) & ~pool.is_lone[:, None])
        counts = pool.table[domains, labels][:, None]
        places = torch.searchsorted(self._present, domains * classes + labels)
        own = self._means[places.clamp_max(len(self._means) - 1)]
        expected = self.centres[labels] + self.offsets[domains]
        means = expected.lerp(own, counts / (counts + defaults.CELL_PRIOR))
        jitter = defaults.DOMAIN_JITTER**2 * self.offsets.T @ self.offsets / len(self.offsets)
        return means, labels, self.spread + jitter

    def _impute(
        self, rows: Tensor, labels: Tensor, domains: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Turn some `rows`, in place, into classes that their domain lacks; the new labels.

        Such a row moves by a part of the gap between the two classes, since a gap that was
        measured in other domains seldom carries over whole.
        """
        chance, pick, reach = torch.rand(3, len(rows), generator=generator)
        missing = self.pool.missing[:, self.pool.class_order]
        moved = chance < (defaults.IMPUTED_SHARE * missing.float().mean(1).clamp_max(0.5))[domains]
        ranks = missing.cumsum(1)[domains[moved]]
        chosen = (ranks <= pick[moved, None] * ranks[:, -1:]).sum(1)
        targets = labels.index_put((moved,), self.pool.class_order[chosen])
        gaps = self.centres[targets[moved]] - self.centres[labels[moved]]
        rows[moved] += (0.2 + 0.9 * reach[moved, None]) * gaps
        return targets


def _offsets(table: Tensor, present: Tensor, means: Tensor) -> Tensor:
    """The domains' terms in the fit of a cell's mean as *class + domain*.

    Only classes that domains share tell those apart, so without any the offsets are zero.
    """
    domains, classes = table.shape
    weights = (table / (table + 10)).double()
    sums = weights.flatten()[present, None] * means
    by_domain = sums.new_zeros(domains, sums.shape[1]).index_add_(0, present // classes, sums)
    by_class = sums.new_zeros(classes, sums.shape[1]).index_add_(0, present % classes, sums)
    shares = F.normalize(weights, p=1, dim=0)
    system = (weights.sum(1) + 0.05).diag() - shares @ weights.T
    return torch.linalg.solve(system, by_domain - shares @ by_class).float()


def _root(covariance: Tensor) -> Tensor:
    """R with RᵀR = `covariance`, which may be singular."""
    floor = 1e-5 * covariance.trace() / len(covariance) + 1e-12
    steadied = covariance.double() + floor * torch.eye(len(covariance))
    return torch.linalg.cholesky(steadied).T.float()
