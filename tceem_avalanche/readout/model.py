"""The readout: what the records of all tasks say together."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tceem_avalanche.readout.classifiers import KernelRidge, Network
from tceem_avalanche.readout.density import Density
from tceem_avalanche.readout.draws import Draws
from tceem_avalanche.readout.pool import Pool, Record
from tceem_avalanche.state import Component, convert_tensors

#: The kernel is fitted on up to this many draws, and the network on `_MORE` times as many.
DRAWS, _MORE = 2000, 6
KERNEL_WEIGHT, NETWORK_WEIGHT = 5.0, 0.3
#: A cell of this many rows is half trusted.
HALF_TRUSTED = 200


class Reading(NamedTuple):
    """For n inputs, T tasks and C classes."""

    #: The logits of the classifiers that all domains share, (n, C).
    pooled: Tensor
    #: The log-density of each task's classes, less the best cluster's, (n, T, C).
    cells: Tensor
    #: From 0 to 1, (n, 1): near 1 in the midst of a large cell whose domain lacks no class.
    trust: Tensor
    #: From 0 up, (n, 1): how much softer the answer should be than the logits say.
    doubt: Tensor
    #: How far the input's domain lacks each class that it may yet show, (n, C).
    lacking: Tensor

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
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            self._derive(tasks, torch.Generator().manual_seed(0))
        device = tasks[0][0][2].centre.device
        convert_tensors(self, lambda tensor: tensor.to(device))

    def __call__(self, features: Tensor) -> Reading:
        rows = ((features - self.centre) @ self.projection).clamp(-1e6, 1e6)
        weights, distances = self.density(rows)
        cells = self._summed(weights, self.cells, len(self.missing) * self.classes)
        cells = cells.unflatten(1, (len(self.missing), self.classes))
        total = weights.sum(1, keepdim=True)
        weights = weights / total
        far = (weights * distances.clamp_min(1e-3).log()).sum(1, keepdim=True)
        trust = weights @ self.trusts * (3 * (1.2 - far)).sigmoid()
        novelty = (4 * (far - 0.3)).sigmoid()
        doubt = (1 - trust) * (weights @ self.errors * 2 + 0.3 * self.misfit**2 * novelty)
        lacking = cells.sum(2) / total @ self.missing
        return Reading(
            self._pooled(rows),
            (cells + 1e-30).log(),
            1 - self.fitness * (1 - trust),
            doubt,
            lacking,
        )

    def _derive(self, tasks: Sequence[Sequence[Record]], generator: torch.Generator) -> None:
        pool = Pool([record for task in tasks for record in task], generator)
        self.centre, self.projection, self.classes = pool.centre, pool.projection, len(pool.classes)
        owners = torch.tensor([place for place, task in enumerate(tasks) for _ in task])
        self.cells = owners[pool.records] * self.classes + pool.labels
        missing = pool.missing[pool.domains].float()
        self.missing = missing.new_zeros(len(tasks), self.classes)
        self.missing = self.missing.index_add_(0, owners[pool.records], missing).clamp_max(1)
        sizes = pool.cell_counts[:, None]
        self.trusts = sizes / (sizes + HALF_TRUSTED) * (1 - missing.mean(1, keepdim=True)) ** 4
        self.errors = pool.errors[:, None]

        self.density, draws = Density(pool), Draws(pool)
        self.misfit = draws.misfit
        rows, labels = draws(_MORE * min(DRAWS, 400 + 2 * int(pool.counts.sum())), generator)
        self.ridge = KernelRidge(rows[::_MORE], labels[::_MORE], self.classes, draws.spread)
        self.network = Network(rows, labels, self.classes, generator)
        # Among very many cells, two classifiers of fixed size fall behind the clusters.
        rows, labels = draws(500, generator)
        local = self._summed(self.density(rows)[0], pool.labels, self.classes)
        hits = [(found.argmax(1) == labels).float().mean() for found in (local, self._pooled(rows))]
        self.fitness = float((1.3 - 3 * (hits[0] - hits[1])).clamp(0, 1))

    def _pooled(self, rows: Tensor) -> Tensor:
        return KERNEL_WEIGHT * self.ridge(rows) + NETWORK_WEIGHT * self.network(rows)

    def _summed(self, weights: Tensor, columns: Tensor, width: int) -> Tensor:
        sums = weights.new_zeros(weights.shape[0], width)
        return sums.scatter_add(1, columns.expand(weights.shape[0], -1), weights)
