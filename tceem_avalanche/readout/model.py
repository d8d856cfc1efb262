"""The readout: what the records of all tasks say together.

The constants here and in the other modules were chosen on validation data, one setting for all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.devices import product
from tceem_avalanche.readout.classifiers import KernelRidge, Network
from tceem_avalanche.readout.density import Density
from tceem_avalanche.readout.draws import Draws
from tceem_avalanche.readout.pool import Pool, Record
from tceem_avalanche.state import Component, convert_tensors

#: The kernel is fitted on up to this many draws, and the network on `_MORE` times as many.
DRAWS, _MORE = 2000, 6
#: With fewer draws than this for each class, the kernel learns little.
_DRAWS_A_CLASS = 15
#: A cell of this many rows is half trusted, and a class of this many is half known.
HALF_TRUSTED, HALF_KNOWN = 200, 10
#: So many inputs at a time keep their numbers for all clusters in the processor's cache.
_ROWS = 256


class Reading(NamedTuple):
    """For n inputs, T tasks and C classes."""

    #: The logits of the classifiers that all domains share, (n, C).
    pooled: Tensor
    #: The log-density of each task's classes, less the best cluster's, (n, T, C).
    cells: Tensor
    #: From 0 to 1, (n, 1): near 1 in the midst of a large cell whose domain lacks no class.
    trust: Tensor
    #: The weight of the tasks' own opinion where there is no trust, (n, 1).
    least: Tensor
    #: What the final logits are to be divided by, (n, 1).
    temperature: Tensor
    #: From 0 to 1, (n, C): whether the input's domain lacks a class that it may yet show.
    lacking: Tensor
    #: 1, or less where there are too many cells for a readout of this size.
    fitness: float

    @property
    def routes(self) -> Tensor:
        """The log-density of each task, (n, T)."""
        return self.cells.logsumexp(2)


class Readout(Component):
    """A function of the set of records alone: their order and the classes' numbers do not matter.

    `tasks` gives each task's records; a merged task has several. The columns of all answers are
    the class numbers that the records use, in ascending order.
    """

    def __init__(self, tasks: Sequence[Sequence[Record]]) -> None:
        generator = torch.Generator().manual_seed(0)
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            pool = Pool([record for task in tasks for record in task], generator)
            owners = torch.tensor([place for place, task in enumerate(tasks) for _ in task])
            self._describe_clusters(pool, owners[pool.records])
            self._fit(pool, generator)
        device = tasks[0][0][2].centre.device
        convert_tensors(self, lambda tensor: tensor.to(device))

    def __call__(self, features: Tensor) -> Reading:
        if torch.compiler.is_exporting() or len(features) <= _ROWS:
            return self._read(features)
        *parts, _ = zip(*map(self._read, features.split(_ROWS)), strict=True)
        return Reading._make([*map(torch.cat, parts), self.fitness])

    def _read(self, features: Tensor) -> Reading:
        # The bounds keep the squares of a wild input finite.
        rows = product((features - self.centre).clamp(-1e30, 1e30), self.projection.T)
        rows = rows.clamp(-1e6, 1e6)
        weights, distances = self.density(rows)
        tasks, classes = self.lacking.shape
        cells = _summed(weights, self.cells, tasks * classes).unflatten(1, (tasks, classes))
        total = weights.sum(1, keepdim=True)
        # The log of the squared distance to the likely clusters, over what is usual there.
        far = distances.clamp_min_(1e-3).log_().mul_(weights).sum(1, keepdim=True) / total
        trust, missing = (F.linear(weights, self.standing.T.contiguous()) / total).split(1, 1)
        if len(self.shifts):  # an input of a lone domain is judged as if it came from the others
            lone = weights @ self.lone / total
            rows, apart = rows - lone @ self.shifts, lone.sum(1, keepdim=True)
        else:
            apart = torch.zeros_like(total)
        pooled = self._pooled(rows)
        if (share := DRAWS / (_DRAWS_A_CLASS * classes)) < 1:  # the clusters make up for the rest
            pooled = share * pooled + (1 - share) * (cells.sum(1) / total + 1e-9).log()
        # Experts and clusters know little of a class that has few samples in all domains together.
        known = (pooled.softmax(1) @ self.known).square()
        trust = 1 - self.fitness * (1 - trust * known * (3 * (1.2 - far)).sigmoid())
        return Reading(
            pooled=pooled,
            cells=(cells + 1e-30).log(),
            trust=trust,
            least=0.2 * (1 + self.overlap) * known * (1 - apart),
            temperature=self._temperature(trust, (5 * (far - 0.25)).sigmoid(), missing),
            lacking=cells.sum(2) @ self.lacking / total,
            fitness=self.fitness,
        )

    def _describe_clusters(self, pool: Pool, owners: Tensor) -> None:
        self.centre, self.projection = pool.centre, pool.projection
        self.cells = owners * len(pool.classes) + pool.labels
        #: Whether each cluster belongs to each lone domain, and how those are shifted.
        self.lone = (pool.domains[:, None] == torch.where(pool.is_lone)[0]).float()
        self.shifts = pool.lone_shifts()
        lacking = (pool.missing | (pool.is_single[:, None] & (pool.table == 0)))[
            pool.domains
        ].float()
        self.lacking = lacking.new_zeros(int(owners.max()) + 1, len(pool.classes))
        self.lacking.index_add_(0, owners, lacking).clamp_max_(1)
        missing = pool.missing.float().mean(1)[pool.domains]
        trust = pool.cell_counts / (pool.cell_counts + HALF_TRUSTED) * (1 - missing) ** 4
        #: For each cluster, how far it is trusted, and the share of classes that its domain lacks.
        self.standing = torch.stack([trust.masked_fill(pool.adopted, 1), missing], 1)
        totals = pool.table.sum(0)[:, None]
        self.known = totals / (totals + HALF_KNOWN)

    def _fit(self, pool: Pool, generator: torch.Generator) -> None:
        self.density, draws, classes = Density(pool), Draws(pool), len(pool.classes)
        self.misfit = draws.misfit
        rows, labels = draws(_MORE * min(DRAWS, 400 + 2 * int(pool.counts.sum())), generator)
        self.ridge = KernelRidge(rows[::_MORE], labels[::_MORE], classes, draws.spread, pool.error)
        self.network = Network(rows, labels, classes, generator)
        rows, labels = draws(1000, generator)

        def error(scores: Tensor) -> float:
            return float((scores.argmax(1) != labels).float().mean())

        on_draws = error(self.network(rows))
        #: From 0 to 1: how much the classes overlap, both among real samples and among draws.
        self.overlap = min(1.0, min(pool.error, on_draws) / 0.12)
        #: How much harder real samples are than draws.
        self.optimism = max(0.0, pool.error - on_draws)
        # Among very many cells, two classifiers of fixed size fall behind the clusters.
        fitness = 1.3 - 3 * error(self._pooled(rows))
        if fitness < 1:
            local = (self.density(part)[0] for part in rows.split(_ROWS))
            fitness += 3 * error(torch.cat([_summed(part, pool.labels, classes) for part in local]))
        self.fitness = min(1.0, max(0.0, fitness))

    def _pooled(self, rows: Tensor) -> Tensor:
        """Where classes overlap, the kernel follows the draws' noise more than the network does."""
        kernel, network = 5 * (1 - 0.75 * self.overlap), 0.3 + 0.45 * self.overlap
        return kernel * self.ridge(rows) + network * self.network(rows)

    def _temperature(self, trust: Tensor, novelty: Tensor, missing: Tensor) -> Tensor:
        """Higher where classes change their look between domains, or the draws are too easy."""
        plain = 0.65 * (10 / self.lacking.shape[1]) ** 0.2
        changing = self.misfit**3 * novelty * (0.25 + 0.6 * missing)
        easy = (1 - 0.8 * self.overlap) * self.optimism**2 * (27 + 150 * novelty * (1 - trust))
        return trust + (1 - trust) * (plain + changing) + easy


def _summed(weights: Tensor, columns: Tensor, width: int) -> Tensor:
    sums = weights.new_zeros(weights.shape[0], width)
    return sums.scatter_add(1, columns.expand(weights.shape[0], -1), weights)
