"""The readout: what the statistics of all tasks say together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.devices import product
from tceem_avalanche.readout.algebra import summed
from tceem_avalanche.readout.classifiers import Discriminant, KernelRidge
from tceem_avalanche.readout.density import Density
from tceem_avalanche.readout.draws import Draws
from tceem_avalanche.readout.pool import DomainStatistics, Pool
from tceem_avalanche.state import Component, convert_tensors

#: The kernel is fitted on up to so many draws, and both classifiers are tested on so many.
DRAWS, _TEST_DRAWS = 2000, 1000
#: So many inputs at a time keep their numbers for all clusters in the processor's cache.
_ROWS = 256


class Reading(NamedTuple):
    """Where n inputs lie among the clusters of T tasks and C classes."""

    #: The inputs as the classifiers take them, (n, width).
    rows: Tensor
    #: The probability of each task, (n, T), and of each class, (n, C).
    tasks: Tensor
    classes: Tensor


class Readout(Component):
    """The clusters of all tasks in one space, and two classifiers that are derived from them.

    Neither the order of the tasks nor the classes' numbers matter. The columns of all answers are
    the class numbers that the tasks use, in ascending order.

    Parameters
    ----------
    tasks : each task's statistics. A merged task has several.

    Attributes
    ----------
    weights : for `ridge` and `discriminant`, from 0 to 1: the likelihood that each gives a new
        draw's label, over the clusters'. It falls among more cells than it can follow.
    """

    def __init__(self, tasks: Sequence[Sequence[DomainStatistics]]) -> None:
        generator = torch.Generator().manual_seed(0)
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            pool = Pool([part for task in tasks for part in task], generator)
            self.centre, self.projection, self.density = pool.centre, pool.projection, Density(pool)
            owners = torch.tensor([place for place, task in enumerate(tasks) for _ in task])
            #: The task and the class of each cluster.
            self.owners, self.labels = owners[pool.records], pool.labels
            self.shape = len(tasks), len(pool.classes)
            #: Whether each cluster belongs to each lone domain, and how those are shifted.
            self.lone = (pool.domains[:, None] == torch.where(pool.is_lone)[0]).float()
            self.shifts = pool.lone_shifts()
            self._fit_classifiers(pool, generator)
        device = tasks[0][0][2].centre.device
        convert_tensors(self, lambda tensor: tensor.to(device))

    def __call__(self, features: Tensor) -> Reading:
        # The bounds keep the squares of a wild input finite.
        rows = product((features - self.centre).clamp(-1e30, 1e30), self.projection.T)
        rows = rows.clamp(-1e6, 1e6)
        if torch.compiler.is_exporting():
            return self._read(rows)
        return Reading(*map(torch.cat, zip(*map(self._read, rows.split(_ROWS)), strict=True)))

    def _read(self, rows: Tensor) -> Reading:
        clusters, (tasks, classes) = self.density(rows), self.shape
        owners = summed(clusters, self.owners, tasks)
        if len(self.shifts):  # an input of a lone domain is judged as if it came from the others
            rows = rows - clusters @ self.lone @ self.shifts
            clusters = self.density(rows, without=self.lone.sum(1) > 0)
        return Reading(rows, owners, summed(clusters, self.labels, classes))

    def _fit_classifiers(self, pool: Pool, generator: torch.Generator) -> None:
        draws, classes = Draws(pool), len(pool.classes)
        rows, labels = draws(min(DRAWS, 400 + 2 * int(pool.counts.sum())), generator)
        self.ridge = KernelRidge(rows, labels, classes, draws.spread)
        self.discriminant = Discriminant(*draws.cells())

        rows, labels = draws(_TEST_DRAWS, generator)
        self.ridge.calibrate(rows, labels)
        clusters = torch.cat([self._read(part).classes for part in rows.split(_ROWS)])

        def loss(probabilities: Tensor) -> float:
            return float(F.nll_loss(probabilities.clamp_min(1e-6).log(), labels))

        self.weights: dict[str, float] = {}
        for name in "ridge", "discriminant":
            excess = loss(getattr(self, name)(rows).softmax(1)) - loss(clusters)
            self.weights[name] = math.exp(-max(0.0, excess))
