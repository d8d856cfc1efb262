"""One batch of inputs, and what the selector, the readout and the experts make of it."""

import copy

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.routing import Scores
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.inference.adapted import seen_again, seen_through
from tceem_avalanche.inference.derived import DerivedParts
from tceem_avalanche.selectors.references import TASK_LABELS
from tceem_avalanche.selectors.view import View


class Batch:
    """n inputs, scored by the T records of `parts`.

    Parameters
    ----------
    true_task : reaches only a selector that needs task labels.
    shortlisted : False to score every task in full.

    Attributes
    ----------
    scores : the selector's, (n, T); -inf where a task is off the input's shortlist.
    places : the records that are on some input's shortlist, or all.
    class_scores : by place, (n, the classes that the record has seen); None if there are none.
    reading : the readout's, if there is one.
    """

    def __init__(
        self,
        records: TaskSet,
        parts: DerivedParts,
        samples: Samples,
        true_task: str | None = None,
        shortlisted: bool = True,
    ) -> None:
        self.records, self.parts, self._samples = records, parts, samples
        self._true_task = true_task
        self._read(seen_through(parts.backbones, samples))
        self._rough = self._listed = None
        if parts.shortlist and shortlisted:
            self._rough, self._listed = parts.shortlist(self.view)
            if self.reading:
                nearest = self.reading.tasks >= self.reading.tasks.amax(1, keepdim=True)
                self._listed = self._listed | nearest
        self._score()

    def routed_by(self, weights: Tensor) -> Batch:
        """The batch after any second pass, through the adapters that `weights` (n, T) favour."""
        backbones = self.parts.backbones
        if not any(backbone.second_pass for backbone in backbones):
            return self
        second = copy.copy(self)
        second._read(seen_again(backbones, self._samples, self.view, weights.argmax(1)))
        second._score()
        return second

    def _read(self, samples: Samples) -> None:
        records, parts = self.records, self.parts
        self.view = View(samples, None, [task.expert for task in records.tasks])
        if self._true_task is not None and TASK_LABELS in records.routing.selector.needs:
            self.view.true_task = records.positions([self._true_task])[-1]
        #: The inputs as each record reads them.
        self.views = [self.view] * len(parts.tasks)
        if parts.columns:
            self.views = [View(samples.columns(own)) for own in parts.columns]
        self.reading = None
        if parts.readout:
            features = self.view.using(parts.tasks[0].extractor, ()).features
            self.reading = parts.readout(
                features if parts.common is None else features[:, parts.common]
            )

    def _score(self) -> None:
        self.places = list(range(len(self.parts.tasks)))
        self.class_scores: dict[int, Tensor] | None = None
        listed = self._listed
        self.scores = self._score_all() if listed is None else self._score_listed(listed)

    @property
    def task_scores(self) -> Tensor:
        """(n, T, 3): the selector's scores, and the clusters' and histograms' log-likelihoods.

        Where one of them is absent, the one before stands in.
        """
        clusters = histograms = self.reading.tasks.log() if self.reading else self.scores
        if self.parts.table_routing:
            histograms = self.parts.table_routing([view.as_given.inputs for view in self.views])
        return torch.stack([self.scores, clusters, histograms], 2)

    def expert_logits(self, wanted: Tensor) -> dict[int, Tensor]:
        """By place, (n, its classes). An expert runs where `wanted` (n, T), and is else 0."""
        is_export, found = torch.compiler.is_exporting(), {}
        counts = [] if is_export else wanted.sum(0).tolist()
        for place in self.places:
            expert, width = self.parts.tasks[place].expert, len(self.parts.tasks[place].classes)
            if is_export or counts[place] == len(wanted):
                found[place] = (
                    self.views[place].logits_of(expert)[:, :width] * wanted[:, place, None]
                )
                continue
            found[place] = self.scores.new_zeros(len(wanted), width)
            if counts[place]:
                (rows,) = torch.where(wanted[:, place])
                found[place][rows] = self.views[place].subset(rows).logits_of(expert)[:, :width]
        return found

    def with_rough_scores(self, scores: Tensor) -> Tensor:
        """`scores`, where a task off the shortlist has its rough one, capped below the list's."""
        if self._rough is None or self.parts.shortlist is None:
            return scores
        unlisted = self.scores.isneginf()
        lowest = scores.masked_fill(unlisted, torch.inf).amin(1, keepdim=True)
        capped = self._rough.minimum(lowest - (self.parts.shortlist.margin or 1e-3))
        return capped.where(unlisted, scores)

    def _score_all(self) -> Tensor:
        routing, parts = self.records.routing, self.parts
        if parts.columns:
            pairs = zip(parts.positions, self.views, strict=True)
            each = [routing.read(parts.every, [position], view) for position, view in pairs]
            classes = [own.classes[0] for own in each if own.classes]
            found = Scores(torch.cat([own.tasks for own in each], 1), classes)
        else:
            found = routing.read(parts.every, parts.positions, self.view)
        self.class_scores = dict(enumerate(found.classes)) if found.classes else None
        return found.tasks

    def _score_listed(self, listed: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # a graph scores all tasks, and drops the same ones
            return self._score_all().where(listed, -torch.inf)
        self.places = torch.where(listed.any(0))[0].tolist()
        scores, by_class = torch.full(listed.shape, -torch.inf, device=listed.device), {}
        for place in self.places:
            (rows,) = torch.where(listed[:, place])
            position = self.parts.positions[place]
            own = self.records.routing.read(self.parts.every, [position], self.view.subset(rows))
            scores[rows, place] = own.tasks[:, 0]
            for part in own.classes or ():
                by_class[place] = part.new_zeros(len(listed), part.shape[1])
                by_class[place][rows] = part
        self.class_scores = by_class if len(by_class) == len(self.places) else None
        return scores
